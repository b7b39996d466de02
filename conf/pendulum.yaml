model:
  env: Pendulum-v1
  demos: pendulum
  num_demos: 10
  total_steps: 200_000
