"""`stress` and `calibrate`."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlsmith import _native
from rlsmith._arguments import Duration, Ranges, mapping, natural, plant, secs, to_json
from rlsmith._bridge.handover import add_baseline, hand_over
from rlsmith._bridge.host import Host
from rlsmith._result import Estimate, estimate_in


@dataclass(frozen=True, kw_only=True)
class _Surveyed:
    report: Path
    """One HTML file that works offline."""
    warnings: list[str] = field(repr=False)
    _summary: str = field(repr=False)

    def __str__(self) -> str:
        return self._summary


@dataclass(frozen=True, kw_only=True)
class StressResult(_Surveyed):
    """Where a policy or a controller does worst. Printing it gives the command's summary."""

    worst: dict[str, Any]
    """Its `arguments`, its `score` on fresh seeds, and with a baseline that one's score there and the `gain`."""
    nominal: Estimate | None
    """The score with the environment's own arguments."""
    sensitive_directions: list[dict[str, Any]] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Calibration(_Surveyed):
    """The arguments that fit some logs. Printing it gives the command's summary."""

    arguments: dict[str, dict[str, Any]]
    """For each, its `value`, the `low` and `high` of its range, and whether the logs have `identified` it."""
    held_out_error: float
    """The root mean square error on logs that were not fitted to, in deviations of the observations."""
    vary: dict[str, str] = field(repr=False)
    """The ranges, as `fit` takes them."""


def _survey(
    spec: dict[str, Any], budget: Duration | None, jobs: int | None, seed: int, out: str | os.PathLike[str] | None
) -> str:
    numbers = {"secs": secs("budget", budget), "jobs": natural("jobs", jobs), "seed": natural("seed", seed)}
    return to_json({"env": spec, "out": None if out is None else os.fspath(out), **numbers})


def stress(
    run: str | os.PathLike[str] | None = None,
    budget: Duration | None = None,
    *,
    vary: Ranges | None = None,
    baseline: Any = None,
    limits: str | Sequence[str] | None = None,
    env: Any = None,
    env_args: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> StressResult:
    """Searches ranges of the constructor's arguments for where a policy does worst, and confirms that on fresh seeds.

    Args:
        run: A run's folder or a policy file. Without one, the baseline is stressed alone.
        budget: Wall time; by default a minute.
        vary: The ranges, such as `{"mass": (0.5, 2)}`.
        env: By default the run's own.
        out: Where to write the page; by default stress.html, in the run's folder if there is one.

    The rest are as for `fit`.
    """
    spec, given = hand_over(env, (mapping("env_args", env_args), {}, {}))
    host = Host(add_baseline(spec, given, baseline))
    text, summary = _native.stress(
        run, _survey(spec | plant(limits, None, vary), budget, jobs, seed, out), host, progress
    )
    found = json.loads(text)
    estimates = {
        key: estimate_in(found["worst"], key) for key in ("score", "baseline", "gain") if key in found["worst"]
    }
    return StressResult(
        worst=found["worst"] | estimates,
        nominal=estimate_in(found, "nominal"),
        sensitive_directions=found["sensitive_directions"],
        report=Path(found["report"]),
        warnings=found["warnings"],
        _summary=summary,
    )


def calibrate(
    env: Any,
    budget: Duration | None = None,
    *,
    logs: str | os.PathLike[str] | None = None,
    vary: Ranges | None = None,
    env_args: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> Calibration:
    """Fits the constructor's arguments to logs of the plant.

    Args:
        budget: Wall time; by default a minute.
        vary: The ranges to look in, such as `{"mass": (0.5, 2)}`.
        out: Where to write the page; by default calibration.html.

    The rest are as for `fit`.
    """
    spec, given = hand_over(env, (mapping("env_args", env_args), {}, {}))
    survey = _survey(spec | plant(None, logs, vary), budget, jobs, seed, out)
    text, summary = _native.calibrate(survey, Host(given), progress)
    found = json.loads(text)
    return Calibration(
        arguments=found["arguments"],
        held_out_error=found["held_out_error"],
        vary=dict(own.split("=", 1) for own in found["vary"]),
        report=Path(found["report"]),
        warnings=found["warnings"],
        _summary=summary,
    )
