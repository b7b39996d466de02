# Fig. 4: learning curves on the paper's control tasks.
seeds: [0, 1, 2, 3, 4]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
grid:
  task:
    Pendulum: {config: pendulum}
    MountainCarContinuous: {config: mountaincar}
  method:
    CorGAIL: {model.algorithm: corgail}
    no-regret GAIL: {model.algorithm: no_regret}
    GAIL: {model.algorithm: gail}
measures: [curves, equilibrium]
