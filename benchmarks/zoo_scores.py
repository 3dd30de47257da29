"""Trains with rl-baselines3-zoo's settings, and compares the median over seeds with its published scores."""

import argparse
import statistics
from concurrent.futures import ThreadPoolExecutor

from common import HERE, print_table, run

# From benchmark.md of DLR-RM/rl-baselines3-zoo at 22e3ff2. Each is one training run.
PUBLISHED = {
    ("ppo", "CartPole-v1"): 500.0,
    ("ppo", "Acrobot-v1"): -73.5,
    ("ppo", "MountainCar-v0"): -110.4,
    ("ppo", "MountainCarContinuous-v0"): 88.3,
    ("ppo", "Pendulum-v1"): -172.2,
    ("dqn", "CartPole-v1"): 500.0,
    ("dqn", "Acrobot-v1"): -76.6,
    ("dqn", "MountainCar-v0"): -100.8,
    ("sac", "MountainCarContinuous-v0"): 94.7,
    ("sac", "Pendulum-v1"): -157.0,
    ("td3", "Pendulum-v1"): -151.9,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="such as `ppo` or `dqn:CartPole-v1` (default: all)")
    parser.add_argument("--seeds", type=int, help="default: 5, and 3 for td3")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()

    def score(algorithm: str, env: str, seed: int) -> float:
        config = HERE / "zoo" / f"{algorithm}.yml"
        return float(run("train", env, "--config", config, "--seed", seed, episodes=1000)["test"]["mean"])

    def row(cell: tuple[str, str], scores: list[float]) -> list[object]:
        median, published = statistics.median(scores), PUBLISHED[cell]
        holds = "yes" if median >= published - 0.1 * abs(published) else "no"
        return [*cell, published, f"{median:.1f}", holds, ", ".join(f"{each:.1f}" for each in scores)]

    cells = [cell for cell in PUBLISHED if not args.cells or {cell[0], ":".join(cell)} & set(args.cells)]
    with ThreadPoolExecutor(args.jobs) as pool:
        seeds = {cell: range(1, 1 + (args.seeds or (3 if cell[0] == "td3" else 5))) for cell in cells}
        futures = {cell: [pool.submit(score, *cell, seed) for seed in seeds[cell]] for cell in cells}
        rows = (row(cell, [future.result() for future in futures[cell]]) for cell in cells)
        print_table(["Algorithm", "Task", "Zoo", "Our median", "Within 10%", "Each seed"], rows)


if __name__ == "__main__":
    main()
