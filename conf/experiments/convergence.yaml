# Chen et al., Theorem 4: the projected gradient's norm against iterations.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: pendulum
  model.algorithm: kernel
  model.discriminator.bound: 5  # At the preset's 1, the ascent is over within the first rounds.
grid:
  rollout:
    1024 steps: {}
    4096 steps:
      model.rollout.num_envs: 128
      model.discriminator.batch: 1024
      model.ppo.minibatch: 1024
      model.total_steps: 800_000
measures: [gradients]
