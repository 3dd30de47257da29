"""Times a step of GRPO in alternation with TRL on one core, and then on two. Linux only, with nothing else running.

A step has 4 prompts of 64 tokens, and 8 replies of 16 tokens to each. Rewards are random, so no group is skipped.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import HERE, RLSMITH, print_table, set_flags
from speed import python_for

# With SmolLM2's tokenizer, each is one token after a space.
WORDS = ["order", "price", "late", "broken", "account", "please", "help", "card", "box", "screen", "today", "again"]
SETTINGS = {"prompts_per_step": 4, "group_size": 8, "lora_rank": 8, "learning_rate": 1e-5}
CHECKER = "import random\n\ndef at_random(completions):\n    return [random.random() for _ in completions]\n"
TASK = 'data = "prompts.jsonl"\ncheck = "checker.py:at_random"\nchat = false\nmin_tokens = 16\nmax_tokens = 16\n'


def write_task(folder: Path, model: str) -> None:
    rng = random.Random(0)
    rows = [{"prompt": "".join(f" {word}" for word in rng.choices(WORDS, k=64))} for _ in range(60)]
    (folder / "prompts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "checker.py").write_text(CHECKER)
    (folder / "task.toml").write_text(f"model = {json.dumps(model)}\n{TASK}")


def ours(folder: Path, steps: int, cores: list[int]) -> tuple[float, float]:
    """The mean seconds of a step, the first included, and the peak megabytes."""
    os.sched_setaffinity(0, cores)
    words = ["train", "task.toml", "--algo", "grpo", "--steps", str(steps), "--jobs", str(len(cores)), "--json"]
    command = [RLSMITH, *words, *set_flags(SETTINGS)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        return json.load(process.stdout)["train_secs"] / steps, os.wait4(process.pid, 0)[2].ru_maxrss / 1024


def trl(folder: Path, dtype: str, args: argparse.Namespace) -> tuple[float, float]:
    script = [python_for("trl", args.home), HERE / "peers/run_trl.py"]
    done = subprocess.run([*script, args.model, folder / "prompts.jsonl", "2", dtype], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    secs, megabytes = map(float, done.stdout.split())
    return secs, megabytes


def compare(folder: Path, args: argparse.Namespace) -> Iterator[list[object]]:
    cores = sorted(os.sched_getaffinity(0))
    for other in args.others:
        pairs = []
        for _ in range(args.pairs):
            own = ours(folder, args.steps, cores[-1:])
            pairs.append(own + (ours(folder, args.steps, cores[-2:]) if other == "two" else trl(folder, other, args)))
        secs, megabytes, other_secs, other_megabytes = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(pair[0] / pair[2] if other == "two" else pair[2] / pair[0] for pair in pairs)
        label = "Two cores" if other == "two" else f"TRL in {other}"
        yield [label, f"{secs:.2f}", f"{other_secs:.2f}", f"{ratio:.2f}", f"{megabytes:.0f}", f"{other_megabytes:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*", default=["float32", "bfloat16", "two"], help="TRL's types, or two cores")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--home", type=Path, default=Path.home() / ".cache" / "rlsmith-peers", help="for the peer")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_task(Path(folder), args.model)
        header = ["Compared with", "Our seconds", "Its seconds", "Ratio", "Our MB", "Its MB"]
        print_table(header, compare(Path(folder), args))


if __name__ == "__main__":
    main()
