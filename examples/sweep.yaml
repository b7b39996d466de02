# A W&B sweep: run `wandb sweep examples/sweep.yaml`, then the `wandb agent` command that it prints.
command: ["${env}", corgail, train, --config, pendulum, "${args}"]
program: corgail
method: bayes
run_cap: 20
# This needs no reward. With one, maximise eval/return_mean.
metric: {name: r_distance/kernel_held_out, goal: minimize}
parameters:
  model.ppo.lr: {distribution: log_uniform_values, min: 1.0e-5, max: 3.0e-3}
  model.discriminator.lr: {distribution: log_uniform_values, min: 1.0e-4, max: 3.0e-3}
  model.game.queue_size: {values: [2, 5, 10]}
  seed_everything: {values: [100, 101, 102]}
