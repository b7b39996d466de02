# Tasks with no preset: only the environment and the demonstrations are given.
# LunarLander needs: pip install "gymnasium[box2d]"
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.video: false
grid:
  task:
    LunarLander: {model.env: LunarLander-v3, model.demos: lunarlander}
    Acrobot: {model.env: Acrobot-v1, model.demos: acrobot}
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail}
    cloning: {model.algorithm: bc}
