model:
  env: Acrobot-v1
  total_steps: 400_000
  reward_scale: 0.02
  ppo:
    gamma: 0.99
    gae_lambda: 0.95
