"""What an environment would pay for other goals, by its `compute_reward`."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsmith import _codec


def rewards(compute: Callable[..., Any], space: _codec.Space, achieved: _codec.Floats, desired: _codec.Floats) -> Any:
    """Gymnasium's form takes whole batches. One that does not is called for each goal."""
    goal = dict(_codec.parts(space) or ())["achieved_goal"]
    pairs = [own.reshape(-1, _codec.flat_len(goal)) for own in (achieved, desired)]
    count = len(pairs[0])

    def one(row: int) -> float:
        return float(np.asarray(compute(*(_codec.action_reader(goal, own[row])() for own in pairs), {})).item())

    with contextlib.suppress(Exception):
        batches = (_codec.action_reader(goal, own)() for own in pairs)
        found = np.asarray(compute(*batches, np.array([{}] * count)), np.float64).reshape(count)
        # A function for one goal may take a batch and give nonsense.
        if np.isclose(found[0], one(0)) and np.isclose(found[-1], one(count - 1)):
            return found
    return np.array([one(row) for row in range(count)])
