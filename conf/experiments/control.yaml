# The control presets, beside GAIL and cloning.
seeds: [0, 1, 2, 3, 4]
options:
  trainer.logger: false
  model.evaluation.video: false
grid:
  task:
    Pendulum: {config: pendulum}
    MountainCarContinuous: {config: mountaincar}
    CartPole: {config: cartpole}
  method:
    CorGAIL: {model.algorithm: corgail}
    GAIL: {model.algorithm: gail}
    cloning: {model.algorithm: bc}
measures: [evaluations, selection]
