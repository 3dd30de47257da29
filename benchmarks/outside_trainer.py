"""examples/sb3 under `rlsmith tune` and under Optuna, side by side on a core each; then both winners on fresh seeds.

Run it where `python` has stable-baselines3 and optuna.
"""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from common import HERE, print_table, run

EXAMPLE, SECS, FRESH_SEEDS = HERE.parent / "examples/sb3", 360, (1000, 2000, 3000, 4000, 5000)


def python(*arguments: object) -> str:
    words, variables = ["python", *map(str, arguments)], os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(words, env=variables, capture_output=True, text=True, check=True).stdout


def retrained(config: Any, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "settings.json").write_text(json.dumps(config))
        output = python(EXAMPLE / "train_ppo.py", Path(folder, "settings.json"), "--seed", seed, "--out", folder)
    return float(output.rpartition("score=")[2].split()[0])


def main() -> None:
    with ThreadPoolExecutor(2) as pool:
        theirs = pool.submit(python, HERE / "peers/sb3_optuna.py", SECS)
        results = {"rlsmith": run("tune", EXAMPLE / "study.toml", "--budget", SECS, "--jobs", 1)}
        results["Optuna"] = json.loads(theirs.result())
        rows = []
        for name, result in results.items():
            scores = list(pool.map(retrained, [result["config"]] * len(FRESH_SEEDS), FRESH_SEEDS))
            fresh = f"{sum(scores) / len(scores):.0f} ({', '.join(f'{score:.0f}' for score in scores)})"
            rows.append([name, result["trials"], f"{result['test']['mean']:.0f}", fresh])
    print_table(["Tuner", "Trials", "What it reported", "Its settings on fresh seeds"], rows)


if __name__ == "__main__":
    main()
