# People's Push-T episodes, with no preset. Needs: pip install gym-pusht "pymunk<7"
# The demonstrations are not bundled: docs/people.md says what to put in ./pusht.npz.
seeds: [0, 1, 2]
score: eval/peak_reward_mean
options:
  trainer.logger: false
  model.env: gym_pusht:gym_pusht/PushT-v0
  model.demos: pusht.npz
  model.evaluation: {times: 4, final_episodes: 200, video: false}
grid:
  setting:
    CorGAIL: {}
    random codes: {model.algorithm: no_regret, seeds: [0]}
    GAIL: {model.algorithm: gail, seeds: [0]}
    cloning: {model.algorithm: bc}
    CorGAIL from 20: {model.num_demos: 20}
    random codes from 20: {model.num_demos: 20, model.algorithm: no_regret}
    GAIL from 20: {model.num_demos: 20, model.algorithm: gail, seeds: [0]}
    cloning from 20: {model.num_demos: 20, model.algorithm: bc}
