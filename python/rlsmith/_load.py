"""`load`, for whatever a run has left."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from rlsmith import _native, _policy
from rlsmith._language import LanguageModel
from rlsmith.errors import InputError


def load(path: str | os.PathLike[str], *, tools: Sequence[Callable[..., Any]] = ()) -> "_policy.Policy | Any":
    """Reads the policy in a run's folder, or a policy file. For a language task it returns a `LanguageModel`.

    A model finds its tools by the names that they had. `tools` gives those that were passed as objects.
    """
    if _native.holds_language_model(path):
        return LanguageModel(path, tools)
    if tools:
        raise InputError(f"{os.fspath(path)} holds no language model, so it takes no tools; leave them out")
    return _policy.load(path)
