# What `make train` runs, beside GAIL with the same extras, and cloning for as long.
seeds: [0, 1, 2]
options: {config: coinrun}
grid:
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail, model.game.queue_size: 1, seeds: [0]}
    cloning: {model.algorithm: bc, model.cloning.warm_rounds: 0, model.total_steps: 1_249_280}
