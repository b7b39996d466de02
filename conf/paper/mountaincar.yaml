# The paper's own settings. docs/algorithm.md lists the repairs that they still need.
model:
  env: MountainCarContinuous-v0
  demos: mountaincar
  num_demos: 10
  total_steps: 200_000
  game: {queue_size: 5, live_share: 0.2, regulariser: none}
  cloning: {weight: 0}
  mediator: {code_size: 2}
  ppo: {entropy: 0}
  discriminator:
    constraint: none
    score_penalty: 0
    shift: 0
    ending_weight: 0
    standardise: false
trainer:
  callbacks:
    - class_path: corgail_lightning.callbacks.QueuePruning
      init_args: {inc: 50}
