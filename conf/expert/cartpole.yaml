model:
  env: CartPole-v1
  total_steps: 300_000
  reward_scale: 0.01
  ppo:
    gamma: 0.99
    gae_lambda: 0.95
