"""Python arguments in the form that the native code takes."""

import datetime
import json
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from rlsmith import _native
from rlsmith.errors import InputError

Duration = str | float | datetime.timedelta
Count = str | int | float
Ranges = Mapping[str, tuple[float, float] | str]


def secs(name: str, value: Duration | None) -> float | None:
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    try:
        return None if value is None else _native.parse_secs(str(value))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def count(name: str, value: Count | None) -> int | None:
    try:
        return None if value is None else _native.parse_count(str(value))
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def natural(name: str, value: int | None) -> int | None:
    if value is not None and not (hasattr(value, "__index__") and 0 <= value < 2**64):
        raise InputError(f"{name} is {value!r}; use a whole number from 0")
    return None if value is None else operator.index(value)


def mapping(name: str, value: Mapping[str, Any] | None) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{name} is {value!r}; give a dictionary from names to values")
    return dict(value or {})


def table(name: str, value: Mapping[str, Any] | str | os.PathLike[str] | None) -> dict[str, Any]:
    """A dictionary, or the one that a TOML, YAML or JSON file holds."""
    return mapping(name, json.loads(_native.read_table(value)) if isinstance(value, str | os.PathLike) else value)


def plant(
    limits: str | Sequence[str] | None, logs: str | os.PathLike[str] | None, vary: Ranges | None
) -> dict[str, Any]:
    """These as parts of an environment's spec."""
    texts = [limits] if isinstance(limits, str) else limits or ()
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"limits is {limits!r}; give texts such as 'sum(info.cost) <= 25'")
    if not isinstance(logs, str | os.PathLike | None):
        raise InputError(f"logs is a {type(logs).__name__}; save them with numpy.savez or as CSV, and give the path")
    ranges = [
        f"{name}={':'.join(map(str, ends)) if isinstance(ends, tuple | list) else ends}"
        for name, ends in mapping("vary", vary).items()
    ]
    return {
        "limits": list(texts),
        "logs": None if logs is None else {"file": os.path.abspath(logs)},
        "task": {"vary": [json.loads(_native.parse_range(text)) for text in ranges]},
    }


def to_json(value: Any) -> str:
    def plain(item: Any) -> Any:
        if hasattr(item, "tolist"):
            return item.tolist()
        raise InputError(f"{item!r} cannot be a setting's value; use numbers, text, True, False or lists of them")

    try:
        return json.dumps(value, default=plain, allow_nan=False)
    except InputError:
        raise
    except ValueError:
        raise InputError("a setting or limit is NaN or infinite; give a finite number") from None
