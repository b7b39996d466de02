model:
  env: MountainCarContinuous-v0
  demos: mountaincar
  num_demos: 10
  total_steps: 200_000
  cloning: {weight: 0}  # The game alone teaches.
