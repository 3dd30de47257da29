"""Derives the configurations that `fit` starts from, and writes them to crates/rlsmith/src/run/portfolio.json.

Every candidate trains briefly on every task. Its best validation score is scaled from 0 (the worst candidate's) to 1
(the best's). Candidates are then picked one at a time, each time the one that most raises the mean, over tasks and
seeds, of the best score picked so far.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import gymnasium
import numpy as np
import rlsmith
from common import HERE, print_table

Candidate = tuple[str, dict[str, Any]]
CHECKS = 5
SMALL_PPO = {"n_envs": 2, "n_steps": 64, "batch_size": 64}
MYOPIC = {"gamma": 0.95, "gae_lambda": 0.8}
EAGER_DQN = {"train_freq": 1, "target_update_interval": 125, "learning_starts": 200}

PPO: list[Candidate] = [
    ("ppo", {}),
    ("ppo", {"learning_rate": 0.002, "n_epochs": 4, "gamma": 0.995, "ent_coef": 0.003}),
    ("ppo", {"learning_rate": 0.002, **MYOPIC, "n_steps": 64}),
    ("ppo", {"learning_rate": 0.002, **MYOPIC, "frame_stack": 4}),
    ("ppo", {"learning_rate": 0.002, "action_repeat": 4, "n_steps": 64, "gamma": 0.98}),
    ("ppo", {"learning_rate": 0.002, "rnd_coef": 0.03, "action_repeat": 2}),
]
CANDIDATES: dict[tuple[str, str], list[Candidate]] = {
    ("discrete", "time_is_scarce"): [
        *PPO,
        ("dqn", {}),
        ("dqn", {"learning_rate": 0.002, "noise_correlation": 0.8, "n_steps": 5, "train_freq": 8, "batch_size": 128}),
        ("dqn", {"learning_rate": 0.002, "action_repeat": 2, "noise_correlation": 0.8, "target_update_interval": 250}),
        ("dqn", {"gamma": 0.95, "n_steps": 1, "target_update_interval": 250, "exploration_final_eps": 0.1}),
    ],
    ("continuous", "time_is_scarce"): [
        *PPO,
        ("ppo", {"use_sde": True, "log_std_init": -2.0, "gamma": 0.98}),
        ("sac", {}),
        ("sac", {"n_steps": 3, "train_freq": 2, "learning_rate": 0.002, "ent_coef": "auto_0.02"}),
        ("sac", {"n_steps": 3, "noise_correlation": 0.95, "action_repeat": 2, "ent_coef": "auto_0.02"}),
        ("td3", {"n_steps": 3, "noise_correlation": 0.8, "noise_std": 0.3}),
    ],
    ("discrete", "steps_are_scarce"): [
        ("ppo", SMALL_PPO),
        ("ppo", {**SMALL_PPO, **MYOPIC, "learning_rate": 0.002}),
        ("ppo", {**SMALL_PPO, **MYOPIC, "learning_rate": 0.002, "frame_stack": 4}),
        ("dqn", EAGER_DQN),
        ("dqn", {**EAGER_DQN, "gamma": 0.95, "layer_norm": True}),
        ("dqn", {**EAGER_DQN, "action_repeat": 4, "noise_correlation": 0.8, "gradient_steps": 4}),
    ],
    ("continuous", "steps_are_scarce"): [
        ("ppo", {**SMALL_PPO, **MYOPIC, "learning_rate": 0.002}),
        ("sac", {"batch_size": 256}),
        ("sac", {"n_steps": 3, "layer_norm": True, "gamma": 0.98, "learning_rate": 0.002}),
        ("sac", {"n_steps": 3, "noise_correlation": 0.95, "action_repeat": 4, "gradient_steps": 4}),
        ("td3", {"n_steps": 3, "gamma": 0.98, "noise_correlation": 0.5}),
    ],
}


def without_speeds(name: str, positions: list[int]) -> "gymnasium.Env[Any, Any]":
    """A task that needs memory."""
    space = gymnasium.spaces.Box(-np.inf, np.inf, (len(positions),))
    return gymnasium.wrappers.TransformObservation(gymnasium.make(name), lambda seen: seen[positions], space)


BLIND = {"blind CartPole": ("CartPole-v1", [0, 2]), "blind Pendulum": ("Pendulum-v1", [0, 1])}
# Each task with the seconds that a candidate gets where time is scarce.
TASKS: dict[str, dict[str, float]] = {
    "discrete": {
        "CartPole-v1": 0.2,
        "Acrobot-v1": 1,
        "MountainCar-v0": 1.5,
        "LunarLander-v3": 4,
        "Taxi-v4": 2,
        "blind CartPole": 2,
    },
    "continuous": {
        "Pendulum-v1": 1,
        "MountainCarContinuous-v0": 1,
        "InvertedDoublePendulum-v5": 3,
        "LunarLanderContinuous-v3": 4,
        "Walker2d-v5": 4,
        "blind Pendulum": 3,
    },
}


def measure(task: str, candidate: Candidate, secs: float | None, steps: int, seed: int) -> float:
    env = (lambda: without_speeds(*BLIND[task])) if task in BLIND else task
    scores = []
    with rlsmith.Trainer(env, *candidate, seed=seed, planned_steps=int(30_000 * secs) if secs else steps) as trainer:
        for _ in range(CHECKS):
            if secs is None:
                trainer.train(steps // CHECKS)
            else:
                end = time.process_time() + secs / CHECKS
                while time.process_time() < end:
                    trainer.train(128)
            scores.append(trainer.evaluate(4).mean)
    return max(scores)


def pick(scores: Any, candidates: list[Candidate], size: int) -> list[tuple[int, float]]:
    """`scores` is candidates by tasks by seeds. Ties go to the better candidate on average."""
    low, high = scores.min(axis=(0, 2), keepdims=True), scores.max(axis=(0, 2), keepdims=True)
    scaled = ((scores - low) / np.maximum(high - low, 1e-9)).reshape(len(scores), -1)
    best, picks = np.zeros(scaled.shape[1]), dict[int, float]()
    while len(picks) < size or all(candidates[index][0] != "ppo" for index in picks):
        merit = np.maximum(scaled, best).mean(axis=1) + 0.01 * scaled.mean(axis=1)
        merit[list(picks)] = -1
        best = np.maximum(best, scaled[merit.argmax()])
        picks[int(merit.argmax())] = float(best.mean())
    return list(picks.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=4000, help="for each candidate, where steps are scarce")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    portfolio: dict[str, dict[str, list[object]]] = {}
    with ProcessPoolExecutor(args.jobs) as pool:
        for (kind, scarce), candidates in CANDIDATES.items():
            by_time, tasks = scarce == "time_is_scarce", TASKS[kind]
            futures = [
                pool.submit(measure, task, candidate, secs if by_time else None, args.steps, seed)
                for candidate in candidates
                for task, secs in tasks.items()
                for seed in range(args.seeds)
            ]
            scores = np.reshape([future.result() for future in futures], (len(candidates), len(tasks), args.seeds))
            picks = pick(scores, candidates, 6 if by_time else 4)
            places = {index: f"{place + 1} ({mean:.2f})" for place, (index, mean) in enumerate(picks)}
            rows = ([*each, *scores[at].mean(axis=1).round(), places.get(at, "")] for at, each in enumerate(candidates))
            print_table([kind, scarce, *tasks, "Picked (mean so far)"], rows)
            entries = ({"algorithm": candidates[index][0], "settings": candidates[index][1]} for index, _ in picks)
            portfolio.setdefault(kind, {})[scarce] = list(entries)
    (HERE.parent / "crates/rlsmith/src/run/portfolio.json").write_text(json.dumps(portfolio, indent=2) + "\n")


if __name__ == "__main__":
    main()
