"""Curricula against uniform sampling and the hard layouts alone, on the warehouse's tight aisles, for equal steps."""

import argparse
import functools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import WAREHOUSE, bootstrap, print_table, run, warehouse_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", default=["200k", "400k"])
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(1, 11)))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        hard = warehouse_task(Path(folder), last_variation=True)
        arms = {name: (WAREHOUSE / "task.toml", name) for name in ("learnability", "replay", "none")}
        arms["The hard layouts alone"] = (hard, "none")

        def score(task: Path, curriculum: str, steps: str, seed: int) -> float:
            options = ["--steps", steps, "--curriculum", curriculum, "--seed", seed]
            return float(run("train", task, *options, episodes=200)["test"]["mean"])

        def cell(task: Path, curriculum: str, steps: str) -> str:
            scores = pool.map(functools.partial(score, task, curriculum, steps), args.seeds)
            return bootstrap(np.array([list(scores)]), np.mean)

        rows = ([name, *(cell(*arm, steps) for steps in args.steps)] for name, arm in arms.items())
        print_table(["Curriculum", *args.steps], rows)


if __name__ == "__main__":
    main()
