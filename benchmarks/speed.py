"""Times rlsmith and its peers in alternation on one core. Linux only, and nothing else should be running.

Each peer is installed into a virtual environment of its own on first use, which takes about 8 GB in all.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from common import HERE, RLSMITH, print_table, run, set_flags

PACKAGES = {
    "rejax": ["rejax==0.1.3", "gymnax<1", "jax==0.10.2"],
    "arlbench": ["arlbench==0.1.3", "gymnasium", "numpy<2", "mujoco==3.1.6", "mujoco-mjx==3.1.6"],
    "sb3": ["stable-baselines3", "sb3-contrib", "optuna", "gymnasium[mujoco,box2d]", "minatar", "minigrid", "popgym"],
    "trl": ["trl==1.20.0", "peft"],
}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"}
# The peers do none of these.
PLAIN = {"norm_obs": False, "norm_reward": False}
PPO = {"n_envs": 8, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-4, "log_std_init": 0}
SAC = {"batch_size": 256, "learning_starts": 100, "tau": 0.005, "learning_rate": 3e-4, "ent_coef": "auto"}
DQN = {"batch_size": 64, "learning_starts": 100, "train_freq": 4, "double_q": False, "n_steps": 1}


def forward(inputs: int, width: int, outputs: int) -> int:
    """The multiplications and additions of one sample's pass through two hidden layers."""
    return 2 * width * (inputs + width + outputs)


class Workload(NamedTuple):
    env: str
    algorithm: str
    steps: int
    settings: dict[str, Any]
    # For each step of the environment, counting a backward pass as two forward ones.
    flops: float
    peers: tuple[str, ...] = ("rejax", "arlbench", "sb3")


def sac(width: int, steps: int) -> Workload:
    flops = 256 * (4 * forward(3, width, 2) + 12 * forward(4, width, 1)) * (1 - 100 / steps)
    return Workload("Pendulum-v1", "sac", steps, {**SAC, "net_arch": [width, width]}, flops)


def free(task: str, steps: int, settings: dict[str, Any], products: int, features: int) -> Workload:
    """PPO on one of free_tasks.py, with so many products before the dense layers."""
    flops = 13 * (2 * products + forward(features, 64, 4) + forward(features, 64, 1))
    return Workload(f"{HERE}/peers/free_tasks.py:{task}", "ppo", steps, PPO | settings, flops, ("sb3",))


NATURE = {"image_encoder": "conv", "conv_arch": [[32, 8, 4], [64, 4, 2], [64, 3, 1]], "image_features": 512}
WORKLOADS = {
    "W1": Workload("CartPole-v1", "ppo", 100_352, PPO, 13 * (forward(4, 64, 2) + forward(4, 64, 1))),
    "W2": sac(64, 5000),
    "W2big": sac(256, 2000),
    "W3": Workload("CartPole-v1", "dqn", 30_000, DQN, 65 * forward(4, 64, 2)),
    "W4": Workload(
        "HalfCheetah-v5", "ppo", 30_720, PPO, 13 * (forward(17, 64, 6) + forward(17, 64, 1)), ("bare", "sb3")
    ),
    "W5": free("small_pictures", 10_240, {"image_encoder": "conv"}, 81 * 108 * 16 + 16 * 144 * 32 + 512 * 64, 64),
    "W5big": free("large_pictures", 2048, NATURE, 400 * 256 * 32 + 81 * 512 * 64 + 49 * 576 * 64 + 3136 * 512, 512),
    "W6": free("numbers", 20_480, {"memory": 64}, 13 * 64 + 64 * 128, 77),
}


def python_for(peer: str, home: Path) -> Path:
    if peer not in PACKAGES:
        return Path(sys.executable)
    python, ready = home / peer / "bin" / "python", home / peer / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", home / peer], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES[peer]], check=True, stdout=sys.stderr)
        ready.touch()
    return python


