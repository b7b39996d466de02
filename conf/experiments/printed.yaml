# The paper's own settings.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  model.evaluation.times: 2
grid:
  task:
    Pendulum: {config: paper/pendulum}
    MountainCarContinuous: {config: paper/mountaincar}
    CoinRun: {config: paper/coinrun}
