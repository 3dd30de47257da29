"""What the benchmarks share: calling the installed `rlsmith`, and printing tables."""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
RLSMITH = os.environ.get("RLSMITH", "rlsmith")
WAREHOUSE = HERE.parent / "examples/warehouse"


def set_flags(settings: Mapping[str, Any]) -> list[str]:
    return [word for name, value in settings.items() for word in ("--set", f"{name}={json.dumps(value)}")]


def rlsmith(*arguments: object) -> Any:
    """The command's JSON result."""
    done = subprocess.run([RLSMITH, *map(str, arguments), "--json"], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def run(*arguments: object, episodes: int = 0) -> Any:
    """`fit` or `train` in a folder that is thrown away. With `episodes`, `eval` then replaces its test score."""
    with tempfile.TemporaryDirectory() as folder:
        result = rlsmith(*arguments, "--out", folder)
        with closing(sqlite3.connect(Path(folder, "trials.sqlite"))) as database:
            records = database.execute("SELECT record FROM trials")
            result["search_steps"] = sum(json.loads(record)["env_steps"] for (record,) in records)
        if episodes:
            result["test"] = rlsmith("eval", folder, "--episodes", episodes)["test"]
        return result


def warehouse_task(folder: Path, last_variation: bool) -> Path:
    """A copy of the warehouse's task with only its hardest variation, or with none."""
    shutil.copy(WAREHOUSE / "warehouse.py", folder)
    head, *_, hardest = (WAREHOUSE / "task.toml").read_text().split("[[variation]]")
    (folder / "task.toml").write_text(f"{head}[[variation]]{hardest}" if last_variation else head)
    return folder / "task.toml"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time as each is measured."""
    print("|", " | ".join(header), "|\n|" + "---|" * len(header), flush=True)
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def interval(estimate: Mapping[str, float]) -> str:
    return f"{estimate['mean']:.4g} ({estimate['ci_low']:.4g} to {estimate['ci_high']:.4g})"


def interquartile_mean(scores: Any) -> float:
    ordered = np.sort(scores, axis=None)
    return float(ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4].mean())


def bootstrap(scores: Any, statistic: Callable[[Any], Any], replicates: int = 10_000) -> str:
    """The statistic of a tasks-by-runs matrix, with a 95% interval from resampling the runs within each task."""
    picks = np.random.default_rng(0).integers(scores.shape[1], size=(replicates, *scores.shape))
    low, high = np.percentile([statistic(np.take_along_axis(scores, pick, axis=1)) for pick in picks], [2.5, 97.5])
    return f"{statistic(scores):.3f} ({low:.3f} to {high:.3f})"
