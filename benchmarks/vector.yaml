# The standard vector workload: the whole method, with every size that costs time spelled out.
model:
  env: Pendulum-v1
  demos: pendulum
  num_demos: 10
  total_steps: 600_000 # The default.
  rollout: {num_envs: 32, steps: 32}
  network: {hidden: [64, 64]}
  ppo: {epochs: 5, minibatch: 256, gamma: 0.95, gae_lambda: 0.9}
  discriminator: {steps: 4, batch: 256, bound: 1}
  cloning: {weight: 0}
  mediator: {code_size: 2}
  game: {queue_size: 5}
  evaluation: {times: 0}
