# The longest CoinRun preset, beside as much cloning as it starts with.
seeds: [0]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
grid:
  levels:
    easy: {config: coinrun_best}
  method:
    CorGAIL: {}
    cloning:
      model.algorithm: bc
      model.total_steps: 1_024_000
      model.ppo.lr: 7.0e-4
      model.evaluation.times: 1
