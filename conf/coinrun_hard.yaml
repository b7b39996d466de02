# Procgen CoinRun, hard: cloning first, then the game.
model:
  env: coinrun
  env_kwargs: {distribution_mode: hard}
  demos: coinrun_hard
  total_steps: 2_457_600 # 1,200 rounds. Those that only clone count too.
  network: {encoder: pooled}
  cloning:
    warm_rounds: 840
    lr: 1.0e-3
    batch: 256
    temperature: 0.6
    recolour: 0.3
    shift: 1
    weight: 0.3
  ppo:
    optimiser: muon
    lr: 2.0e-4
    lr_decay: 1
    epochs: 1
    minibatch: 512
    gae_lambda: 0.95
    entropy: 0
    value_weight: 1
    critic_rounds: 60
  discriminator: {steps: 1, lr: 5.0e-4, ending_weight: 2, ending_pace: 1}
  game: {queue_size: 2}
  evaluation: {held_out: 0.02, final_episodes: 2048}
