"""Automated reinforcement learning: from an environment and a budget to a tested policy.

result = rlsmith.fit("Pendulum-v1", budget="30s")
policy = rlsmith.load(result.run)
action = policy.act(observation)
"""

import importlib
from typing import TYPE_CHECKING

from rlsmith._native import VERSION as __version__
from rlsmith.errors import EnvError, Error, InputError

if TYPE_CHECKING:
    from rlsmith._conditions import Calibration, StressResult, calibrate, stress
    from rlsmith._fit import fit, resume
    from rlsmith._language import LanguageModel, LanguageResult, LanguageTask
    from rlsmith._load import load
    from rlsmith._numba import numba_env
    from rlsmith._policy import Policy
    from rlsmith._result import Estimate, LogsResult, Result
    from rlsmith._trainer import Trainer
    from rlsmith._trial import Trial
    from rlsmith._tune import Study, tune

__all__ = [
    "Calibration",
    "EnvError",
    "Error",
    "Estimate",
    "InputError",
    "LanguageModel",
    "LanguageResult",
    "LanguageTask",
    "LogsResult",
    "Policy",
    "Result",
    "StressResult",
    "Study",
    "Trainer",
    "Trial",
    "__version__",
    "calibrate",
    "fit",
    "load",
    "numba_env",
    "resume",
    "stress",
    "tune",
]

# Imported on first use, so that the command starts without NumPy.
_HOMES = {
    "fit": "_fit",
    "resume": "_fit",
    "Policy": "_policy",
    "load": "_load",
    "numba_env": "_numba",
    "LanguageModel": "_language",
    "LanguageResult": "_language",
    "LanguageTask": "_language",
    "Estimate": "_result",
    "Result": "_result",
    "LogsResult": "_result",
    "Calibration": "_conditions",
    "StressResult": "_conditions",
    "calibrate": "_conditions",
    "stress": "_conditions",
    "Trainer": "_trainer",
    "Trial": "_trial",
    "Study": "_tune",
    "tune": "_tune",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'rlsmith' has no attribute {name!r}")
        return getattr(importlib.import_module(f"rlsmith.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
