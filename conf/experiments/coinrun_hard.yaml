# The preset for hard CoinRun levels.
seeds: [0]
options: {config: coinrun_hard, trainer.logger: false, model.evaluation.video: false}
grid:
  method:
    CorGAIL: {}
