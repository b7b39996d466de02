# Two experts swing a hanging pendulum up from opposite sides. The demonstrations carry no labels.
model:
  env: corgail/HangingPendulum-v0
  demos: swings
  total_steps: 200_000
