# Three experts leave one origin on three circles. The demonstrations carry no labels.
model:
  env: corgail/CircleWorld-v0
  demos: circle
  total_steps: 200_000
