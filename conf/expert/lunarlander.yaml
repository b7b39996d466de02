# Needs: pip install "gymnasium[box2d]"
model:
  env: LunarLander-v3
  total_steps: 1_200_000
  reward_scale: 0.02
  rollout:
    steps: 128
  ppo:
    gamma: 0.995
    gae_lambda: 0.95
    entropy: 0.005
