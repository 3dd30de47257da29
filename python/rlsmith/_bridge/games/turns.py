"""PettingZoo's two interfaces and RLlib's, each as one series of turns."""

import reprlib
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rlsmith import _codec
from rlsmith._bridge.batch import one_number
from rlsmith._seating import mask_in
from rlsmith.errors import EnvError

# RLlib's key for the whole episode.
ALL = "__all__"
MOST_EMPTY_STEPS = 10_000


class Turn(NamedTuple):
    agent: Any
    observation: Any
    # Since the agent's last turn.
    reward: float
    terminated: bool
    truncated: bool
    info: Mapping[str, Any]

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated

    @property
    def mask(self) -> Any:
        own = mask_in(self.observation)
        return self.info.get("action_mask") if own is None else own


def _state(env: Any) -> _codec.Floats:
    return np.asarray(env.state(), np.float64).ravel()


class TurnBased:
    def __init__(self, env: Any) -> None:
        self.env = env
        # Whether the latest turn is the episode's last.
        self.is_over = False

    def reset(self, seed: int, options: Any) -> Turn:
        self.env.reset(seed=seed, options=options)
        return self._next()

    def step(self, action: Any) -> Turn:
        self.env.step(None if self._is_last else action)
        return self._next()

    def _next(self) -> Turn:
        observation, reward, terminated, truncated, info = self.env.last()
        self._is_last = bool(terminated or truncated)
        self.is_over = self._is_last and len(self.env.agents) <= 1
        reward = one_number(reward, "the reward")
        return Turn(self.env.agent_selection, observation, reward, bool(terminated), bool(truncated), info or {})

    def state(self) -> _codec.Floats:
        return _state(self.env)


class Dictionaries:
    """Every agent that is given an observation has a turn, and the environment steps when all have had theirs."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.is_over = False

    def reset(self, seed: int, options: Any) -> Turn:
        start = self.env.reset(seed=seed, options=options)
        observations, infos = start if isinstance(start, tuple) else (start, {})
        self._owed: dict[Any, float] = defaultdict(float)
        # The latest observation of each agent that is in the game.
        self._playing: dict[Any, Any] = {}
        self._waiting: deque[Turn] = deque()
        self._take((observations, {}, {}, {}, infos or {}))
        return self._next()

    def step(self, action: Any) -> Turn:
        if not self._turn.is_last:
            self._actions[self._turn.agent] = action
        return self._next()

    def _next(self) -> Turn:
        for _ in range(MOST_EMPTY_STEPS):
            if self._waiting:
                self._turn = self._waiting.popleft()
                self.is_over = not self._waiting and not self._playing
                return self._turn
            self._take(self.env.step(self._actions))
        raise EnvError(f"no agent had an observation in {MOST_EMPTY_STEPS} steps; end the episode, or give one a turn")

    def _take(self, result: Any) -> None:
        if not (isinstance(result, tuple) and len(result) == 5 and all(isinstance(own, Mapping) for own in result)):
            raise EnvError(
                f"with several agents, step returned {reprlib.repr(result)}; return five dictionaries by agent: "
                "observations, rewards, terminations, truncations and infos"
            )
        observations, rewards, terminations, truncations, infos = result
        self._actions: dict[Any, Any] = {}
        self._state: _codec.Floats | None = None
        for agent, reward in rewards.items():
            self._owed[agent] += one_number(reward, "a reward")
        present = None if ALL in terminations or not terminations else getattr(self.env, "agents", None)
        for agent in dict.fromkeys([*self._playing, *observations]):
            truncated = bool(truncations.get(agent) or truncations.get(ALL))
            terminated = bool(terminations.get(agent) or terminations.get(ALL))
            terminated |= not truncated and present is not None and agent not in present
            is_last = terminated or truncated
            # Some environments go on reporting an agent that has left.
            if agent in self._playing if is_last else agent in observations:
                observation = self._playing[agent] = observations.get(agent, self._playing.get(agent))
                reward = self._owed.pop(agent, 0.0)
                self._waiting.append(Turn(agent, observation, reward, terminated, truncated, infos.get(agent) or {}))
            if is_last:
                self._playing.pop(agent, None)

    def state(self) -> _codec.Floats:
        if self._state is None:
            self._state = _state(self.env)
        return self._state
