# Needs: pip install "gymnasium[box2d]"
model:
  env: LunarLander-v3
  total_steps: 1_500_000
  reward_scale: 0.02
  rollout:
    steps: 256
  ppo:
    epochs: 8
    gamma: 0.999
    gae_lambda: 0.98
    entropy: 0.01
