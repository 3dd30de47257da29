"""Stable-Baselines3 on Gymnasium's environments. Usage: run_sb3.py WORKLOAD STEPS"""

import sys
from collections.abc import Callable
from typing import Any

import free_tasks
import stable_baselines3 as sb3
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from timing import serve


class Convolutions(BaseFeaturesExtractor):  # type: ignore[misc]
    """What rlsmith picks for a picture of 32 by 32."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, 64)
        nn = torch.nn
        filters = nn.Conv2d(3, 16, 6, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()
        self.layers = nn.Sequential(*filters, nn.Flatten(), nn.Linear(32 * 4 * 4, 64), nn.ReLU())

    def forward(self, pictures: Any) -> Any:
        return self.layers(pictures)


PPO = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
WORKLOADS: dict[str, Any] = {
    "W1": (sb3.PPO, "CartPole-v1", 8, 64, PPO),
    "W2": (sb3.SAC, "Pendulum-v1", 1, 64, {}),
    "W2big": (sb3.SAC, "Pendulum-v1", 1, 256, {}),
    "W3": (sb3.DQN, "CartPole-v1", 1, 64, {"batch_size": 64}),
    "W4": (sb3.PPO, "HalfCheetah-v5", 8, 64, PPO),
    "W5": (sb3.PPO, free_tasks.small_pictures, 8, 64, PPO),
    "W5big": (sb3.PPO, free_tasks.large_pictures, 8, 64, PPO),
    "W6": (RecurrentPPO, free_tasks.numbers, 8, 64, PPO),
}
# Actor and critic share what comes before their dense layers, as ours do.
POLICIES: dict[str, Any] = {
    "W5": ("CnnPolicy", {"features_extractor_class": Convolutions}),
    "W5big": ("CnnPolicy", {}),
    "W6": ("MlpLstmPolicy", {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}),
}


def prepare(seed: int) -> Callable[[], object]:
    algorithm, env, n_envs, width, settings = WORKLOADS[sys.argv[1]]
    policy, front = POLICIES.get(sys.argv[1], ("MlpPolicy", {}))
    network = {"net_arch": [width, width], **front}
    model = algorithm(policy, make_vec_env(env, n_envs, seed), seed=seed, policy_kwargs=network, **settings)
    return lambda: model.learn(int(sys.argv[2]))


torch.set_num_threads(1)
serve(prepare)