def train(workload: Workload, seed: int, at_defaults: bool = False) -> tuple[float, float]:
    """Our seconds of training, and the peak megabytes of the largest process."""
    words = ["train", workload.env, "--algo", workload.algorithm, "--steps", str(workload.steps), "--seed", str(seed)]
    with tempfile.TemporaryDirectory() as folder:
        flags = [] if at_defaults else set_flags(PLAIN | workload.settings)
        command = [RLSMITH, *words, *flags, "--out", folder, "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            assert process.stdout
            return json.load(process.stdout)["train_secs"], os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def compare(name: str, peer: str, args: argparse.Namespace) -> list[object]:
    workload = WORKLOADS[name]
    variables = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")} | ONE_THREAD
    command = [str(python_for(peer, args.home)), str(HERE / "peers" / f"run_{peer}.py"), name, str(workload.steps)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, bufsize=1, env=variables) as process:
        assert process.stdin and process.stdout
        answers = (line.split()[1:] for line in process.stdout if line.startswith("@"))
        next(answers)
        pairs = []
        for seed in range(args.pairs):
            ours = train(workload, seed)
            print(seed, file=process.stdin)
            pairs.append((*ours, *map(float, next(answers))))
    secs, megabytes, peer_secs, peer_megabytes = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(pair[2] / pair[0] for pair in pairs)
    share = workload.flops * workload.steps / secs / (args.peak_gflops * 1e9)
    rates = f"{workload.steps / secs:,.0f}", f"{workload.steps / peer_secs:,.0f}"
    return [name, peer, *rates, f"{ratio:.2f}", f"{share:.0%}", f"{megabytes:.0f}", f"{peer_megabytes:.0f}"]


def defaults(pairs: int) -> Iterator[list[object]]:
    for name in ("W1", "W2", "W3", "W4"):
        workload = WORKLOADS[name]
        secs = [(train(workload, seed)[0], train(workload, seed, at_defaults=True)[0]) for seed in range(pairs)]
        rate = workload.steps / statistics.median(own for _, own in secs)
        yield [name, f"{rate:,.0f}", f"{statistics.median(matched / own for matched, own in secs):.2f}"]


def scaling() -> Iterator[list[object]]:
    for workload, lengths in [("W1", (1_003_520, 10_035_200)), ("W3", (100_000, 1_000_000))]:
        for steps in lengths:
            secs, megabytes = train(WORKLOADS[workload]._replace(steps=steps), 0)
            yield [f"{workload}, {steps:,} steps", f"{secs:.2f} s, {megabytes:.0f} MB"]
    search = ("fit", "CartPole-v1", "--algo", "ppo", "--no-tune", "--trial-steps", "20k", "--budget", "10s")
    for jobs in (1, 2):
        yield [f"Trials of 20k steps in 10 s, `--jobs {jobs}`", run(*search, "--jobs", jobs)["trials"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="such as W1, W2:rejax, defaults or scaling (default: all)")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--peak-gflops", type=float, default=90, help="one core's peak in float32")
    parser.add_argument("--home", type=Path, default=Path.home() / ".cache" / "rlsmith-peers", help="for the peers")
    args = parser.parse_args()
    if not args.cells or "scaling" in args.cells:
        print_table(["Run", "Result"], scaling())
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if not args.cells or "defaults" in args.cells:
        print_table(["Workload", "Steps/s at our defaults", "Share of the workload's speed"], defaults(args.pairs))
    cells = [(name, peer) for name, workload in WORKLOADS.items() for peer in workload.peers]
    chosen = [cell for cell in cells if not args.cells or {cell[0], ":".join(cell)} & set(args.cells)]
    header = ["Workload", "Peer", "Our steps/s", "Peer's steps/s", "Ratio", "Of the limit", "Our MB", "Peer's MB"]
    print_table(header, (compare(*cell, args) for cell in chosen))


if __name__ == "__main__":
    main()
