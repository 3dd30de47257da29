"""Derives the configurations that `fit` starts from, and writes them to crates/control/src/portfolio.json.

Every candidate trains briefly on every task. Its best validation score is scaled from 0 (the worst candidate's) to 1
(the best's). Candidates are then picked one at a time, each time the one that most raises the best score picked so
far, on average over the tasks that it suits. Scores are added to a file as they come, and are not measured again.
"""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import rlsmith
from common import HERE, print_table
from tasks import SHAPING, make

Candidate = tuple[str, dict[str, Any]]
CHECKS, EPISODES = 3, 4
# Where steps are scarce.
STEPS = 3000
SMALL_PPO = {"n_envs": 2, "n_steps": 64, "batch_size": 64}
MYOPIC = {"gamma": 0.95, "gae_lambda": 0.8}
EAGER_DQN = {"train_freq": 1, "target_update_interval": 125, "learning_starts": 200}
QUICK_SAC = {"n_steps": 3, "train_freq": 2, "learning_rate": 0.002, "ent_coef": "auto_0.02"}
CAREFUL_SAC = {"n_steps": 3, "layer_norm": True, "gamma": 0.98, "learning_rate": 0.002}

FOR_ANY_ACTIONS: list[Candidate] = [
    ("ppo", {}),
    ("ppo", {"learning_rate": 0.002, "n_epochs": 4, "gamma": 0.995, "ent_coef": 0.003}),
    ("ppo", {"learning_rate": 0.002, **MYOPIC, "frame_stack": 4}),
    ("ppo", {"learning_rate": 0.002, "action_repeat": 4, "n_steps": 64, "gamma": 0.98}),
    ("ars", {"n_delta": 4}),
    ("cmaes", {}),
    ("cmaes", {"norm_obs": False}),
]
CANDIDATES: dict[tuple[str, str], list[Candidate]] = {
    ("discrete", "time_is_scarce"): [
        *FOR_ANY_ACTIONS,
        ("ppo", {"learning_rate": 0.002, "rnd_coef": 0.03, "action_repeat": 2}),
        ("dqn", {}),
        ("dqn", {"learning_rate": 0.002, "noise_correlation": 0.8, "n_steps": 5, "train_freq": 8, "batch_size": 128}),
        ("dqn", {"learning_rate": 0.002, "action_repeat": 2, "noise_correlation": 0.8, "target_update_interval": 250}),
        ("pqn", {}),
        ("pqn", {"learning_rate": 0.002, "norm_obs": False, "n_steps": 16}),
        ("tabular", {}),
    ],
    ("continuous", "time_is_scarce"): [
        *FOR_ANY_ACTIONS,
        ("ars", {"n_delta": 1, "norm_obs": False, "delta_std": 0.01}),
        ("sac", {}),
        ("sac", QUICK_SAC),
        ("sac", {"n_steps": 3, "noise_correlation": 0.95, "action_repeat": 2, "ent_coef": "auto_0.02"}),
        ("td3", {"n_steps": 3, "noise_correlation": 0.5, "noise_std": 0.2}),
        ("tqc", QUICK_SAC),
    ],
    ("discrete", "steps_are_scarce"): [
        ("ppo", {**SMALL_PPO, **MYOPIC, "learning_rate": 0.002}),
        ("ppo", {**SMALL_PPO, **MYOPIC, "learning_rate": 0.002, "frame_stack": 4}),
        ("dqn", EAGER_DQN),
        ("dqn", {**EAGER_DQN, "gamma": 0.95, "layer_norm": True}),
        ("dqn", {**EAGER_DQN, "action_repeat": 4, "noise_correlation": 0.8, "gradient_steps": 4}),
        ("tabular", {}),
    ],
    ("continuous", "steps_are_scarce"): [
        ("ppo", {**SMALL_PPO, **MYOPIC, "learning_rate": 0.002}),
        ("sac", {"batch_size": 256}),
        ("sac", CAREFUL_SAC),
        ("sac", {"n_steps": 3, "noise_correlation": 0.95, "action_repeat": 4, "gradient_steps": 4}),
        ("td3", {"n_steps": 3, "gamma": 0.98, "noise_correlation": 0.5}),
        ("tqc", CAREFUL_SAC),
    ],
}
SIZES = {"time_is_scarce": 8, "steps_are_scarce": 4}


