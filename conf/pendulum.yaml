model:
  env: Pendulum-v1
  demos: pendulum
  num_demos: 10
  total_steps: 200_000
  # A swing-up takes few steps, so short rounds and a short horizon learn it sooner.
  rollout: {steps: 32}
  ppo: {gamma: 0.95, gae_lambda: 0.9}
  discriminator: {steps: 4, bound: 1}
  cloning: {weight: 0}  # The game alone teaches.
