"""`fit` on tasks that shaped nothing in it, against Stable-Baselines3 with Optuna and against our own defaults.

Each run has one core. A task's scores are scaled from 0 (random play) to 1 (the best of the three methods), and summed
up by their interquartile mean. Results are added to a file as they come, and what is there is not measured again.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import rlsmith
from common import HERE, interquartile_mean, print_table
from speed import python_for
from tasks import UNSEEN, make

EPISODES = 30
SECS, PEER_SECS = 120, 600
METHODS = ["fit", "defaults", "peer"]


def searched(task: str, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        result = rlsmith.fit(lambda: make(task), budget=SECS, seed=seed, jobs=1, out=folder, progress=False)
        return {"score": result.test.mean, "algorithm": result.algorithm, "random": result.random.mean}


def trained(task: str, algorithm: str, seed: int) -> dict[str, Any]:
    """Its last policy, whose test is outside the budget."""
    with rlsmith.Trainer(lambda: make(task), algorithm, seed=seed) as trainer:
        end = time.monotonic() + SECS
        while time.monotonic() < end:
            trainer.train(512)
        return {"score": trainer.evaluate(EPISODES, test=True).mean, "algorithm": algorithm}


def measure(task: str, method: str, seed: int, home: Path) -> dict[str, Any]:
    if method == "fit":
        return searched(task, seed)
    if method == "defaults":
        # The better of the two is picked by its test score, which no user could do.
        others = {"Box": ["sac"], "Discrete": ["dqn"]}.get(type(make(task).action_space).__name__, [])
        return max((trained(task, name, seed) for name in ["ppo", *others]), key=lambda own: own["score"])
    command = [python_for("sb3", home), HERE / "peers/sb3_search.py", task, PEER_SECS, seed, EPISODES]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    return dict(json.loads(output.splitlines()[-1]))


def summarise(records: list[dict[str, Any]]) -> None:
    rows, scaled = [], []
    for task in UNSEEN:
        runs = [[own for own in records if (own["task"], own["method"]) == (task, method)] for method in METHODS]
        if all(runs):
            means = np.array([np.mean([own["score"] for own in each]) for each in runs])
            random = np.mean([own["random"] for own in runs[0]])
            scaled.append((means - random) / max(means.max() - random, 1e-9))
            cells = (", ".join(f"{own['score']:.4g} ({own['algorithm']})" for own in each) for each in runs)
            rows.append([task, f"{random:.4g}", *cells])
    means_row = [f"{interquartile_mean(column):.2f}" for column in np.transpose(scaled)]
    print_table(["Task", "Random play", *METHODS], [*rows, ["Interquartile mean", 0, *means_row]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--tasks", nargs="+", choices=UNSEEN, default=UNSEEN)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--home", type=Path, default=Path.home() / ".cache" / "rlsmith-peers", help="for the peer")
    args = parser.parse_args()
    args.results.touch()

    def records() -> list[dict[str, Any]]:
        return [json.loads(line) for line in args.results.read_text().splitlines()]

    for task in args.tasks:
        for method in args.methods:
            key = {"task": task, "method": method, "seed": args.seed}
            if not any(key.items() <= own.items() for own in records()):
                record = key | measure(task, method, args.seed, args.home)
                with args.results.open("a") as file:
                    print(json.dumps(record), file=file)
    summarise(records())


if __name__ == "__main__":
    main()
