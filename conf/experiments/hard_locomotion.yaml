# One demonstration without its actions, and Humanoid. Needs: pip install "gymnasium[mujoco]"
# The demonstrations are not bundled: docs/robots.md says what to put in ./cs285 and ./cs294.
seeds: [0]
options:
  trainer.logger: false
  model.evaluation: {times: 5, episodes: 6, final_episodes: 32, video: false}
  model.demo_columns: {actions: []}
grid:
  task:
    Hopper from states: {model.env: Hopper-v4, model.demos: cs285/Hopper-v4.npz}
    Walker2d from states: {model.env: Walker2d-v4, model.demos: cs285/Walker2d-v4.npz}
    HalfCheetah from states: {model.env: HalfCheetah-v4, model.demos: cs285/HalfCheetah-v4.npz}
    Ant from states: {model.env: Ant-v4, model.demos: cs285/Ant-v4.npz}
    Humanoid: {model.env: Humanoid-v4, model.demos: cs294/Humanoid-v2.npz, model.demo_columns: null}
    Humanoid by cloning:
      model.env: Humanoid-v4
      model.demos: cs294/Humanoid-v2.npz
      model.demo_columns: null
      model.algorithm: bc
