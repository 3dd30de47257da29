"""Reward design against the plain reward, given the same trials and steps, and what a formula costs in speed."""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import interval, print_table, rlsmith, run, set_flags, warehouse_task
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


def with_model(task: Path, flags: list[str], seed: int) -> None:
    """A model's formulas beside random ones, with the share of its proposals that could be used."""
    common = ["fit", task, "--no-tune", "--algo", "ppo", "--jobs", 1, "--seed", seed, "--env-arg", "aisle=1.6"]
    common += ["--trials", 12, "--trial-steps", "80k"]
    folder = task.with_name(f"run-{seed}")
    designed = rlsmith(*common, "--design-reward", "llm", *flags, "--out", folder)
    names = [path.stem.split("-") for path in (folder / "exchanges").iterdir()]
    asked, repaired = (sum(attempt == own for _, attempt in names) for own in "01")
    print(f"Seed {seed}: the model's formulas score {interval(designed['test'])}, for {designed['llm_tokens']} tokens.")
    print(f"Of {asked} first drafts, {repaired} were sent back. The winner: {designed['config']['reward']!r}")
    print(f"Random formulas score {interval(run(*common, *REWARDS['Drawn at random'])['test'])}.", flush=True)


def speed() -> None:
    def secs(*flags: str) -> float:
        return float(run("train", "CartPole-v1", "--steps", "1M", *set_flags(PPO | PLAIN), *flags)["train_secs"])

    ratios = [secs("--reward", TEN_TERMS) / secs() for _ in range(5)]
    print(f"Ten terms take {statistics.median(ratios):.3f} times as long: the median of five alternating pairs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["mountain-car", "warehouse", "speed"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--llm-url", help="on the warehouse, the model of this server designs the formulas")
    args = parser.parse_args()
    if args.part == "speed":
        speed()
    elif args.part == "mountain-car":
        compare("MountainCar-v0", ["--trials", 40, "--trial-steps", "200k", *set_flags(PPO)], args.seeds)
    else:
        with tempfile.TemporaryDirectory() as folder:
            task = warehouse_task(Path(folder), last_variation=False)
            if not args.llm_url:
                compare(str(task), ["--trials", 24, "--trial-steps", "80k", "--env-arg", "aisle=1.6"], args.seeds)
            for seed in args.seeds if args.llm_url else ():
                with_model(task, ["--llm-url", args.llm_url, "--llm-model", "model", "--llm-timeout", "10m"], seed)


if __name__ == "__main__":
    main()
