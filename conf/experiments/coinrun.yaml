# The CoinRun preset, beside GAIL and cloning.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: coinrun_scratch
grid:
  method:
    CorGAIL: {model.algorithm: corgail}
    GAIL: {model.algorithm: gail}
    cloning: {model.algorithm: bc}
measures: [curves, evaluations, selection]
