"""A little random play, which shows who is against whom, and whether there are masks and a global state."""

import contextlib
import copy
from typing import Any

import numpy as np

from rlsmith._bridge.batch import GameSurvey
from rlsmith._bridge.games.turns import Dictionaries, TurnBased
from rlsmith._bridge.instance import FIRST_LOOK_SEED
from rlsmith.errors import EnvError

# Each is a game, or this many rounds of a longer one.
SAMPLES, ROUNDS = 24, 25
# Agents whose earnings are correlated below this are opponents.
OPPOSED = -0.3


def _random_action(space: Any, mask: Any) -> Any:
    if mask is None:
        return space.sample()
    flat = np.int8(np.hstack(mask) if isinstance(mask, tuple) else mask)
    counts = getattr(space, "nvec", None)
    return space.sample(flat if counts is None else tuple(np.split(flat, np.cumsum(counts)[:-1])))


def sides_of(earnings: Any) -> list[int]:
    """`earnings` has a row for each sample. An agent joins the side that it has most in common with, if any will do."""
    centred = earnings - earnings.mean(axis=0)
    scaled = centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-9 * np.abs(earnings).max() + 1e-300)
    correlations = scaled.T @ scaled
    sides: list[int] = []
    for row in correlations:
        likeness = [row[: len(sides)][np.equal(sides, side)].mean() for side in range(max(sides, default=-1) + 1)]
        sides.append(int(np.argmax(likeness)) if max(likeness, default=-1) > OPPOSED else len(likeness))
    return sides


def _declared_sides(env: Any, names: list[Any]) -> list[int] | None:
    declared = getattr(env, "metadata", {}).get("sides")
    if declared is None:
        return None
    if all(isinstance(side, list | tuple) and side for side in declared):
        places = {name: place for place, side in enumerate(declared) for name in side}
        if set(places) == set(names) and sum(map(len, declared)) == len(names):
            return [places[name] for name in names]
    raise EnvError(f'metadata["sides"] is {declared!r}; give a list of lists in which each of {names} stands once')


def play(turns: TurnBased | Dictionaries, action_spaces: dict[Any, Any]) -> GameSurvey:
    names = list(action_spaces)
    spaces = {name: copy.deepcopy(space) for name, space in action_spaces.items()}
    for number, space in enumerate(spaces.values()):
        space.seed(number)
    earnings = np.zeros((SAMPLES, len(names)))
    is_masked, state_len, is_over = False, 0, True
    for sample, row in enumerate(earnings):
        # The check that follows says what is wrong with a game that fails.
        with contextlib.suppress(Exception):
            if is_over:
                turn = turns.reset(FIRST_LOOK_SEED + sample, None)
            is_over = True
            for _ in range(ROUNDS * len(names)):
                is_masked |= turn.mask is not None
                turn = turns.step(None if turn.is_last else _random_action(spaces[turn.agent], turn.mask))
                row[names.index(turn.agent)] += turn.reward
                if turns.is_over:
                    break
            is_over = turns.is_over
    with contextlib.suppress(Exception):
        turns.reset(FIRST_LOOK_SEED, None)
        state_len = len(turns.state())
    # Turn-based games that random play never finishes, such as chess, are mostly each against all.
    is_silent = not earnings.any() and isinstance(turns, TurnBased)
    is_sequential = is_silent and not getattr(turns.env, "metadata", {}).get("is_parallelizable")
    sides = list(range(len(names))) if is_sequential else sides_of(np.nan_to_num(earnings, posinf=0, neginf=0))
    return GameSurvey(_declared_sides(turns.env, names) or sides, is_masked, state_len)
