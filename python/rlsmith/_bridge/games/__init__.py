"""Environments with several agents, played one turn at a time through Gymnasium's interface."""

import functools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from rlsmith import _codec
from rlsmith._bridge.batch import Context
from rlsmith._bridge.games import survey
from rlsmith._bridge.games.turns import Dictionaries, Turn, TurnBased
from rlsmith._bridge.spaces import Spaces, describe
from rlsmith._seating import Seating
from rlsmith.errors import EnvError

# The entry of info that holds the numbers of a turn, and the option of `reset` that adds the state to them.
TURN = "rlsmith_turn"
SHOWS_STATE = "rlsmith_state"
BASES = {"AECEnv", "ParallelEnv", "MultiAgentEnv"}


def is_game(env: Any) -> bool:
    has_own_spaces = callable(getattr(env, "observation_space", None)) or hasattr(env, "observation_spaces")
    return (has_own_spaces and hasattr(env, "possible_agents")) or any(
        own.__name__ in BASES for own in type(env).__mro__
    )


def _names(env: Any) -> list[Any]:
    lists = (getattr(env, name, None) for name in ("possible_agents", "agents", "_agent_ids", "observation_spaces"))
    found = next(filter(None, lists), None)
    names = sorted(found, key=str) if isinstance(found, set) else list(found or ())
    if not names or not all(isinstance(name, str | int) for name in names):
        raise EnvError(
            f"{type(env).__name__} has several agents, but does not say which; list them all in an attribute "
            "`possible_agents`, as text or whole numbers"
        )
    return names


def _space_of(env: Any, root: str, agent: Any) -> Any:
    """PettingZoo has a method. RLlib has a dictionary, or one space for all."""
    space = getattr(env, f"{root}_space", None)
    if callable(space):
        return space(agent)
    by_agent = (own for own in (getattr(env, f"{root}_spaces", None), space) if isinstance(own, Mapping))
    space = next((own[agent] for own in by_agent if agent in own.keys()), space)  # noqa: SIM118
    if space is None:
        raise EnvError(f"{type(env).__name__} has no {root} space for {agent!r}; give each one in `{root}_spaces`")
    return space


def _merged(spaces: list[Any], root: str) -> tuple[Any, list[int]]:
    """The one space or the tuple of the distinct ones, and each agent's place there."""
    forms = [json.dumps(describe(space, root)) for space in spaces]
    distinct = dict(zip(forms, spaces, strict=True))
    return tuple(distinct.values()) if len(distinct) > 1 else spaces[0], [list(distinct).index(own) for own in forms]


class Game:
    """A step is one agent's turn. Its reward is what the next agent has earned since its own last turn."""

    def __init__(self, env: Any, context: Context) -> None:
        self.env = env
        self.unwrapped = getattr(env, "unwrapped", env)
        names = _names(env)
        self._turns = TurnBased(env) if hasattr(env, "agent_iter") else Dictionaries(env)
        action_spaces = [_space_of(env, "action", name) for name in names]
        seen, observations = _merged([_space_of(env, "observation", name) for name in names], "observation")
        self.observation_space = {"agent": Discrete(len(names)), "observation": seen}
        self.action_space, actions = _merged(action_spaces, "action")
        context.game = found = context.game or survey.play(self._turns, dict(zip(names, action_spaces, strict=True)))
        self.agent_layout = {
            "names": names,
            "sides": found.sides,
            "observations": observations,
            "actions": actions,
            "state_len": found.state_len,
        }
        spaces = Spaces.of(self, capacity=context.list_capacity(env))
        self._seating = Seating(self.agent_layout, spaces.observation, spaces.action)
        self._blank = functools.cache(lambda: _codec.blank(spaces.observation))
        self._mask = np.ones(spaces.choices if found.is_masked else 0, np.bool_)
        self._write_mask = _codec.mask_writer(spaces.action, self._mask)
        self._blank_state = np.zeros(found.state_len)
        self._shows_state = False
        self._agent = 0

    def reset(self, *, seed: int, options: Any = None) -> tuple[Any, dict[str, Any]]:
        options = dict(options or ())
        self._shows_state = options.pop(SHOWS_STATE, False)
        return self._show(self._turns.reset(seed, options or None))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        turn = self._turns.step(self._seating.own_action(self._agent, action))
        observation, info = self._show(turn)
        is_over = self._turns.is_over
        return observation, turn.reward, is_over and turn.terminated, is_over and turn.truncated, info

    def _show(self, turn: Turn) -> tuple[Any, dict[str, Any]]:
        if turn.agent not in self._seating.numbers:
            raise EnvError(f"{turn.agent!r} has a turn, but is not in `possible_agents`; list every agent there")
        self._agent = agent = self._seating.numbers[turn.agent]
        state = self._turns.state() if self._shows_state else self._blank_state
        info = {**turn.info, TURN: ((turn.reward, turn.terminated, turn.truncated), state)}
        if self._mask.size:
            self._write_mask(None if turn.is_last else self._seating.mask(agent, turn.mask))
            info["action_mask"] = self._mask.copy()
        if turn.is_last and turn.observation is None:
            return {**self._blank(), "agent": agent}, info
        return self._seating.observation(agent, turn.observation), info

    def close(self) -> None:
        getattr(self.env, "close", lambda: None)()
