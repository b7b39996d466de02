# The ablation's closest contest, Pendulum from one demonstration, on twenty further seeds.
seeds: [5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation: {times: 1, video: false}
  config: pendulum
  model.num_demos: 1
grid:
  method:
    CorGAIL: {}
    WGAIL: {model.algorithm: wgail}
    GAIL: {model.algorithm: gail}
