# What each part adds on CoinRun, from 25 demonstrations. Every row has the same extras.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation: {times: 1, video: false}
  config: coinrun_scratch
  model.num_demos: 25
grid:
  method:
    CorGAIL: {}
    without the mediator: {model.algorithm: no_regret}
    with random codes: {model.mediator.lr: 0}
    without queues: {model.game.queue_size: 1}
    without FTPL noise: {model.game.regulariser: none}
    GAIL: {model.algorithm: gail}
    cloning: {model.algorithm: bc, model.total_steps: 100_000}
