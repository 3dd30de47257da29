"""d3rlpy on Pendulum's logs, on one thread, scored as it trains. Scoring is not timed.

Each method gets the small networks and high learning rate that rlsmith starts from, which halve its time for an update.
"""

import sys
import time
from typing import Any

import d3rlpy
import gymnasium as gym
import numpy as np
import torch

UPDATES = 5000
ROUNDS = 2


def score(learner: Any) -> float:
    envs = gym.make_vec("Pendulum-v1", 1000)
    observations = envs.reset(seed=0)[0]
    total = 0.0
    for _ in range(200):
        observations, rewards, *_ = envs.step(learner.predict(observations))
        total += float(rewards.mean())
    return total


def main() -> None:
    torch.set_num_threads(1)
    logs = np.load(sys.argv[1])
    arrays = (logs[name].astype(np.float32) for name in ("observations", "actions", "rewards", "terminals", "timeouts"))
    dataset = d3rlpy.dataset.MDPDataset(*arrays)
    small = d3rlpy.models.VectorEncoderFactory([64, 64])
    tuned = {"actor_encoder_factory": small, "critic_encoder_factory": small, "tau": 0.02, "gamma": 0.98}
    tuned |= {"actor_learning_rate": 2e-3, "critic_learning_rate": 2e-3}
    methods = {
        "TD3+BC": (d3rlpy.algos.TD3PlusBCConfig, tuned),
        "TD3+BC with alpha 25": (d3rlpy.algos.TD3PlusBCConfig, tuned | {"alpha": 25}),
        "IQL": (d3rlpy.algos.IQLConfig, tuned | {"value_encoder_factory": small}),
    }
    for name, (config, settings) in methods.items():
        d3rlpy.seed(int(sys.argv[2]))
        learner = config(
            observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
            action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
            **settings,
        ).create()
        quiet = d3rlpy.logging.NoopAdapterFactory()
        secs, scores = 0.0, []
        started = time.perf_counter()
        for _ in learner.fitter(dataset, ROUNDS * UPDATES, UPDATES, logger_adapter=quiet, show_progress=False):
            secs += time.perf_counter() - started
            scores.append((score(learner), secs))
            started = time.perf_counter()
        best = max(scores)
        print(f"@d3rlpy's {name}, {secs:.0f} s|{scores[-1][0]:.1f}|at best {best[0]:.1f}, after {best[1]:.0f} s")


if __name__ == "__main__":
    main()
