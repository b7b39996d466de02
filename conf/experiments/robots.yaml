# Five Meta-World tasks from ten demonstrations, and Fetch from twenty, with no preset.
# Needs EnvPool, and: pip install gymnasium-robotics
seeds: [0, 1, 2]
options:
  trainer.logger: false
  model.evaluation: {times: 5, video: false}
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
    FetchPickAndPlace:
      model.env: gymnasium_robotics:FetchPickAndPlace-v4
      model.env_kwargs: null
      model.demos: fetch_pick_place
      model.num_demos: 20
  method:
    CorGAIL: {}
    GAIL: {model.algorithm: gail, seeds: [0]}
    cloning: {model.algorithm: bc}
    first clone: {model.total_steps: 1024}  # In one round, sac's actor only clones.
