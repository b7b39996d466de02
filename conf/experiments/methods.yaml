# Every method on Pendulum.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.actions: sampled
  model.evaluation.video: false
  config: pendulum
grid:
  method:
    CorGAIL: {model.algorithm: corgail}
    CorGAIL with equilibrium weights: {model.game.weights: equilibrium}
    CorGAIL with the squared reward:
      trainer.callbacks:
        - class_path: corgail_lightning.callbacks.MediatorReward
          init_args: {kind: squared}
    CorGAIL with tanh: {model.network.activation: tanh}
    no-regret GAIL with FTPL: {model.algorithm: no_regret}
    no-regret GAIL with FTRL: {model.algorithm: no_regret, model.game.regulariser: ftrl}
    GAIL: {model.algorithm: gail}
    WGAIL with spectral norm: {model.algorithm: wgail}
    WGAIL with a gradient penalty:
      model.algorithm: wgail
      model.discriminator: {constraint: none, gradient_penalty: 1}
    WGAIL with weight clipping:
      model.algorithm: wgail
      model.discriminator: {constraint: clip, bound: 0.1}
    kernel: {model.algorithm: kernel}
    cloning: {model.algorithm: bc}
    cloning with tanh: {model.algorithm: bc, model.network.activation: tanh}
