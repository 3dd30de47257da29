"""Stable-Baselines3 on Gymnasium's environments. Usage: run_sb3.py WORKLOAD STEPS"""

import sys
from collections.abc import Callable
from typing import Any

import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from timing import serve

PPO = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
WORKLOADS: dict[str, Any] = {
    "W1": (sb3.PPO, "CartPole-v1", 8, 64, PPO),
    "W2": (sb3.SAC, "Pendulum-v1", 1, 64, {}),
    "W2big": (sb3.SAC, "Pendulum-v1", 1, 256, {}),
    "W3": (sb3.DQN, "CartPole-v1", 1, 64, {"batch_size": 64}),
    "W4": (sb3.PPO, "HalfCheetah-v5", 8, 64, PPO),
}


def prepare(seed: int) -> Callable[[], object]:
    algorithm, env, n_envs, width, settings = WORKLOADS[sys.argv[1]]
    network = {"net_arch": [width, width]}
    model = algorithm("MlpPolicy", make_vec_env(env, n_envs, seed), seed=seed, policy_kwargs=network, **settings)
    return lambda: model.learn(int(sys.argv[2]))


torch.set_num_threads(1)
serve(prepare)
