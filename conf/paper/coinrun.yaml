# The paper's own settings. docs/algorithm.md lists the repairs that they still need.
model:
  env: coinrun
  demos: coinrun_easy
  total_steps: 200_000
  game: {queue_size: 5, live_share: 0.2, regulariser: none}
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
      init_args: {inc: 2000}
