"""Replays search strategies on recorded learning curves, with no training.

The folder holds ARLBench's results (automl/arlbench, branch `experiments`, results_combined/sobol), one gzipped CSV
for each task: a row for each configuration and seed, with its settings and `return_at_*` columns. A strategy chooses
with seeds 0 to 4, and its pick is scored on seeds 5 to 9: 0 is the median configuration and 1 the best.
"""

import argparse
import csv
import gzip
import json
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from common import bootstrap, print_table
from rlsmith import _native

TRAININGS = 48
PRUNING = {
    "race": None,
    "race, keeping 1/2 at 30%": {"at": 0.3, "keep": 0.5},
    "race, keeping 1/2 at 50%": {"at": 0.5, "keep": 0.5},
}


class Landscape:
    def __init__(self, path: Path) -> None:
        with gzip.open(path, "rt") as file:
            rows = list(csv.DictReader(file))
        points = [name for name in rows[0] if name.startswith("return_at_")]
        names = [name for name in rows[0] if name not in ("config", "seed", *points)]
        self.curves = np.full((1 + max(int(row["config"]) for row in rows), 10, len(points)), np.nan)
        settings = np.full((len(self.curves), len(names)), np.nan)
        for row in rows:
            self.curves[int(row["config"]), int(row["seed"])] = [float(row[name] or "nan") for name in points]
            settings[int(row["config"])] = [float({"True": 1, "False": 0}.get(row[n], row[n] or "nan")) for n in names]
        # A run that gave no result counts as the worst. Ranks put every setting on the scale that it was drawn on.
        self.curves[np.isnan(self.curves)] = np.nanmin(self.curves)
        ranks = [np.unique(column[~np.isnan(column)]) for column in settings.T]
        places = [(np.searchsorted(r, c) + 0.5) / max(len(r), 1) for r, c in zip(ranks, settings.T, strict=True)]
        self.units = np.where(np.isnan(settings), 0.5, np.transpose(places))
        means = self.curves[:, :, -1].mean(axis=1)
        self.held_out = (self.curves[:, 5:, -1].mean(axis=1) - np.median(means)) / (means.max() - np.median(means))


class Replay:
    """Snaps a proposal to the nearest recorded configuration, and gives it a seed that it has not had."""

    def __init__(self, landscape: Landscape, seed: int) -> None:
        self.landscape, self.rng, self.visits = landscape, np.random.default_rng(seed), Counter[int]()
        self.first_seed = self.rng.integers(5, size=len(landscape.units))

    def train(self, units: Any) -> tuple[int, Any]:
        config = int(np.square(self.landscape.units - units).sum(axis=1).argmin())
        self.visits[config] += 1
        return config, self.landscape.curves[config, (self.first_seed[config] + self.visits[config]) % 5]


def with_optuna(replay: Replay, sampler: Any) -> int:
    def objective(trial: Any) -> float:
        config, curve = replay.train(
            [trial.suggest_float(str(at), 0, 1) for at in range(replay.landscape.units.shape[1])]
        )
        trial.set_user_attr("config", config)
        return float(curve[-1])

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.optimize(objective, n_trials=TRAININGS)
    return int(study.best_trial.user_attrs["config"])


def with_race(replay: Replay, pruning: Any, seed: int) -> int:
    units = replay.landscape.units
    domain = {"Range": {"low": 0, "high": 1, "log": False, "integer": False}}

    def point(row: Any) -> dict[str, Any]:
        return {"family": 0, "values": {str(at): float(unit) for at, unit in enumerate(row)}}

    # It gets no good defaults here, only the middle of the space.
    families = [{"dimensions": [{"name": str(at), "domain": domain} for at in range(units.shape[1])]}]
    race = {"families": families, "portfolio": [point([0.5] * units.shape[1])], "sampler": "Tpe", "seed": seed}
    race_json = json.dumps(race | {"lengths": {"Fixed": pruning}, "baseline": -1e300})
    trials: list[dict[str, Any]] = []
    runs: list[tuple[int, Any]] = []
    while True:
        spent = sum(trial["cost"] for trial in trials)
        budget = {"used": spent / TRAININGS, "reach": TRAININGS - spent, "may_start": True}
        proposal, pick = json.loads(_native.propose(race_json, json.dumps(trials), json.dumps(budget)))
        if proposal == "Nothing":
            return int(runs[pick][0])
        if step := proposal.get("Start"):
            runs.append(replay.train(list(step["point"]["values"].values())))
            fresh = {"state": "Idle", "cost": 0, "extendable": True, "segments": 0}
            trials.append({"point": point(units[runs[-1][0]]), "origin": step["origin"], **fresh})
        step = step or proposal["Extend"]
        trial, curve = trials[step.get("trial", -1)], runs[step.get("trial", -1)][1]
        trial["cost"] += step["cost"]
        score = float(curve[round(10 * trial["cost"]) - 1])
        trial.update(score=score, curve=[*trial.get("curve", []), [trial["cost"], score]])


load = cache(Landscape)


def held_out_score(path: Path, method: str, seed: int) -> float:
    replay = Replay(load(path), seed)
    if method in PRUNING:
        pick = with_race(replay, PRUNING[method], seed)
    elif method == "random":
        picks = replay.rng.choice(len(replay.landscape.units), TRAININGS, replace=False)
        pick = max(picks, key=lambda config: replay.train(replay.landscape.units[config])[1][-1])
    else:
        pick = with_optuna(replay, optuna.samplers.TPESampler(seed=seed))
    return float(replay.landscape.held_out[pick])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--methods", nargs="*", default=["random", "Optuna's TPE", *PRUNING])
    args = parser.parse_args()
    paths = sorted(args.folder.glob("*.csv.gz"))

    def row(method: str) -> list[str]:
        cells = [(path, method, seed) for path in paths for seed in range(args.repeats)]
        scores = np.reshape(list(pool.map(held_out_score, *zip(*cells, strict=True), chunksize=10)), (len(paths), -1))
        return [method, *(bootstrap(part, np.mean) for part in (scores[0::2], scores[1::2], scores))]

    with ProcessPoolExecutor() as pool:
        print_table(["Method", "Tasks for choosing", "Tasks for reporting", "All"], map(row, args.methods))


if __name__ == "__main__":
    main()
