"""What searching costs on a hard task: `fit` against each algorithm's defaults, trained for the whole budget."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor

import rlsmith
from common import print_table, run

EPISODES = 30


def searched(env: str, secs: float, seed: int, jobs: int) -> list[object]:
    result = run("fit", env, "--budget", secs, "--seed", seed, "--jobs", jobs)
    return [f"fit, seed {seed}: {result['algorithm']}", result["train_steps"], round(result["test"]["mean"])]


def trained(env: str, secs: float, algorithm: str) -> list[object]:
    with rlsmith.Trainer(env, algorithm, seed=1) as trainer:
        end = time.thread_time() + secs
        while time.thread_time() < end:
            trainer.train(1024)
        return [f"{algorithm}'s defaults", trainer.steps, round(trainer.evaluate(EPISODES, test=True).mean)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="Hopper-v5")
    parser.add_argument("--secs", type=float, default=240)
    parser.add_argument("--jobs", type=int, default=2, help="for each search")
    parser.add_argument("--at-once", type=int, default=1)
    args = parser.parse_args()
    with ProcessPoolExecutor(args.at_once) as pool:
        futures = [pool.submit(searched, args.env, args.secs, seed, args.jobs) for seed in (1, 2, 3)]
        futures += [pool.submit(trained, args.env, args.secs, algorithm) for algorithm in ("ppo", "sac", "td3")]
        print_table(["Run", "The policy's training steps", "Test score"], (future.result() for future in futures))


if __name__ == "__main__":
    main()
