# The settings that rl-baselines3-zoo (DLR-RM, commit 22e3ff2) publishes for these tasks, in its format.
CartPole-v1: &wide
  policy_kwargs: "dict(net_arch=[256, 256])"
  n_timesteps: !!float 5e4
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 100000
  learning_starts: 1000
  target_update_interval: 10
  train_freq: 256
  gradient_steps: 128
  exploration_fraction: 0.16
  exploration_final_eps: 0.04

Acrobot-v1:
  <<: *wide
  n_timesteps: !!float 1e5
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50000
  learning_starts: 0
  target_update_interval: 250
  train_freq: 4
  gradient_steps: -1
  exploration_fraction: 0.12
  exploration_final_eps: 0.1

MountainCar-v0:
  <<: *wide
  n_timesteps: !!float 1.2e5
  learning_rate: 4e-3
  batch_size: 128
  buffer_size: 10000
  gamma: 0.98
  target_update_interval: 600
  train_freq: 16
  gradient_steps: 8
  exploration_fraction: 0.2
  exploration_final_eps: 0.07
