# Five Meta-World tasks from ten demonstrations, with no preset. Needs EnvPool.
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation.video: false
  model.evaluation.times: 5
  model.env_kwargs: {partially_observable: false, max_episode_steps: 200}
  model.num_demos: 10
grid:
  task:
    pick-place: {model.env: "envpool:MetaWorld/PickPlace-v3", model.demos: metaworld_pick_place}
    push: {model.env: "envpool:MetaWorld/Push-v3", model.demos: metaworld_push}
    peg-insert-side:
      {model.env: "envpool:MetaWorld/PegInsertSide-v3", model.demos: metaworld_peg_insert_side}
    door-open: {model.env: "envpool:MetaWorld/DoorOpen-v3", model.demos: metaworld_door_open}
    drawer-open: {model.env: "envpool:MetaWorld/DrawerOpen-v3", model.demos: metaworld_drawer_open}
  method:
    CorGAIL: {model.learner: sac}
    GAIL: {model.learner: sac, model.algorithm: gail}
    cloning: {model.algorithm: bc}
measures: [evaluations]
