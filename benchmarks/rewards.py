"""Reward design against the plain reward, given the same trials and steps, and what a formula costs in speed."""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import interval, print_table, run, set_flags, warehouse_task
from speed import PLAIN, PPO

REWARDS = {
    "The environment's own": [],
    "Designed by search": ["--design-reward", "search"],
    "Drawn at random": ["--design-reward", "search", "--strategy", "random"],
}
TEN_TERMS = """
task = reward
upright = 0.1 * cos(obs[2])
centred = -0.01 * obs[0] ** 2
calm = -0.01 * hypot(obs[1], obs[3])
near = 0.1 * exp(-abs(obs[0]))
smooth = -0.1 * tanh(abs(obs[3] - prev(obs[3])))
edge = -1 if abs(obs[0]) > 2 and obs[0] * obs[1] > 0 else 0
lean = potential(-10 * abs(obs[2]))
effort = -0.001 * clip(action, 0, 1)
fall = -5 * terminated
"""


def compare(env: str, options: list[object], seeds: list[int]) -> None:
    def search(flags: list[str], seed: int) -> Any:
        return run("fit", env, "--no-tune", "--algo", "ppo", "--jobs", 1, "--seed", seed, *options, *flags)

    with ThreadPoolExecutor(2) as pool:
        futures = {name: [pool.submit(search, flags, seed) for seed in seeds] for name, flags in REWARDS.items()}
        rows = ((name, [future.result() for future in own]) for name, own in futures.items())
        print_table(
            ["Reward", "Test score on each seed", "Steps in all"],
            (
                [name, ", ".join(interval(each["test"]) for each in own), max(each["env_steps"] for each in own)]
                for name, own in rows
            ),
        )


def speed() -> None:
    def secs(*flags: str) -> float:
        return float(run("train", "CartPole-v1", "--steps", "1M", *set_flags(PPO | PLAIN), *flags)["train_secs"])

    ratios = [secs("--reward", TEN_TERMS) / secs() for _ in range(5)]
    print(f"Ten terms take {statistics.median(ratios):.3f} times as long: the median of five alternating pairs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["mountain-car", "warehouse", "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    args = parser.parse_args()
    if args.part == "speed":
        speed()
    elif args.part == "mountain-car":
        compare("MountainCar-v0", ["--trials", 40, "--trial-steps", "200k", *set_flags(PPO)], args.seeds)
    else:
        with tempfile.TemporaryDirectory() as folder:
            task = warehouse_task(Path(folder), last_variation=False)
            compare(str(task), ["--trials", 24, "--trial-steps", "80k", "--env-arg", "aisle=1.6"], args.seeds)


if __name__ == "__main__":
    main()
