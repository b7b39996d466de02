# Fig. 3: the mediator's log-likelihood on easy and hard levels.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: coinrun_scratch
grid:
  method:
    CorGAIL: {model.algorithm: corgail}
measures: [mediator]
