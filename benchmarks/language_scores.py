"""Runs `fit` with no settings on the five tasks of language/tasks.py, and prints their test scores."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from common import HERE, interval, print_table, rlsmith
from language.tasks import TASKS, generate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The checkers still need the right reply, under a name that training does not read.
HIDDEN = "\n\ndef check_hidden(completions, expected):\n    return check_{name}(completions, expected)\n"


def write_task(folder: Path, name: str, hides_answers: bool, seed: int, backend: str = "native") -> Path:
    for split, count in (("train", 1000), ("test", 200)):
        rows = generate(name, split, count, seed, examples=int(hides_answers))
        column = "expected" if hides_answers else "answer"
        lines = (json.dumps({"prompt": row["prompt"], column: row["answer"]}) + "\n" for row in rows)
        (folder / f"{split}.jsonl").write_text("".join(lines))
    checks = Path(shutil.copy(HERE / "language/tasks.py", folder))
    checks.write_text(checks.read_text() + HIDDEN.format(name=name))
    keys = {"model": MODEL, "data": "train.jsonl", "test_data": "test.jsonl", "max_tokens": TASKS[name].max_tokens}
    keys["backend"] = backend
    keys["check"] = f"tasks.py:check_{'hidden' if hides_answers else name}"
    (folder / "task.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return folder / "task.toml"


def measure(name: str, args: argparse.Namespace) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        task = write_task(Path(folder), name, args.hide_answers, args.seed, args.backend)
        out = Path(args.keep or folder, f"{name}-run")
        result = rlsmith("fit", task, "--budget", args.budget, "--seed", args.seed, "--jobs", args.jobs, "--out", out)
    scores = [f"{result['baseline']['mean']:.2f}", interval(result["test"]), f"{result['constant']['score']:.2f}"]
    methods = ", ".join(stage["algorithm"] for stage in result["methods"])
    return [name, *scores, methods, f"{result['wall_secs']:.0f}", "; ".join(result["warnings"])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--hide-answers", action="store_true", help="and open every prompt with one solved example")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--seed", type=int, default=1, help="of the data and of the run")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a folder for the runs")
    args = parser.parse_args()
    header = ["Task", "Before", "After", "Constant reply", "Methods", "Seconds", "Warnings"]
    print_table(header, (measure(name, args) for name in args.tasks))


if __name__ == "__main__":
    main()
