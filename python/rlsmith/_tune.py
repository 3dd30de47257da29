"""`tune`: the search, for a training function of your own."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlsmith import _native
from rlsmith._arguments import Count, Duration, count, natural, secs, table, to_json
from rlsmith._bridge.host import Given, Host
from rlsmith._result import Estimate, Finished, as_html, described
from rlsmith._trial import Trial
from rlsmith.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Study(Finished):
    """A finished search of your own trainer's settings. Printing it gives the command's summary."""

    config: dict[str, Any]
    """The winner's settings."""
    test: Estimate
    """Their score when trained again on unseen seeds. Its `episodes` counts those trainings."""
    test_scores: list[float] = field(repr=False)
    test_folders: list[Path] = field(repr=False)
    """What each of those trainings saved."""
    seed_scores: list[float] = field(repr=False)
    """What the winner scored in the search, on each seed."""
    trials: list[dict[str, Any]] = field(repr=False)
    wall_secs: float
    warnings: list[str] = field(repr=False)

    def _repr_html_(self) -> str:
        settings = {name: str(value) for name, value in self.config.items()}
        return as_html(f"On unseen seeds: {described(self.test, 'seeds')}", settings, self._summary)


def study_from(tuned_json: str) -> Study:
    tuned = json.loads(tuned_json)
    return Study(
        run=Path(tuned["run"]),
        test=Estimate(**tuned["test"]),
        test_folders=[Path(tuned["run"], "trials", str(trial)) for trial in tuned["test_trials"]],
        trials=json.loads(_native.read_trials(tuned["run"])),
        _summary=_native.describe_study(tuned_json),
        **{name: tuned[name] for name in ("config", "test_scores", "seed_scores", "wall_secs", "warnings")},
    )


def tune(
    function: Callable[[Trial], float | None],
    space: Mapping[str, Any] | str | os.PathLike[str],
    budget: Duration | None = None,
    *,
    trials: Count | None = None,
    length: Count | None = None,
    trial_timeout: Duration | None = None,
    minimize: bool = False,
    prune: bool = True,
    reuse_workers: bool = False,
    test_seeds: int = 5,
    jobs: int | None = None,
    cluster: Any = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    tensorboard: bool = False,
    progress: bool = True,
) -> Study:
    """Searches a training function's settings, races the finalists, and trains the winner again on unseen seeds.

    Args:
        function: Is given a `Trial`, in a process of its own, and returns its score or reports scores as it goes.
        space: For each setting a list of choices, `{"low": 1e-5, "high": 1e-2, "log": True}` or one value; or a file.
        budget: Wall time for everything. The first limit reached ends the search; with none, it is five minutes.
        trials: The number of trials in the search.
        length: How long each trial should train, in the function's own unit. It is `trial.length`.
        trial_timeout: Fails a trial that takes longer. By default a quarter of the budget, or an hour without one.
        minimize: Whether lower scores are better.
        prune: Whether to stop a trial that is behind at 30% of `length`.
        reuse_workers: Runs one trial after another in the same process, so that libraries are imported only once.
            What a trial changes in an imported module is then seen by the next.
        test_seeds: How often the winner is trained again.
        jobs: Trials at once; by default one on each core.
        cluster: A Dask client, or its scheduler's address, to run trials on.
        seed: The seed that all others follow from.
        out: The run's folder, which must be new or empty. By default, a new one under `runs/`.
        tensorboard: Writes TensorBoard logs into the run's folder as it goes.
        progress: Whether to show progress and warnings on standard error.

    Raises:
        InputError: An argument cannot be used.
        EnvError: The function failed every time.
    """
    if not callable(function):
        raise InputError(f"{function!r} is not a function; for a command, use `rlsmith tune STUDY.toml`")
    settings = table("space", space)
    if pair := next((name for name, values in settings.items() if isinstance(values, tuple)), None):
        raise InputError(f"`{pair}` is a tuple, which could mean two things; give a list of choices, or low and high")
    study = {
        "space": settings,
        "limits": {"secs": secs("budget", budget), "trials": count("trials", trials)},
        "length": count("length", length),
        "trial_timeout_secs": secs("trial_timeout", trial_timeout),
        "minimize": bool(minimize),
        "prune": bool(prune),
        "reuse_workers": bool(reuse_workers),
        "test_seeds": natural("test_seeds", test_seeds),
    }
    name = getattr(getattr(function, "func", function), "__name__", "function").strip("<>")
    request = {
        "env": {"name": name, "is_object": True, "folder": os.getcwd()},
        "goal": {"tune": study},
        "seed": natural("seed", seed),
        "jobs": natural("jobs", jobs),
        "extras": {"tensorboard": bool(tensorboard)},
    }
    return study_from(_native.start(to_json(request), out, Host(Given(function, None), cluster), progress))
