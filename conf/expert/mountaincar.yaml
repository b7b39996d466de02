model:
  env: MountainCarContinuous-v0
  total_steps: 400_000
  reward_scale: 0.02
  network:
    log_std: 1.0  # Only full-throttle noise ever finds the goal.
  rollout:
    num_envs: 16
    steps: 256
  ppo:
    gamma: 0.999
    gae_lambda: 0.98
