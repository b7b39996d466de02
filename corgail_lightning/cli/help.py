"""The short help of `corgail train`. It is plain text, so that it needs no library."""

TRAIN = """\
usage: corgail train --model.env ENV --model.demos DEMOS [options]
       corgail train --config PRESET_OR_FILE [options]
       corgail train --ckpt_path RUN [options]

The task:
  --model.env ENV            A Gymnasium id, a Procgen game, envpool:Task, module:Id or
                             module:function. Without one, the demonstrations are only cloned.
  --model.demos DEMOS        A file, a folder, a Minari id, or the name of a bundled set.
  --model.env_kwargs MAP     For the environment, as '{gravity: 3}'.
  --model.wrappers LIST      As '[ClipAction, {TimeLimit: {max_episode_steps: 100}}]'.
  --model.demo_columns MAP   Which arrays are what, as '{observations: [x, y], actions: u}'.
  --model.demo_episodes SET  Which episodes to use, as 0,3,10-19 or 'return>100'.
  --model.num_demos N        Train on only the first N episodes.

The method:
  --model.algorithm NAME     corgail (the default), gail, airl, bc, dagger, and others.
  --model.learner NAME       ppo, or sac, which needs far fewer steps of a robot's simulator.
  --model.total_steps N      Environment steps to train for.
  --model.start_from RUN     Begin with an earlier run's weights.
  --model.reward_from RUN    Learn from an earlier run's kept reward, with no demonstrations.
  --model.task_reward SHARE  Mix in the environment's reward, with a share from 0 to 1.
  --model.network.encoder E  A CNN's name, timm:NAME, or your own module:Class.

The run:
  --config NAME_OR_FILE      A preset such as pendulum or coinrun, or a YAML file of these options.
  --run_dir FOLDER           Where results go. By default, a new folder in runs/.
  --ckpt_path RUN            Resume this run.
  --trust                    Let someone else's run import the code that it names.
  --seed_everything N        0 unless given.
  --model.rollout.workers N  Processes that step a slow simulator.
  --trainer.devices N        Train on N devices.
  --trainer.logger false     Turn W&B off.

Whatever is left unset follows from the task. `corgail train --help-all` lists every option:
  model.rollout  model.network  model.ppo  model.sac  model.cloning  model.discriminator
  model.mediator  model.game  model.evaluation  model.reward  trainer (Lightning's Trainer)
"""
