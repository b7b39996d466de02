# LunarLander from flawed demonstrations, with no preset. Needs: pip install "gymnasium[box2d]"
# First record them: python examples/flawed_lander.py
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.env: LunarLander-v3
  model.evaluation: {times: 1, video: false}
grid:
  flaw:
    noisy: {model.demos: lander_noisy.npz}
    paused: {model.demos: lander_paused.npz}
    failed: {model.demos: lander_failed.npz}
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail, seeds: [0]}
    cloning: {model.algorithm: bc}
