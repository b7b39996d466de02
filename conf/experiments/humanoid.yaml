# Humanoid from one demonstration, with no preset. Needs: pip install "gymnasium[mujoco]"
# The demonstration is not bundled: docs/robots.md says what to put in ./cs294.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.env: Humanoid-v4
  model.demos: cs294/Humanoid-v2.npz
  model.evaluation: {times: 8, episodes: 4, final_episodes: 32, video: false}
grid:
  method:
    CorGAIL: {}
    cloning: {model.algorithm: bc}
