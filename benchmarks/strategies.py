"""Compares search strategies over the classic-control suite. One run is one whole search.

Scores are scaled from 0 (random play) to 1 (the zoo's best published score), and summed up by their interquartile mean
with a stratified bootstrap interval (Agarwal et al., 2021).
"""

import argparse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from common import bootstrap, interquartile_mean, print_table, run
from zoo_scores import PUBLISHED

BEST = {task: max(score for (_, other), score in PUBLISHED.items() if other == task) for _, task in PUBLISHED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options, such as --budget, go to `fit`.")
    parser.add_argument("--strategies", nargs="+", default=["race", "random", "pbt"])
    parser.add_argument("--tasks", nargs="+", default=list(BEST), choices=list(BEST))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--at-once", type=int, default=1, help="searches side by side; give each its own --jobs")
    args, options = parser.parse_known_args()
    summary: list[list[str]] = []

    def search(cell: tuple[str, str, int]) -> Any:
        strategy, task, seed = cell
        return run(
            "fit", task, "--strategy", strategy, "--seed", seed, *(options or ["--budget", "60s"]), episodes=1000
        )

    def rows(results: Iterator[Any]) -> Iterator[list[str]]:
        for strategy in args.strategies:
            scaled = []
            for task in args.tasks:
                own = [next(results) for _ in args.seeds]
                scores, random = (
                    [each["test"]["mean"] for each in own],
                    np.mean([each["random"]["mean"] for each in own]),
                )
                scaled.append((np.array(scores) - random) / (BEST[task] - random))
                steps, algorithms = (", ".join(str(each[key]) for each in own) for key in ("search_steps", "algorithm"))
                yield [strategy, task, ", ".join(f"{score:.1f}" for score in scores), steps, algorithms]
            summary.append([strategy, bootstrap(np.array(scaled), interquartile_mean)])

    cells = [(strategy, task, seed) for strategy in args.strategies for task in args.tasks for seed in args.seeds]
    with ThreadPoolExecutor(args.at_once) as pool:
        print_table(
            ["Strategy", "Task", "Score by seed", "Steps before the test", "Winner"], rows(pool.map(search, cells))
        )
    print_table(["Strategy", "Interquartile mean"], summary)


if __name__ == "__main__":
    main()
