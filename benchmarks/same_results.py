"""Shows that two builds of rlsmith do the same, for changes that are meant to leave behaviour as it is.

Each seeded run must give the same JSON, trials, report and weights, timings apart. So must each stored run in
tests/format-1 once it is resumed. Weights depend on the CPU's instruction set, so this is no test.
"""

import argparse
import csv
import hashlib
import html
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from common import HERE, print_table

FIXTURES = HERE.parent / "tests/format-1"
SMALL = "--set net_arch=[16]"
LLM = "--design-reward llm --llm-url {url} --llm-model scripted"
RUNS = {
    "race": "fit CartPole-v1 --trials 16 --trial-steps 6k",
    "continuous": "fit Pendulum-v1 --trials 8 --trial-steps 2k",
    "default lengths": f"fit CartPole-v1 --trials 2 --algo ppo {SMALL}",
    "adaptive lengths": "fit CartPole-v1 --env-steps 300k",
    "pruning": "fit CartPole-v1 --algo ppo --trial-steps 4k --env-steps 200k",
    "random": "fit Acrobot-v1 --strategy random --trials 6 --trial-steps 3k",
    "target": "fit CartPole-v1 --trials 50 --trial-steps 10k --target 150",
    "pbt": "fit CartPole-v1 --strategy pbt --population 4 --algo ppo --trial-steps 10k --trials 20",
    "searl": f"fit Pendulum-v1 --strategy searl --population 3 --algo td3 --trials 1 --trial-steps 4k {SMALL}",
    "experts": "fit Pendulum-v1 --set policy=experts --trials 2 --trial-steps 2k",
    "train": "train CartPole-v1 --algo dqn --steps 8k",
    "curriculum": "fit variations.toml --trials 6 --trial-steps 3k",
    "tuned weights": "fit rewards.toml --reward 'reward + tune(0.01, 1) * height' --trials 5 --trial-steps 2k",
    "reward search": "fit rewards.toml --design-reward search --trials 9 --trial-steps 2k",
    "language model": f"fit rewards.toml {LLM} --trials 9 --trial-steps 2k",
    "study": "tune study.toml --trials 40",
}
TIMINGS = {"wall_secs", "train_secs", "secs"}


class Designer(BaseHTTPRequestHandler):
    """A reply follows from the whole request, so that a changed prompt shows. One in four needs a repair."""

    def do_POST(self) -> None:
        number = int(hashlib.sha256(self.rfile.read(int(self.headers["content-length"]))).hexdigest(), 16) % 1000
        formula = f"task = reward\nclimb = 0.{number:03}1 * potential(height)" if number % 4 else "oops ("
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": formula}}]}).encode())

    def log_message(self, *_: Any) -> None:
        pass


def untimed(record: dict[str, Any]) -> str:
    return json.dumps({key: value for key, value in record.items() if key not in TIMINGS})


def report_text(run: Path) -> list[str]:
    """The page's words, without its scripts and the times that it quotes."""
    body = (run / "report.html").read_text().split("<style>")[0]
    return re.sub(r"\b(\d+m)?\d+s\b", "", html.unescape(re.sub(r"<[^>]*>", " ", body))).split()


def observe(program: str, words: list[str], run: str, url: str) -> dict[str, Any]:
    """What a command leaves. Both builds work at one path, since results quote it."""
    folder = Path(tempfile.gettempdir(), "rlsmith-same-results")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(FIXTURES, folder)
    for manifest in folder.glob("*/run.json"):
        manifest.write_text(re.sub(r"http://127\.0\.0\.1:\d+", url, manifest.read_text()))
    done = subprocess.run([program, *words, "--json"], cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    policy = folder / run / "policy.safetensors"
    with (folder / run / "trials.csv").open() as file:
        trials = [untimed(row) for row in csv.DictReader(file)]
    return {
        "JSON": untimed(json.loads(done.stdout)),
        "trials": trials,
        "report": report_text(folder / run),
        "weights": policy.read_bytes() if policy.exists() else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs=2, help="the two `rlsmith` commands, each by its whole path")
    parser.add_argument("--seed", default="1")
    args = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Designer)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"

    cases = {}
    for name, line in RUNS.items():
        cases[name] = [*shlex.split(line.format(url=url)), "--jobs", "1", "--seed", args.seed, "--out", "run"], "run"
    for manifest in sorted(FIXTURES.glob("*/run.json")):
        cases[f"stored {manifest.parent.name}"] = ["resume", manifest.parent.name], manifest.parent.name
    rows = []
    for name, (words, run) in cases.items():
        first, second = (observe(program, words, run, url) for program in args.programs)
        rows.append([name, ", ".join(part for part in first if first[part] != second[part]) or "nothing"])
    print_table(["Run", "What differs"], rows)
    sys.exit(any(row[1] != "nothing" for row in rows))


if __name__ == "__main__":
    main()
