"""Baselines, limits, logs, stress tests and calibration, each on three seeds."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import plants
from common import HERE, interval, print_table, rlsmith, run

Rows = Iterator[Sequence[object]]
PLANTS = HERE / "plants.py"
STEPS = [500, 1000, 1500, 2000, 3000, 4000, 5000, 6000, 8000, 10_000, 15_000, 20_000]


def write_logs(path: Path, env: Any, act: Callable[[Any], Any], steps: int, seed: int, noise: float = 0) -> float:
    """Returns the mean return. `noise` is the deviation of the sensors' errors."""
    random = np.random.default_rng(seed)
    rows: list[tuple[Any, ...]] = []
    while len(rows) < steps:
        observation, is_over = env.reset(seed=int(random.integers(10**6)))[0], False
        seen = observation + random.normal(0, noise, observation.shape)
        while not is_over:
            action = np.clip(act(observation) + random.normal(0, 0.6, 1), -2, 2)
            observation, reward, terminated, is_over, _ = env.step(action)
            rows.append((seen, action, reward, seen := observation + random.normal(0, noise, 3), terminated, is_over))
    names = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts"]
    arrays: dict[str, Any] = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    np.savez(path, **arrays)
    return float(arrays["rewards"].sum() / arrays["timeouts"].sum())


def fetch(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    flags = ["--baseline", f"{PLANTS}:reach", "--metric", "last(info.is_success)", "--budget", "2m", "--seed", seed]
    result = run("fit", f"{PLANTS}:fetch_reach", *flags)
    yield ["FetchReach: success", interval(result["test"]), f"the controller {result['baseline']['mean']:.3f}"]


def teacher(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    """Matching is a score within 5% of the controller's, on the same 500 episodes."""
    found: dict[str, Any] = {}
    for start in ("auto", "none"):
        for steps in STEPS:
            flags = ["--baseline", f"{PLANTS}:swing", "--set", f"head_start={start}", "--steps", steps, "--seed", seed]
            out = folder / f"{start}-{steps}"
            rlsmith("train", "Pendulum-v1", "--algo", "sac", *flags, "--out", out)
            result = rlsmith("eval", out, "--episodes", 500)
            if result["gain"]["mean"] > -0.05 * abs(result["baseline"]["mean"]):
                found.setdefault(start, steps)
            if start in found and (start == "none" or result["verdict"] == "better"):
                found.setdefault("beats", steps)
                break
    yield ["Pendulum: steps to match the controller", found.get("auto"), f"from scratch {found.get('none')}"]
    yield ["Pendulum: steps to beat it", found.get("beats"), f"it scores {result['baseline']['mean']:.0f}"]


def limited(name: str, limit: float, budget: str, seed: int) -> Rows:
    result = run("fit", f"{PLANTS}:{name}", "--limit", f"sum(info.cost) <= {limit}", "--budget", budget, "--seed", seed)
    [cost] = result["limits"]
    yield [name, interval(result["test"]), f"cost {interval(cost)}, {'holds' if cost['holds'] else 'does not hold'}"]


def hopper(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    return limited("slow_hopper", 25, "10m", seed)


def speeding(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    return limited("Speeding", 0.5, "30s", seed)


def offline(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    logs = folder / "logs.npz"
    logged = write_logs(logs, gym.make("Pendulum-v1"), plants.swing, 100_000, seed)
    result = rlsmith(
        "fit", "--logs", logs, "--budget", args.budget, "--jobs", 1, "--seed", seed, "--out", folder / "run"
    )
    score = rlsmith("eval", folder / "run", "--env", "Pendulum-v1", "--episodes", 1000)["test"]
    yield [f"Logs alone: {result['algorithm']}, {result['wall_secs']:.0f} s", interval(score), f"logged {logged:.0f}"]
    if args.peer:
        peer = subprocess.run(
            [args.peer, HERE / "peers/run_d3rlpy.py", logs, str(seed)], capture_output=True, text=True
        )
        yield from (line[1:].split("|") for line in peer.stdout.splitlines() if line.startswith("@"))


def stress(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    tally = folder / "tally"
    flags = [word for name in "abcd" for word in ("--vary", f"{name}=0:1")]
    flags += ["--env-arg", f"place={seed}", "--env-arg", f"tally={tally}", "--baseline", f"{PLANTS}:idle"]
    result = rlsmith("stress", "--env", f"{PLANTS}:Planted", *flags, "--seed", seed, "--out", folder / "page.html")
    note = f"uniform draws need 1,000; the worst case scores {interval(result['worst']['score'])}"
    yield ["Planted failure: episodes until the first", tally.read_text().find("1") + 1, note]


def calibrate(seed: int, folder: Path, args: argparse.Namespace) -> Rows:
    random = np.random.default_rng(seed)
    hidden = {"gravity": random.uniform(6, 14), "friction": random.uniform(0.1, 0.8)}
    write_logs(folder / "logs.npz", plants.Pendulum(**hidden), plants.swing, 10_000, seed, noise=0.05)
    flags = ["--vary", "gravity=2:20", "--vary", "friction=0:1", "--seed", seed, "--out", folder / "page.html"]
    for name, own in rlsmith("calibrate", f"{PLANTS}:Pendulum", "--logs", folder / "logs.npz", *flags)[
        "arguments"
    ].items():
        covers = "covers" if own["low"] <= hidden[name] <= own["high"] else "misses"
        error = f"{own['value'] / hidden[name] - 1:+.2%}"
        yield [
            f"Calibration: error of {name}",
            error,
            f"{own['low']:.4f} to {own['high']:.4f} {covers} {hidden[name]:.4f}",
        ]


def main() -> None:
    parts = {part.__name__: part for part in (fetch, teacher, hopper, speeding, offline, stress, calibrate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--budget", default="12s", help="for logs alone")
    parser.add_argument("--peer", help="a Python that has d3rlpy")
    args = parser.parse_args()

    def rows() -> Rows:
        for name in args.parts:
            for seed in args.seeds:
                with tempfile.TemporaryDirectory() as folder:
                    yield from ([seed, *row] for row in parts[name](seed, Path(folder), args))

    print_table(["Seed", "Measure", "Result", "Beside it"], rows())


if __name__ == "__main__":
    main()
