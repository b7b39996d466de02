# Four MuJoCo tasks from one demonstration, with no preset. Needs EnvPool.
# The demonstrations are not bundled: docs/robots.md says what to put in ./cs285.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.video: false
  model.evaluation.times: 5
  model.evaluation.episodes: 8
  model.evaluation.final_episodes: 32
grid:
  task:
    Ant: {model.env: "envpool:Ant-v4", model.demos: cs285/Ant-v4.npz}
    Walker2d: {model.env: "envpool:Walker2d-v4", model.demos: cs285/Walker2d-v4.npz}
    Hopper: {model.env: "envpool:Hopper-v4", model.demos: cs285/Hopper-v4.npz}
    HalfCheetah: {model.env: "envpool:HalfCheetah-v4", model.demos: cs285/HalfCheetah-v4.npz}
  method:
    CorGAIL: {model.learner: sac}
    GAIL: {model.learner: sac, model.algorithm: gail}
    cloning: {model.algorithm: bc}
measures: [evaluations]
