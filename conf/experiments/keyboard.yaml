# A person's MountainCar episodes, with no preset.
# The demonstrations are not bundled: docs/people.md says what to put in ./keyboard.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.env: MountainCar-v0
  model.evaluation: {times: 1, final_episodes: 200, video: false}
grid:
  episodes:
    whole:
      model.demos: keyboard/expert_demo.npy
      model.demo_columns: {observations: "[0:2]", actions: "[2]", timing: after_action}
    last 50 steps: {model.demos: keyboard_endings.npz}
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail, seeds: [0]}
    kernel: {model.algorithm: kernel, seeds: [0]}
    cloning: {model.algorithm: bc}
