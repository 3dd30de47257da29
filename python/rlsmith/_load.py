"""`load`, for whatever a run has left."""

import os
from typing import Any

from rlsmith import _native, _policy
from rlsmith._language import LanguageModel


def load(path: str | os.PathLike[str]) -> "_policy.Policy | Any":
    """Reads the policy in a run's folder, or a policy file. For a language task it returns a `LanguageModel`."""
    return LanguageModel(path) if _native.holds_language_model(path) else _policy.load(path)
