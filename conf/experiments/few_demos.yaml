# CoinRun from 25 demonstrations.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation: {times: 4, video: false}
  config: coinrun
  model.num_demos: 25
grid:
  method:
    CorGAIL with masks: {model.discriminator: {shift: 6, mask: 0.75, ending_weight: 6}}
    cloning: {model.algorithm: bc, model.total_steps: 100_000, model.evaluation: {times: 1, video: false}}
