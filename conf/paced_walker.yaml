# A motion prior: the environment pays for a commanded speed, and one clip shows the gait.
# Needs: pip install "gymnasium[mujoco]". docs/robots.md says what to put in ./cs285.
model:
  env: corgail/PacedWalker-v0
  demos: cs285/Walker2d-v4.npz
  demo_columns: {observations: "observations[0:8]", actions: []}
  task_reward: 0.75
  total_steps: 2_000_000
  discriminator:
    reads: [0-7] # The height and the angles, but no velocity.
    window: 4
  ppo:
    gamma: 0.99
    epochs: 5
  rollout: {num_envs: 64}
  evaluation: {times: 8, episodes: 8, final_episodes: 8, video: false}
