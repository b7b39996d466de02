# The longer CoinRun presets, beside as much cloning as they start with.
seeds: [0]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
grid:
  levels:
    easy: {config: coinrun_best}
    hard: {config: coinrun_hard}
  method:
    CorGAIL: {}
    cloning:
      model.algorithm: bc
      model.total_steps: 1_024_000
      model.ppo.lr: 7.0e-4 # The better of the presets' two.
      model.evaluation.times: 1
