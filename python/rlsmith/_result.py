"""What a run found."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlsmith import _native
from rlsmith._policy import Policy, load


@dataclass(frozen=True)
class Estimate:
    """A mean over episodes, with a 95% confidence interval."""

    mean: float
    ci_low: float
    ci_high: float
    episodes: int

    def __getitem__(self, name: str) -> Any:
        """The fields also answer to their names, as in the command's JSON."""
        return vars(self)[name]


@dataclass(frozen=True, kw_only=True)
class Result:
    """A finished run. Printing it gives the command's summary."""

    run: Path
    """The run's folder."""
    policy: Policy = field(repr=False)
    algorithm: str
    config: dict[str, Any] = field(repr=False)
    """The winner's value for every setting."""
    test: Estimate
    """The policy's score on seeds that played no part in choosing it."""
    random: Estimate
    """The score of random play on those seeds."""
    learned: bool
    """Whether the policy is clearly better than random play."""
    still_rising: bool
    """Whether the winner's validation score was still climbing when its training ended."""
    seed_scores: list[float] = field(repr=False)
    """The validation score of the winner's settings on each training seed that they were given."""
    trials: list[dict[str, Any]] = field(repr=False)
    env_steps: int
    wall_secs: float
    warnings: list[str] = field(repr=False)
    _summary: str = field(repr=False)

    def __str__(self) -> str:
        return self._summary


def result_from(outcome_json: str) -> Result:
    outcome = json.loads(outcome_json)
    as_they_are = (
        "algorithm",
        "config",
        "learned",
        "still_rising",
        "seed_scores",
        "env_steps",
        "wall_secs",
        "warnings",
    )
    return Result(
        run=Path(outcome["run"]),
        policy=load(outcome["run"]),
        test=Estimate(**outcome["test"]),
        random=Estimate(**outcome["random"]),
        trials=json.loads(_native.read_trials(outcome["run"])),
        _summary=_native.describe(outcome_json),
        **{name: outcome[name] for name in as_they_are},
    )
