# Needs: pip install "gymnasium[mujoco]"
model:
  env: Hopper-v5
  total_steps: 2_500_000
  reward_scale: 0.01
  rollout:
    steps: 256
  ppo:
    lr: 6.0e-4
    epochs: 8
    gamma: 0.995
    gae_lambda: 0.95
