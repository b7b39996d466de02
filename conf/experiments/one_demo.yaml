# Whether a run from a single demonstration keeps what it has learned.
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.num_demos: 1
  model.evaluation: {times: 20, episodes: 30, video: false}
grid:
  task:
    Pendulum: {config: pendulum}
    MountainCarContinuous: {config: mountaincar}
    CartPole: {config: cartpole}
measures: [evaluations]
