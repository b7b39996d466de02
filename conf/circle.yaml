model:
  env: corgail/CircleWorld-v0
  demos: circle
  total_steps: 200_000
