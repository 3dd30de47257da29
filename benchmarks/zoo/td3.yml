# The settings that rl-baselines3-zoo (DLR-RM, commit 22e3ff2) publishes for this task, in its format.
Pendulum-v1:
  n_timesteps: 20000
  gamma: 0.98
  buffer_size: 200000
  learning_starts: 10000
  noise_type: normal
  noise_std: 0.1
