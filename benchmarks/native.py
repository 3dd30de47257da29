"""Times each route to a user's simulator, and scores the learned model. It needs numba, FMPy and a C compiler."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from common import HERE, print_table, run, set_flags
from speed import PLAIN, PPO

EXAMPLES = HERE.parent / "examples"


def rate(words: Sequence[object], steps: int, seed: int) -> float:
    return steps / float(run("train", *words, "--steps", steps, "--seed", seed, "--jobs", 1)["train_secs"])


def compare(name: str, own: Sequence[object], other: Sequence[object], steps: int, pairs: int) -> list[object]:
    rates = [(rate(own, steps, seed), rate(other, steps, seed)) for seed in range(pairs)]
    ratio = statistics.median(first / second for first, second in rates)
    return [name, *(f"{statistics.median(side):,.0f}" for side in zip(*rates, strict=True)), f"{ratio:.2f}"]


def speeds(folder: Path, pairs: int) -> Iterator[list[object]]:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    library, flags = folder / "cartpole.so", set_flags(PLAIN | PPO)
    compiler = ["cc", "-O2", "-shared", "-fPIC", f"-I{HERE.parent}/include"]
    subprocess.run([*compiler, EXAMPLES / "native/cartpole.c", "-o", library, "-lm"], check=True)
    routes: dict[str, list[object]] = {
        "C": [library],
        "numba": [f"{EXAMPLES}/native/cartpole.py:CartPole"],
        "Gymnasium": ["CartPole-v1", "--no-native"],
    }
    for name, env in routes.items():
        yield compare(f"CartPole: {name}, and built in", [*env, *flags], ["CartPole-v1", *flags], 204_800, pairs)

    subprocess.run([sys.executable, EXAMPLES / "tank/build.py", "--out", folder / "tank.fmu"], check=True)
    zipfile.ZipFile(folder / "tank.fmu").extractall(folder / "unzipped")
    task = shutil.copy(EXAMPLES / "tank/task.toml", folder)
    wrapped = [f"{HERE}/peers/fmpy_tank.py:Tank", "--env-arg", f"folder={folder}/unzipped"]
    yield compare("The tank: its FMU, and through FMPy", [task, *flags], [*wrapped, *flags], 204_800, pairs)

    sleeper = [f"{HERE}/peers/sleeper.py:Sleeper", "--max-episode-steps", 5]
    eight, one = ([*sleeper, "--set", f"n_envs={count}"] for count in (8, 1))
    yield compare("20 ms a step: eight instances, and one", eight, one, 400, 1)


def few_steps(seeds: Sequence[int]) -> Iterator[list[object]]:
    for name, flags in {"As `fit` chooses": [], "Without the model": ["--set", "model_steps=0"]}.items():
        results = [run("fit", "Pendulum-v1", "--env-steps", "6k", "--seed", own, *flags, episodes=500) for own in seeds]
        scores = [f"{result['test']['mean']:.0f}" for result in results]
        yield [name, ", ".join(scores), ", ".join(f"{result['wall_secs']:.0f}" for result in results)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "model"])
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    if args.part == "model":
        print_table(["Search", "Scores", "Seconds"], few_steps(args.seeds))
        return
    with tempfile.TemporaryDirectory() as folder:
        print_table(["Sides", "Steps/s", "The other's steps/s", "Ratio"], speeds(Path(folder), args.pairs))


if __name__ == "__main__":
    main()
