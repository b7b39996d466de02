# Procgen CoinRun, easy: trained from scratch on levels 0-99,999, and scored on unseen ones.
model:
  env: coinrun
  demos: coinrun_easy
  total_steps: 1_000_000
