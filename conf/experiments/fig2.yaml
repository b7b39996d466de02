# Fig. 2: training on 1, 500 and unlimited levels, scored on unseen ones.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: coinrun_scratch
  model.total_steps: 400_000
  model.evaluation.times: 4
grid:
  levels:
    unlimited: {model.env_kwargs: {num_levels: 0}}
    500: {model.env_kwargs: {num_levels: 500}}
    1: {model.env_kwargs: {num_levels: 1}}
  method:
    CorGAIL: {model.algorithm: corgail}
    GAIL: {model.algorithm: gail}
measures: [evaluations]
