# Chen et al., Theorem 1: the generalisation gap against the amount of demonstration data.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: pendulum
  model.algorithm: kernel
  model.total_steps: 100_000
  model.evaluation.times: 1
grid:
  demos:
    1: {model.num_demos: 1}
    2: {model.num_demos: 2}
    4: {model.num_demos: 4}
    8: {model.num_demos: 8}
    16: {model.num_demos: 16}
    32: {model.num_demos: 32}
measures: [sampling]
