"""Stable-Baselines3's DQN with the zoo's MountainCar settings. Usage: sb3_mountain_car.py SEED..."""

import sys

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

torch.set_num_threads(1)
for seed in map(int, sys.argv[1:]):
    model = DQN(
        "MlpPolicy",
        "MountainCar-v0",
        learning_rate=4e-3,
        batch_size=128,
        buffer_size=10_000,
        learning_starts=1000,
        gamma=0.98,
        target_update_interval=600,
        train_freq=16,
        gradient_steps=8,
        exploration_fraction=0.2,
        exploration_final_eps=0.07,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
    ).learn(120_000)
    print(seed, evaluate_policy(model, make_vec_env("MountainCar-v0", 20, 1000), 200)[0], flush=True)
