# The Hopper preset, beside cloning. Needs: pip install "gymnasium[mujoco]"
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation: {times: 5, final_episodes: 50, video: false}
  config: hopper
grid:
  method:
    CorGAIL: {}
    cloning: {model.algorithm: bc}
measures: [selection]
