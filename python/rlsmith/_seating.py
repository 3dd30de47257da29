"""Between one agent's own observations and actions, and those of the whole game, which a policy works with.

The game's observation is the agent's number and what that one sees. Where agents have unlike spaces, the game's is a
tuple of them, of which each agent uses one part.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlsmith import _codec


def _blanks(space: _codec.Space, places: list[int]) -> list[Any]:
    """Empty if all agents have the same space."""
    return [_codec.blank(item) for item in space["items"]] if max(places) else []


def _among(own: Any, place: int, others: list[Any]) -> Any:
    return (*others[:place], own, *others[place + 1 :]) if others else own


def mask_in(observation: Any) -> Any:
    return observation.get("action_mask") if isinstance(observation, Mapping) else None


class Seating:
    def __init__(self, agents: Mapping[str, Any], observation: _codec.Space, action: _codec.Space) -> None:
        self.names: list[Any] = agents["names"]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self._observations, self._actions = agents["observations"], agents["actions"]
        self._blank_observations = _blanks(observation["entries"][1][1], self._observations)
        self._blank_actions = _blanks(action, self._actions)
        self._mask_ends = np.cumsum([_codec.mask_len(item) for item in action.get("items", ())], dtype=int)

    def observation(self, agent: int, own: Any) -> dict[str, Any]:
        return {"agent": agent, "observation": _among(own, self._observations[agent], self._blank_observations)}

    def own_observation(self, agent: int, observation: Mapping[str, Any]) -> Any:
        seen = observation["observation"]
        return seen[self._observations[agent]] if self._blank_observations else seen

    def action(self, agent: int, own: Any) -> Any:
        return _among(own, self._actions[agent], self._blank_actions)

    def own_action(self, agent: int, action: Any) -> Any:
        return action[self._actions[agent]] if self._blank_actions else action

    def mask(self, agent: int, own: Any) -> Any:
        """In the form that `_codec.mask_writer` takes."""
        return {self._actions[agent]: own} if self._blank_actions else own

    def own_mask(self, agent: int, flat: _codec.Flags) -> _codec.Flags:
        return np.split(flat, self._mask_ends)[self._actions[agent]] if self._blank_actions else flat
