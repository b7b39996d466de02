# CoinRun, hard: cloning first, then the game.
model:
  env: coinrun
  env_kwargs: {distribution_mode: hard}
  demos: coinrun_hard
  total_steps: 5_000_000
  network: {encoder: compact}
  cloning: {warm_rounds: 500, weight: 0.1}
  ppo: {lr: 7.0e-4, lr_decay: 1, epochs: 1, entropy: 0}
  discriminator: {steps: 1, ending_weight: 2}
  game: {queue_size: 2}
  evaluation: {held_out: 0.02, final_episodes: 2048}
