model:
  env: CartPole-v1
  demos: cartpole
  num_demos: 10
  total_steps: 200_000
  cloning: {weight: 0}  # The game alone teaches.
