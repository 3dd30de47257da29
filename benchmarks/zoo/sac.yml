# The settings that rl-baselines3-zoo (DLR-RM, commit 22e3ff2) publishes for these tasks, in its format.
Pendulum-v1:
  n_timesteps: 20000
  learning_rate: 1e-3

MountainCarContinuous-v0:
  n_timesteps: 50000
  buffer_size: 50000
  batch_size: 512
  ent_coef: 0.1
  train_freq: 32
  gradient_steps: 32
  gamma: 0.9999
  tau: 0.01
  learning_starts: 0
  use_sde: true
  policy_kwargs: "dict(log_std_init=-3.67, net_arch=[64, 64])"
