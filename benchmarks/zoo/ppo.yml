# The settings that rl-baselines3-zoo (DLR-RM, commit 22e3ff2) publishes for these tasks, in its format.
CartPole-v1:
  n_timesteps: !!float 1e5
  n_envs: 8
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: lin_0.001
  clip_range: lin_0.2

Acrobot-v1: &long
  n_timesteps: !!float 1e6
  normalize: true
  n_envs: 16
  n_steps: 256
  n_epochs: 4
  gae_lambda: 0.94

MountainCar-v0:
  <<: *long
  n_steps: 16
  gae_lambda: 0.98

MountainCarContinuous-v0:
  n_timesteps: 20000
  normalize: true
  n_steps: 8
  batch_size: 256
  gamma: 0.9999
  gae_lambda: 0.9
  learning_rate: 7.77e-5
  clip_range: 0.1
  ent_coef: 0.00429
  vf_coef: 0.19
  max_grad_norm: 5
  use_sde: true
  policy_kwargs: "dict(log_std_init=-3.29, ortho_init=False)"

Pendulum-v1:
  n_timesteps: !!float 1e5
  n_envs: 4
  n_steps: 1024
  gamma: 0.9
  learning_rate: 1e-3
  use_sde: true
  sde_sample_freq: 4
