"""Measures training with tools, commands, a game, a schedule over sources, and a noisy checker."""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common import HERE, interval, print_table, rlsmith
from language.tasks import CITIES, ITEMS, NAMES, generate
from language_scores import MODEL

RECIPES = ["calculator", "python_code", "text_game", "search_qa", "rewrite", "verilog", "proof", "test_writing"]
CHECKS = """
import random

def true(completions, expected):
    return [float(reply[-1]["content"].strip() == own) for reply, own in zip(completions, expected)]

def noisy(completions, expected):
    # A reply gets the same verdict each time, as it would from a flawed rule or judge.
    luck = [random.Random(f"{reply}{own}").random() for reply, own in zip(completions, expected)]
    return [float(chance < (0.7 if right else 0.1)) for right, chance in zip(true(completions, expected), luck)]

def mixed(completions, expected, source):
    texts = [reply[-1]["content"] for reply in completions]
    return [
        float(bool(text.strip()) if kind.startswith("easy") else text.strip() == own)
        for text, own, kind in zip(texts, expected, source)
    ]
"""


def recipe(name: str, args: argparse.Namespace) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(HERE.parent / "examples/recipes", Path(scratch, "recipes")))
        subprocess.run([sys.executable, folder / "make_rows.py"], check=True)
        rows = folder / name / "rows.jsonl"
        if args.hide_answers:
            rows.write_text(rows.read_text().replace('"answer":', '"unused":'))
        flags = ["--budget", args.budget, "--seed", args.seeds[0], "--jobs", args.jobs]
        result = rlsmith("fit", folder / name / "task.toml", *flags, "--out", Path(args.keep or scratch, name))
    methods = ", ".join(stage["algorithm"] for stage in result["methods"])
    scores = [f"{result['baseline']['mean']:.2f}", interval(result["test"]), interval(result["gain"])]
    return [name, *scores, result.get("tool_calls", ""), methods, f"{result['wall_secs']:.0f}", result["warnings"]]


def dates(split: str, count: int, seed: int) -> list[dict[str, Any]]:
    return [{"prompt": row["prompt"], "expected": row["answer"]} for row in generate("date", split, count, seed)]


def distractions(count: int, rng: random.Random) -> Iterator[dict[str, Any]]:
    """Two sources on which any reply passes, and two on which none does."""
    for _ in range(count):
        a, b, name = rng.randrange(10**5, 10**6), rng.randrange(10**5, 10**6), rng.choice(NAMES)
        for source, text, expected in [
            ("easy greeting", f"Greet {name} from {rng.choice(CITIES)}, guest number {a}.", ""),
            ("easy advert", f"Praise the {rng.choice(ITEMS)} of type {b}.", ""),
            ("hard product", f"What is {a} times {b}? Reply with only the number.", str(a * b)),
            ("hard remainder", f"What is {a} to the power {b}, modulo 99991?", str(pow(a, b, 99991))),
        ]:
            yield {"prompt": [{"role": "user", "content": text}], "expected": expected, "source": source}


def train(data: list[Any], seed: int, flags: list[object], **keys: object) -> Any:
    """GRPO, tested on 100 dates."""
    with tempfile.TemporaryDirectory() as folder:
        test = [row | {"source": "date"} for row in dates("test", 100, seed)]
        for name, rows in (("data", data), ("test_data", test)):
            Path(folder, f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            keys[name] = f"{name}.jsonl"
        Path(folder, "checks.py").write_text(CHECKS)
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"model": MODEL, "max_tokens": 12, **keys}.items())
        Path(folder, "task.toml").write_text("".join(lines))
        return rlsmith("train", Path(folder, "task.toml"), "--seed", seed, *flags, "--out", Path(folder, "run"))


def scheduled(curriculum: str, steps: int, seed: int, jobs: int) -> float:
    """The other four sources' scores cannot move, so only the dates are tested."""
    data = [*(row | {"source": "date"} for row in dates("train", 300, seed)), *distractions(300, random.Random(seed))]
    flags = ["--steps", steps, "--curriculum", curriculum, "--jobs", jobs]
    return float(train(data, seed, flags, check="checks.py:mixed")["test"]["mean"])


def noisy(is_corrected: bool, steps: int, seed: int, jobs: int) -> float:
    rates = {"false_positive_rate": 0.1, "false_negative_rate": 0.3} if is_corrected else {}
    checks = {"check": "checks.py:noisy", "second_check": "checks.py:true"}
    result = train(dates("train", 1000, seed), seed, ["--steps", steps, "--jobs", jobs], **checks, **rates)
    return float(result["second_check"]["test"]["mean"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*RECIPES, "schedule", "noise"])
    parser.add_argument("--hide-answers", action="store_true", help="so that only the checker can teach")
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="a recipe takes only the first")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the recipes' runs")
    args = parser.parse_args()

    def over_seeds(measure: Any, choice: object, steps: int) -> list[object]:
        scores = [measure(choice, steps, seed, args.jobs) for seed in args.seeds]
        return [choice, 32 * steps, ", ".join(f"{score:.2f}" for score in scores), f"{statistics.mean(scores):.3f}"]

    if recipes := [name for name in args.names if name in RECIPES]:
        header = ["Recipe", "Before", "After", "Gain", "Calls", "Methods", "Seconds", "Warnings"]
        print_table(header, (recipe(name, args) for name in recipes))
    if "schedule" in args.names:
        arms = [("none", args.steps), ("learnability", args.steps // 2)]
        print_table(["Curriculum", "Samples", "Scores", "Mean"], (over_seeds(scheduled, *arm) for arm in arms))
    if "noise" in args.names:
        rows = (over_seeds(noisy, is_corrected, args.steps) for is_corrected in (False, True))
        print_table(["Corrected", "Samples", "True scores", "Mean"], rows)


if __name__ == "__main__":
    main()