def measure(task: str, candidate: Candidate, secs: float | None, seed: int) -> float | None:
    """`None` if the algorithm does not suit the task."""
    # An id gets the built-in version of a task, as a user's would.
    env = task if task in ("CartPole-v1", "MountainCarContinuous-v0") else lambda: make(task)
    try:
        trainer = rlsmith.Trainer(env, *candidate, seed=seed, planned_steps=int(30_000 * secs) if secs else STEPS)
    except rlsmith.InputError:
        if candidate[0] == "tabular":
            return None
        raise
    scores = []
    with trainer:
        for _ in range(CHECKS):
            if secs is None:
                trainer.train(STEPS // CHECKS)
            else:
                end = time.process_time() + secs / CHECKS
                while time.process_time() < end:
                    trainer.train(128)
            scores.append(trainer.evaluate(EPISODES * (10 if task.startswith(("Black", "Frozen")) else 1)).mean)
    return max(scores)


def pick(scores: Any, size: int) -> dict[int, float]:
    """`scores` is candidates by tasks by seeds. Ties go to the better candidate on average."""
    means = scores.mean(axis=2)
    low, high = np.nanmin(means, axis=0), np.nanmax(means, axis=0)
    scaled = np.nan_to_num((means - low) / np.maximum(high - low, 1e-9))
    best, picks = np.zeros(scaled.shape[1]), dict[int, float]()
    while len(picks) < size:
        # A candidate costs nothing on a task that it does not suit.
        merit = (np.maximum(scaled - best, 0) + 0.01 * scaled).sum(axis=1) / np.isfinite(means).sum(axis=1)
        merit[list(picks)] = -1
        best = np.maximum(best, scaled[merit.argmax()])
        picks[int(merit.argmax())] = float(best.mean())
    return picks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    args.results.touch()
    known = dict(map(json.loads, args.results.read_text().splitlines()))
    portfolio: dict[str, dict[str, list[object]]] = {}
    with ProcessPoolExecutor(args.jobs) as pool, args.results.open("a", buffering=1) as file:
        for (kind, scarce), candidates in CANDIDATES.items():
            tasks = SHAPING[kind]
            cells = {
                json.dumps(cell := (task, candidate, tasks[task] if scarce == "time_is_scarce" else None, seed)): cell
                for candidate, task, seed in product(candidates, tasks, range(args.seeds))
            }
            for key, future in [(key, pool.submit(measure, *cell)) for key, cell in cells.items() if key not in known]:
                known[key] = future.result()
                print(json.dumps([key, known[key]]), file=file)
            scores = np.array([known[key] for key in cells], float).reshape(len(candidates), len(tasks), args.seeds)
            picks = pick(scores, SIZES[scarce])
            places = {index: f"{place + 1} ({mean:.2f})" for place, (index, mean) in enumerate(picks.items())}
            means = ([f"{mean:.3g}" for mean in row] for row in scores.mean(axis=2))
            rows = ([*candidates[index], *row, places.get(index, "")] for index, row in enumerate(means))
            print_table([kind, scarce, *tasks, "Picked (mean so far)"], rows)
            entries = ({"algorithm": candidates[index][0], "settings": candidates[index][1]} for index in picks)
            portfolio.setdefault(kind, {})[scarce] = list(entries)
    (HERE.parent / "crates/control/src/portfolio.json").write_text(json.dumps(portfolio, indent=2) + "\n")


if __name__ == "__main__":
    main()
