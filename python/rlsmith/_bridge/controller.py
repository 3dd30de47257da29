"""The user's own controller, as the baseline of a batch."""

import copy
import functools
import inspect
import json
import math
import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlsmith import _codec
from rlsmith._bridge import faults, loading
from rlsmith._bridge.importing import did_you_mean
from rlsmith._policy import Policy
from rlsmith._seating import Seating
from rlsmith.errors import EnvError, Error

FORMS = "give a function from observation to action, or a class or object with `act` or `predict`"


def find(name: str, folder: Path) -> Any:
    thing, module = loading.look_up(name, folder)
    if thing is None:
        place, _, own = name.rpartition(":")
        raise EnvError(f"{place} has no baseline `{own}`{did_you_mean(own, loading.own_names(module))}; {FORMS}")
    return thing


def _parameters(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except (TypeError, ValueError):
        return set()


class _Copy:
    """The controller of one instance. A class is built for each, and an object that can be reset is copied."""

    def __init__(self, given: Any, is_alone: bool) -> None:
        if inspect.isclass(given):
            given = given()
        elif hasattr(given, "reset") and not is_alone:
            given = copy.deepcopy(given)
        self.own = given
        self.predicts = not hasattr(given, "act") and hasattr(given, "predict")
        self.call: Callable[..., Any] = given.predict if self.predicts else getattr(given, "act", given)
        if not callable(self.call):
            raise EnvError(f"the baseline is {reprlib.repr(given)}; {FORMS}")
        parameters = _parameters(self.call)
        self.mask_name = next((name for name in ("mask", "action_mask", "action_masks") if name in parameters), None)
        # A parameter that the controller has for a purpose of its own must keep its default.
        self.extras = parameters & ({"agent", "reward"} if isinstance(given, Policy) else {"agent"})
        self.is_recurrent = self.predicts and "state" in parameters
        self.state: Any = None
        if self.predicts and "deterministic" in parameters:
            self.call = functools.partial(self.call, deterministic=True)

    def begin(self, seed: int) -> None:
        self.state = None
        getattr(self.own, "reset", lambda: None)()
        if isinstance(self.own, Policy):
            # As it is seeded in a test of its own.
            self.own.seed(2**64 - 1 - seed)

    def act(self, observation: Any, mask: _codec.Flags, **known: Any) -> Any:
        extras: dict[str, Any] = {self.mask_name: mask.copy()} if self.mask_name and mask.size else {}
        extras |= {name: known[name] for name in self.extras if known[name] is not None}
        if self.is_recurrent:
            extras["state"] = self.state
        action = self.call(observation, **extras)
        if self.predicts and isinstance(action, tuple) and len(action) == 2:
            action, self.state = action
        return action


class Controller:
    def __init__(self, load: Callable[[], Any], spaces_json: str, instances: int) -> None:
        spaces = json.loads(spaces_json)
        self.observation = np.zeros(_codec.flat_len(spaces["observation"]))
        self.action = np.zeros(_codec.flat_len(spaces["action"]))
        self.mask = np.ones(_codec.mask_len(spaces["action"]) if spaces["masked"] else 0, np.bool_)
        self.read_observation = _codec.action_reader(spaces["observation"], self.observation)
        self.write_action = _codec.observation_writer(spaces["action"], self.action, "its action")
        self.seeds = [0] * instances
        self.is_first = [True] * instances
        self.seating = spaces.get("agents") and Seating(spaces["agents"], spaces["observation"], spaces["action"])
        try:
            given = load()
            self.copies = [_Copy(given, instances == 1) for _ in range(instances)]
        except Exception as error:
            raise _blame(error, "while it was being built or copied") from None

    def begin(self, instance: int, seed: int) -> None:
        self.seeds[instance], self.is_first[instance] = seed, True
        try:
            self.copies[instance].begin(seed)
        except Exception as error:
            raise _blame(error, "in reset") from None

    def _choose(self, instance: int, reward: float | None) -> Any:
        observation = self.read_observation()
        if not self.seating:
            return self.copies[instance].act(observation, self.mask, agent=None, reward=reward)
        agent = int(observation["agent"])
        own, mask = self.seating.own_observation(agent, observation), self.seating.own_mask(agent, self.mask)
        action = self.copies[instance].act(own, mask, agent=self.seating.names[agent], reward=reward)
        return self.seating.action(agent, action)

    def act(self, instance: int, reward: float) -> None:
        is_known = not self.is_first[instance] and not math.isnan(reward)
        self.is_first[instance] = False
        try:
            self.write_action(self._choose(instance, reward if is_known else None))
        except _codec.Misfit as misfit:
            raise EnvError(f"the baseline does not fit this environment: {misfit}; return a member of it") from None
        except Exception as error:
            raise _blame(error, f"in the episode with seed {self.seeds[instance]}") from None


def _blame(error: Exception, when: str) -> Error:
    faults.mark(error, when)
    return error if isinstance(error, Error) else EnvError(faults.explain(error, "the baseline"))
