# Two experts or more, with no labels. The policies play in their default way.
seeds: [0, 1, 2, 3, 4]
options:
  trainer.logger: false
  model.evaluation: {times: 1, video: false}
grid:
  task:
    Circles: {config: circle}
    Swings: {config: swings}
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail}
    cloning with styles: {model.algorithm: bc, model.mediator.styles: 0}
measures: [modes]
