model:
  env: Pendulum-v1
  total_steps: 600_000
  reward_scale: 0.01
  ppo:
    gamma: 0.98
    gae_lambda: 0.95
