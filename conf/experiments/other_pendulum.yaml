# Every method with no preset, on ten Pendulum demonstrations that were made elsewhere.
# They are not bundled: docs/results.md says what to put in ./sb2.
seeds: [0]
options:
  trainer.logger: false
  model.env: Pendulum-v1
  model.demos: sb2/expert_pendulum.npz
  model.num_demos: 10
  model.evaluation: {times: 30, video: false}
grid:
  method:
    CorGAIL: {}
    no-regret GAIL: {model.algorithm: no_regret}
    WGAIL: {model.algorithm: wgail}
    GAIL: {model.algorithm: gail}
    kernel: {model.algorithm: kernel}
    SQIL: {model.algorithm: sqil}
    cloning: {model.algorithm: bc}
