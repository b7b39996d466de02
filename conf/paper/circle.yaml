# The paper's own settings. docs/algorithm.md lists the repairs that they still need.
model:
  env: corgail/CircleWorld-v0
  demos: circle
  total_steps: 200_000
  game: {queue_size: 5, live_share: 0.2, regulariser: none}
  mediator: {styles: 1, code_size: 2}
  network: {encoder: flat, log_std: -0.5}
  cloning: {weight: 0, warm_rounds: 0}
  ppo: {entropy: 0, lr: 1.0e-3}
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
