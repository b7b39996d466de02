# What each part adds, on mixtures and on a single demonstration. Every row has the same extras.
seeds: [0, 1, 2, 3, 4]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  model.evaluation.times: 1
grid:
  task:
    Circles: {config: circle}
    Swings: {config: swings}
    Pendulum: {config: pendulum, model.num_demos: 1}
    MountainCarContinuous: {config: mountaincar, model.num_demos: 1}
    CartPole: {config: cartpole, model.num_demos: 1}
  method:
    CorGAIL: {}
    without the mediator: {model.algorithm: no_regret}
    with random codes: {model.mediator: {shuffle_styles: true, lr: 0}}
    without queues: {model.game.queue_size: 1}
    without FTPL noise: {model.game.regulariser: none}
    GAIL: {model.algorithm: gail}
    cloning: {model.algorithm: bc}
    cloning with styles: {model.algorithm: bc, model.mediator.styles: 0}
measures: [modes]
