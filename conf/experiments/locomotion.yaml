# Four MuJoCo tasks from one demonstration, with no preset. Needs: pip install "gymnasium[mujoco]"
# The demonstrations are not bundled: docs/robots.md says what to put in ./cs285.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation: {times: 5, episodes: 6, final_episodes: 32, video: false}
grid:
  task:
    Hopper: {model.env: Hopper-v4, model.demos: cs285/Hopper-v4.npz}
    Walker2d: {model.env: Walker2d-v4, model.demos: cs285/Walker2d-v4.npz}
    HalfCheetah: {model.env: HalfCheetah-v4, model.demos: cs285/HalfCheetah-v4.npz}
    Ant: {model.env: Ant-v4, model.demos: cs285/Ant-v4.npz}
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail, seeds: [0]}
    cloning: {model.algorithm: bc}
    first clone: {model.total_steps: 1024}  # In one round, sac's actor only clones.
