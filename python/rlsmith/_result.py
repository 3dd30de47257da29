"""What a run found."""

import html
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


def described(estimate: Estimate, unit: str) -> str:
    values = estimate.mean, estimate.ci_low, estimate.ci_high
    # Enough digits to tell the ends apart.
    digits = next((own for own in range(5, 15) if f"{values[1]:.{own - 1}g}" != f"{values[2]:.{own - 1}g}"), 5)
    mean, low, high = (f"{value:.{digits}g}" for value in values)
    return f"{mean} (95% interval {low} to {high}, {estimate.episodes} {unit})"


def as_html(heading: str, rows: dict[str, str], details: str) -> str:
    """For notebooks. The class keeps MathJax from reading dollar signs in a name."""
    cell = '<{0} style="text-align:left">{1}</{0}>'.format
    lines = "".join(f"<tr>{cell('th', html.escape(k))}{cell('td', html.escape(v))}</tr>" for k, v in rows.items())
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(heading)}</b></p><table>{lines}</table>'
        f"<details><summary>Details</summary><pre>{html.escape(details)}</pre></details></div>"
    )


@dataclass(frozen=True, kw_only=True)
class Finished:
    run: Path
    """The run's folder."""
    _summary: str = field(repr=False)

    @property
    def report(self) -> Path:
        """The run's report, one HTML file that works offline."""
        return self.run / "report.html"

    def records(self) -> list[dict[str, Any]]:
        """The trials as flat rows for `pandas.DataFrame`, with a `config.NAME` column for each setting."""
        return list(json.loads(_native.records(self.run)))

    def __str__(self) -> str:
        return self._summary


@dataclass(frozen=True, kw_only=True)
class Result(Finished):
    """A finished run. Printing it gives the command's summary."""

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
    behaviour: dict[str, Any] = field(default_factory=dict, repr=False)
    """What the policy did in the test: `mean_length`, `terminated_share`, `worst`, `failed_episodes` and more."""
    baseline: Estimate | None = None
    """Your controller's score on the same seeds."""
    gain: Estimate | None = None
    """The policy's score less your controller's, seed by seed."""
    verdict: str | None = None
    """`"better"`, `"worse"` or `"too close to tell"`, against your controller."""
    limits: list[dict[str, Any]] = field(default_factory=list, repr=False)
    """For each limit: its text as `limit`, the test's `mean`, `ci_low` and `ci_high`, and whether it `holds`."""
    _headline: str = field(default="", repr=False)
    rules: str | None = field(default=None, repr=False)
    """For `policy=experts`, the whole policy as a Python function that needs only `tanh`."""

    def _repr_html_(self) -> str:
        rows = {
            "Test score": described(self.test, "episodes"),
            **({"Gain over your controller": described(self.gain, "episodes")} if self.gain else {}),
            "Random play": described(self.random, "episodes"),
            "Algorithm": self.algorithm,
            "Search": f"{len(self.trials)} trials, {self.env_steps:,} steps, {self.wall_secs:.0f} s",
            "Report": str(self.report),
        }
        return as_html(self._headline + (", and was still improving" if self.still_rising else ""), rows, self._summary)


@dataclass(frozen=True, kw_only=True)
class LogsResult(Finished):
    """A finished run on logs without a simulator. Nothing has tested its policy."""

    policy: Policy = field(repr=False)
    algorithm: str
    config: dict[str, Any] = field(repr=False)
    estimated_value: Estimate | None
    """The return that a model of the logs predicts for the policy. None where they have no rewards."""
    logged_value: Estimate | None
    """The same for the logged play."""
    trials: list[dict[str, Any]] = field(repr=False)
    wall_secs: float
    warnings: list[str] = field(repr=False)


def estimate_in(outcome: dict[str, Any], key: str) -> Estimate | None:
    return Estimate(**outcome[key]) if outcome.get(key) else None


def _headline(outcome: dict[str, Any]) -> str:
    if outcome["learned"] and outcome["reservations"]:
        return "The policy beats random play, with reservations"
    if outcome["too_few_episodes"]:
        return "There were too few episodes to tell whether anything was learned"
    return "The policy clearly beats random play" if outcome["learned"] else "Nothing was learned"


def result_from(outcome_json: str) -> Result | LogsResult:
    outcome = json.loads(outcome_json)
    common: dict[str, Any] = {
        "run": Path(outcome["run"]),
        "policy": load(outcome["run"]),
        "trials": json.loads(_native.read_trials(outcome["run"])),
        **{name: outcome[name] for name in ("algorithm", "config", "wall_secs", "warnings")},
    }
    if outcome.get("untested"):
        common |= {key: estimate_in(outcome, key) for key in ("estimated_value", "logged_value")}
        return LogsResult(_summary=_native.describe_logs(outcome_json), **common)
    summary, headline = _native.describe(outcome_json)
    return Result(
        test=Estimate(**outcome["test"]),
        random=Estimate(**outcome["random"]),
        baseline=estimate_in(outcome, "baseline"),
        gain=estimate_in(outcome, "gain"),
        verdict=outcome.get("verdict"),
        limits=outcome.get("limits", []),
        rules=outcome.get("rules"),
        behaviour=outcome.get("behaviour", {}),
        _headline=headline or _headline(outcome),
        _summary=summary,
        **common,
        **{name: outcome[name] for name in ("learned", "still_rising", "seed_scores", "env_steps")},
    )
