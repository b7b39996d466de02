# Needs: pip install "gymnasium[mujoco]"
model:
  env: Hopper-v5
  demos: hopper
  num_demos: 10
  total_steps: 1_500_000
  network: {log_std: -1}
  ppo: {lr: 5.0e-4, gamma: 0.99}
  cloning: {weight: 0}  # The game alone teaches.
