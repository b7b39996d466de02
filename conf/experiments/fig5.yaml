# Fig. 5: a mixture of three experts.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: circle
grid:
  method:
    CorGAIL: {model.algorithm: corgail}
    no-regret GAIL: {model.algorithm: no_regret}
    GAIL: {model.algorithm: gail}
    cloning: {model.algorithm: bc}
    printed CorGAIL: {config: paper/circle}
measures: [circles, paths]
