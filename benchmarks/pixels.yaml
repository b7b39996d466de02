# The standard pixel workload: the whole method, with every size that costs time spelled out.
model:
  env: coinrun
  demos: coinrun_easy
  num_demos: 500
  total_steps: 147_456
  rollout: {num_envs: 256, steps: 64}
  network: {encoder: nature, features: 256}
  ppo: {epochs: 2, minibatch: 2048}
  discriminator: {steps: 4, batch: 512, ending_batch: 128}
  mediator: {code_size: 2}
  game: {queue_size: 5}
  evaluation: {times: 0}
