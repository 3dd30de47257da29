"""Measures rewritten prompts and written rows, with a model behind a llama.cpp server on this machine.

`gepa` and `mipro` need a Python with `pip install gepa dspy optuna`, and get as many calls as rlsmith's search made.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, interval, print_table, rlsmith
from language.tasks import TASKS, generate
from language_scores import MODEL


def write_task(folder: Path, name: str, model: str, rows: int, seed: int, args: argparse.Namespace) -> Path:
    for split, count in (("train", rows), ("test", args.test_rows)):
        drawn = generate(name, split, count, seed, examples=0)
        lines = (json.dumps({"prompt": row["prompt"][0]["content"], "answer": row["answer"]}) + "\n" for row in drawn)
        (folder / f"{split}.jsonl").write_text("".join(lines))
    check = json.dumps(f"{HERE}/language/tasks.py:check_{name}")
    keys = f'data = "train.jsonl"\ntest_data = "test.jsonl"\ncheck = {check}\nmax_tokens = {TASKS[name].max_tokens}\n'
    (folder / "task.toml").write_text(f"model = {model}\n{keys}")
    return folder / "task.toml"


def prompts(name: str, args: argparse.Namespace) -> list[object]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        task = write_task(folder, name, f'{{ url = "{args.url}", name = "model" }}', 100, args.seeds[0], args)
        limits = ["--trials", 1, "--trial-steps", args.edits, "--seed", args.seeds[0]]
        result = rlsmith("fit", task, "--algo", "prompt", *limits, "--out", folder / "run")
        paid = (folder / "run/replies.jsonl").read_text().count('"request":{"url"')
        calls = paid - args.test_rows * (1 + bool(result["methods"]))
        row = [name, f"{result['baseline']['mean']:.2f}", interval(result["test"]), interval(result["gain"]), calls]
        print(*row, result.get("prompt"), file=sys.stderr, flush=True)
        for peer in args.peers:
            words = [args.python, HERE / "peers/run_prompts.py", peer, name, args.url, folder, str(calls)]
            offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
            printed = subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, env=offline).stdout
            row.append("{score:.2f} in {calls} calls".format(**json.loads(printed.splitlines()[-1])))
        return row


def from_few_rows(name: str, written: int, args: argparse.Namespace) -> list[object]:
    """Supervised steps on 20 rows, and on what the server's model writes from them."""
    results = []
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as scratch:
            task = write_task(Path(scratch), name, json.dumps(MODEL), 20, seed, args)
            task.write_text(task.read_text() + (f"write = {{ rows = {written} }}" if written else ""))
            flags = ["--algo", "sft", "--trials", 1, "--trial-steps", 15, "--llm-url", args.url, "--llm-model", "model"]
            flags += ["--llm-timeout", "10m"]
            results.append(rlsmith("fit", task, *flags, "--seed", seed, "--out", Path(scratch, "run")))
    scores = [result["test"]["mean"] for result in results]
    counts = [result.get("written") for result in results]
    return [name, written, ", ".join(f"{score:.2f}" for score in scores), f"{statistics.mean(scores):.2f}", counts]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8080")
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--edits", type=int, default=4)
    parser.add_argument("--test-rows", type=int, default=50)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="prompts take only the first")
    parser.add_argument("--peers", nargs="*", default=[], choices=["gepa", "mipro"])
    parser.add_argument("--python", default=sys.executable, help="the peers'")
    parser.add_argument("--write", type=int, help="compares this many written rows with none, in place of prompts")
    args = parser.parse_args()
    if args.write:
        rows = (from_few_rows(name, count, args) for name in args.tasks for count in (0, args.write))
        print_table(["Task", "Written rows", "Scores", "Mean", "Drafts"], rows)
    else:
        header = ["Task", "Before", "After", "Gain", "Calls", *args.peers]
        print_table(header, (prompts(name, args) for name in args.tasks))


if __name__ == "__main__":
    main()
