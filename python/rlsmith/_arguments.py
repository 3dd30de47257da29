"""Python arguments in the form that the native code takes."""

import datetime
import json
import operator
import os
from collections.abc import Mapping
from typing import Any

from rlsmith import _native
from rlsmith.errors import InputError

Duration = str | float | datetime.timedelta
Count = str | int | float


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
