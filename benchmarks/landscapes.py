"""Replays search strategies on recorded learning curves, with no training.

The folder holds ARLBench's results (automl/arlbench, branch `experiments`, results_combined/sobol), one gzipped CSV
for each task: a row for each configuration and seed, with its settings and `return_at_*` columns. A strategy chooses
with seeds 0 to 4, and its pick is scored on seeds 5 to 9: 0 is the median configuration and 1 the best.
"""

import argparse
import csv
import gzip
import importlib.util
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from common import bootstrap, print_table
from rlsmith import _native

TRAININGS = 48
METHODS = ["random", "Optuna's TPE", "Optuna's TPE, pruning", "Optuna's GP", "DEHB", "race"]
NEEDS = {"Optuna's GP": "torch", "DEHB": "dehb"}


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
    """A new setting is snapped to the nearest recorded configuration that has not been tried, as it would be new in a
    continuous space too. Each training of a configuration gets a seed that it has not had, while there are any.
    """

    def __init__(self, landscape: Landscape, seed: int) -> None:
        self.landscape, self.rng, self.visits = landscape, np.random.default_rng(seed), Counter[int]()
        self.first_seed = self.rng.integers(5, size=len(landscape.units))
        self.names = [str(at) for at in range(landscape.units.shape[1])]
        self.spent = 0.0

    def has_room(self) -> bool:
        return self.spent + 1 < TRAININGS + 1e-9

    def nearest(self, settings: dict[str, float]) -> int:
        distances = np.square(self.landscape.units - [settings[name] for name in self.names]).sum(axis=1)
        distances[list(self.visits)] = np.inf
        return int(distances.argmin())

    def settings(self, config: int) -> dict[str, float]:
        return dict(zip(self.names, self.landscape.units[config].tolist(), strict=True))

    def train(self, config: int) -> Iterator[tuple[float, float]]:
        """Each evaluation with its share of the training. Only those that are taken cost anything."""
        self.visits[config] += 1
        curve = self.landscape.curves[config, (self.first_seed[config] + self.visits[config]) % 5]
        for number, score in enumerate(curve.tolist(), 1):
            self.spent += 1 / len(curve)
            yield number / len(curve), score


def final_score(curve: list[tuple[float, float]]) -> float:
    """The peers get the mean of the last four evaluations, as rlsmith takes for itself."""
    return float(np.mean([score for _, score in curve[-4:]]))


def with_optuna(replay: Replay, sampler: Any, pruner: Any = None) -> int:
    """It is asked in a copy of its study, so that the study itself learns the settings that were really trained."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(direction="maximize", pruner=pruner or optuna.pruners.NopPruner())
    asked = optuna.create_study(direction="maximize", sampler=sampler)
    space: dict[str, Any] = dict.fromkeys(replay.names, optuna.distributions.FloatDistribution(0, 1))
    configs = []
    while replay.has_room():
        proposal = asked.ask(space)
        asked.tell(proposal, state=optuna.trial.TrialState.FAIL)
        configs.append(replay.nearest(proposal.params))
        study.enqueue_trial(replay.settings(configs[-1]))
        trial, curve = study.ask(space), []
        for share, score in replay.train(configs[-1]):
            curve.append((share, score))
            trial.report(score, len(curve))
            if share < 1 and trial.should_prune():
                asked.add_trial(study.tell(trial, state=optuna.trial.TrialState.PRUNED))
                break
        else:
            asked.add_trial(study.tell(trial, final_score(curve)))
    return configs[int(study.best_trial.number)]


def with_dehb(replay: Replay, seed: int) -> int:
    """A setting that it promotes trains on from where it stopped. A fidelity counts evaluations."""
    runs: dict[bytes, tuple[int, Iterator[tuple[float, float]], list[tuple[float, float]]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        options = {"dimensions": len(replay.names), "n_workers": 1, "output_path": folder, "save_freq": "end"}
        # A lowest fidelity of 1 did worse.
        search = importlib.import_module("dehb").DEHB(min_fidelity=3, max_fidelity=10, seed=seed, **options)
        while replay.has_room() and len(runs) < len(replay.landscape.units):
            job = search.ask()
            if (key := job["config"].tobytes()) not in runs:
                config = replay.nearest(dict(zip(replay.names, job["config"], strict=True)))
                runs[key] = config, replay.train(config), []
            _, training, curve = runs[key]
            curve.extend(islice(training, max(round(job["fidelity"]) - len(curve), 0)))
            search.tell(job, {"fitness": -final_score(curve), "cost": job["fidelity"]})
    return max(runs.values(), key=lambda run: (len(run[2]), final_score(run[2])))[0]


def with_race(replay: Replay, seed: int) -> int:
    """As `tune` runs it on one worker: a pruned trial cannot be taken up again, and the first has no good defaults."""
    tuner = _native.Tuner(json.dumps({name: {"low": 0.0, "high": 1.0} for name in replay.names}), seed)
    configs: list[int] = []
    while replay.has_room():
        start = json.loads(tuner.ask(replay.spent / TRAININGS))["Start"]
        origin = start["origin"]
        configs.append(configs[origin["of"]] if "of" in origin else replay.nearest(start["point"]["values"]))
        cutoff = tuner.cutoff() if origin["kind"] == "sampled" else None
        curve = []
        for share, score in replay.train(configs[-1]):
            curve.append((share, score))
            if cutoff and share >= cutoff[0] and max(score for _, score in curve) < cutoff[1]:
                break
        trial = {"point": {"family": 0, "values": replay.settings(configs[-1])}, "origin": origin, "curve": curve}
        ending = {"state": "Idle", "cost": share, "score": score if share == 1 else None}
        tuner.tell(json.dumps(trial | ending | {"extendable": False, "segments": 1}))
    return configs[tuner.recommend() or 0]


load = cache(Landscape)


def held_out_score(path: Path, method: str, seed: int) -> float:
    replay = Replay(load(path), seed)
    if method == "race":
        pick = with_race(replay, seed)
    elif method == "random":
        picks = replay.rng.choice(len(replay.landscape.units), TRAININGS, replace=False)
        pick = max(picks, key=lambda config: final_score(list(replay.train(config))))
    elif method == "DEHB":
        pick = with_dehb(replay, seed)
    elif method == "Optuna's GP":
        pick = with_optuna(replay, optuna.samplers.GPSampler(seed=seed))
    else:
        pruner = optuna.pruners.PercentilePruner(25, n_warmup_steps=3) if method.endswith("pruning") else None
        pick = with_optuna(replay, optuna.samplers.TPESampler(seed=seed, multivariate=True), pruner)
    return float(replay.landscape.held_out[pick])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--methods", nargs="*", choices=METHODS, help="by default, all that are installed")
    args = parser.parse_args()
    methods = args.methods or [own for own in METHODS if own not in NEEDS or importlib.util.find_spec(NEEDS[own])]
    paths = sorted(args.folder.glob("*.csv.gz"))

    def row(method: str) -> list[str]:
        # Tasks share their configurations, so one seed would give them one luck, and the intervals would mislead.
        cells = [(path, method, own * len(paths) + at) for at, path in enumerate(paths) for own in range(args.repeats)]
        scores = np.reshape(list(pool.map(held_out_score, *zip(*cells, strict=True), chunksize=10)), (len(paths), -1))
        return [method, *(bootstrap(part, np.mean) for part in (scores[0::2], scores[1::2], scores))]

    with ProcessPoolExecutor() as pool:
        print_table(["Method", "Tasks for choosing", "Tasks for reporting", "All"], map(row, methods))


if __name__ == "__main__":
    main()
