"""Gymnasium's spaces, and the old gym's, in the JSON form that the native code and policy files use."""

import copy
import inspect
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlsmith import _codec, _native
from rlsmith.errors import EnvError

MAX_DEPTH = 32
MAX_VALUES = 250_000
# The places in a list, unless the environment sets `max_items`.
LIST_CAPACITY = 64
KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Tuple", "Dict", "Sequence")


def _bounds(bounds: Any, shape: list[int]) -> list[float | None]:
    values = np.broadcast_to(np.asarray(bounds, np.float64), shape).ravel().tolist()
    return [value if math.isfinite(value) else None for value in values]


def _key(key: Any, root: str) -> str | int:
    if not isinstance(key, str | int):
        raise EnvError(f"the {root} space has the key {key!r}; use text or whole numbers as keys")
    return key


def describe(space: Any, root: str, capacity: int = LIST_CAPACITY, depth: int = 0) -> _codec.Space:
    """With a `capacity` of 0, lists are left out."""
    if depth > MAX_DEPTH:
        raise EnvError(f"the {root} space is nested more than {MAX_DEPTH} deep; flatten it")
    # By name, so that the old gym's classes and subclasses of either count too.
    kind = next((base.__name__ for base in type(space).__mro__ if base.__name__ in KINDS), None)
    if kind == "Tuple" or isinstance(space, list | tuple):
        return {
            "kind": "tuple",
            "items": [describe(item, root, capacity, depth + 1) for item in getattr(space, "spaces", space)],
        }
    if kind == "Dict" or isinstance(space, dict):
        items = getattr(space, "spaces", space).items()
        return {
            "kind": "dict",
            "entries": [[_key(key, root), describe(item, root, capacity, depth + 1)] for key, item in items],
        }
    if kind == "Sequence":
        item = describe(space.feature_space, root, 0, depth + 1)
        if not capacity or not _codec.flat_len(item):
            return {"kind": "unsupported", "name": "Sequence" if not capacity else f"Sequence of {item.get('name')}"}
        stacked = bool(getattr(space, "stack", False))
        return {"kind": "sequence", "item": item, "capacity": capacity, "stacked": stacked, "indexed": False}
    if kind is None:
        return {"kind": "unsupported", "name": type(space).__name__}
    shape, dtype = [int(side) for side in space.shape], np.dtype(space.dtype).name
    if math.prod(shape) > MAX_VALUES:
        raise EnvError(f"the {root} space holds {math.prod(shape)} numbers and the limit is {MAX_VALUES}; give fewer")
    if kind == "Box":
        low, high = _bounds(space.low, shape), _bounds(space.high, shape)
        return {"kind": "box", "shape": shape, "low": low, "high": high, "dtype": dtype}
    if kind == "Discrete":
        return {"kind": "discrete", "n": int(space.n), "start": int(getattr(space, "start", 0)), "dtype": dtype}
    if kind == "MultiDiscrete":
        counts, starts = np.ravel(space.nvec).tolist(), np.broadcast_to(getattr(space, "start", 0), shape)
        return {
            "kind": "multi_discrete",
            "shape": shape,
            "counts": counts,
            "starts": starts.ravel().tolist(),
            "dtype": dtype,
        }
    return {"kind": "multi_binary", "shape": shape}


@dataclass(frozen=True)
class Spaces:
    observation: _codec.Space
    action: _codec.Space
    # The length of a mask, whether or not the environment gives one.
    choices: int
    # Where there are several.
    agents: dict[str, Any] | None = None

    @staticmethod
    def of(env: Any, prefix: str = "", capacity: int = LIST_CAPACITY) -> "Spaces":
        described = []
        for root in ("observation", "action"):
            space = getattr(env, f"{prefix}{root}_space", None)
            if space is None or inspect.ismethod(space):
                raise EnvError(f"{type(env).__name__} has no `{prefix}{root}_space`; set it to a Gymnasium space")
            described.append(describe(space, root, capacity))
            choices = _native.check_space(json.dumps(described[-1]), root)
        return Spaces(described[0], described[1], choices, getattr(env, "agent_layout", None))

    def indexed(self, keys: tuple[Any, ...], resizes: bool) -> "Spaces":
        """With the action as the place of an item in this list. If it `resizes`, it has a choice for every place."""
        observation = copy.deepcopy(self.observation)
        leaf: Any = dict(_codec.leaves(observation))[keys]
        choices = leaf["capacity"] if resizes else self.choices
        leaf |= {"indexed": True, "capacity": max(leaf["capacity"], choices)}
        return Spaces(observation, {**self.action, "n": choices}, choices)

    def observed_mask(self) -> slice | None:
        """Where the flat observation holds the mask, as RLlib and PettingZoo have it."""
        place = _native.observed_mask(self.to_json(True))
        return slice(*place) if place else None

    def to_json(self, masked: bool) -> str:
        spaces = {"observation": self.observation, "action": self.action, "masked": masked, "agents": self.agents}
        return json.dumps(spaces)
