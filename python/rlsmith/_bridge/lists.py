"""Finds out whether the action is the place of an item in one of the observation's lists."""

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from rlsmith import _codec
from rlsmith._bridge.batch import Indexing

if TYPE_CHECKING:
    from rlsmith._bridge.instance import Instance

STEPS = 30


def find_indexing(instance: "Instance", seed: int) -> Indexing | None:
    """It is if the action space keeps to that list's length, or if an action beyond the list's end is an error."""
    spaces = instance.spaces
    lists = {keys: leaf for keys, leaf in _codec.leaves(spaces.observation) if leaf["kind"] == "sequence"}
    if not lists or spaces.action["kind"] != "discrete" or spaces.action["start"] or spaces.observed_mask():
        return None
    row = np.zeros(_codec.flat_len(spaces.observation))
    write = _codec.observation_writer(spaces.observation, row)

    def lengths(observation: Any) -> dict[tuple[Any, ...], int]:
        write(observation)
        found, start = {}, 0
        for keys, leaf in _codec.leaves(spaces.observation):
            end = start + _codec.flat_len(leaf)
            if keys in lists:
                found[keys] = int(row[start:end].reshape(_codec.shape_of(leaf))[:, 0].sum())
            start = end
        return found

    seen: list[tuple[int, dict[tuple[Any, ...], int]]] = []
    has_failed = False
    # The check that follows says what is wrong with an environment that fails in other ways.
    with contextlib.suppress(Exception):
        observation, info = instance.reset(seed)
        while len(seen) < STEPS and instance.mask(info) is None:
            seen.append((int(instance.env.action_space.n), lengths(observation)))
            try:
                observation, _, *ends, info = instance.env.step(np.int64(seen[-1][0] - 1))
            except (IndexError, ValueError, AssertionError):
                has_failed = True
                break
            if any(ends):
                observation, info = instance.reset(seed + len(seen))
    for keys in lists:
        if len({choices for choices, _ in seen}) > 1 and all(choices == own[keys] for choices, own in seen):
            return Indexing(keys, True)
        if has_failed and [own[keys] < choices for choices, own in seen] == [False] * (len(seen) - 1) + [True]:
            return Indexing(keys, False)
    return None
