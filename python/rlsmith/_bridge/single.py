"""Ordinary environments, in Gymnasium's interface or the old gym's, stepped one after another as a batch."""

import inspect
import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlsmith import _codec
from rlsmith._bridge.batch import METRIC, REWARD, TERMINATED, TRUNCATED, Batch, Context, one_number
from rlsmith._bridge.spaces import Spaces
from rlsmith.errors import EnvError

# The first of the training seeds, for the reset that shows whether there is a mask.
FIRST_LOOK_SEED = 1_000_000_000


def _through_wrappers(env: Any, name: str) -> Any:
    """The layer of wrappers that has the attribute, or None."""
    for _ in range(100):
        if env is None or hasattr(env, name):
            return env
        env = getattr(env, "env", None)
    return None


def _takes_seed(env: Any) -> bool:
    """A wrapper passes on whatever it is given, so the innermost environment has its say too."""
    for layer in (env, getattr(env, "unwrapped", env)):
        try:
            parameters = inspect.signature(layer.reset).parameters.values()
        except (TypeError, ValueError):
            continue
        if not any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters):
            return False
    return True


class Instance:
    """One environment, with its habits worked out."""

    def __init__(self, env: Any, context: Context) -> None:
        self.env, self.context = env, context
        self.spaces = Spaces.of(env)
        self.takes_seed = _takes_seed(env)
        self.mask_owner = _through_wrappers(env, "action_masks") if self.spaces.choices else None
        self.masked: bool | None = True if self.mask_owner is not None else None if self.spaces.choices else False

    def reset(self, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if options:
            start = self.env.reset(seed=seed, options=options)
        elif self.takes_seed:
            start = self.env.reset(seed=seed)
        else:
            if callable(getattr(self.env, "seed", None)):
                self.env.seed(seed)
            start = self.env.reset()
        if self._has_info(start):
            return start[0], start[1]
        return start, None

    def _has_info(self, start: Any) -> bool:
        if not (isinstance(start, tuple | list) and len(start) == 2 and isinstance(start[1], Mapping | None)):
            return False
        # A bare observation of Tuple(anything, Dict) looks the same from outside.
        items = self.spaces.observation.get("items", ())
        if len(items) != 2 or items[1]["kind"] != "dict":
            return True
        return set(start[1] or ()) != {key for key, _ in items[1]["entries"]}

    def mask(self, info: Any) -> Any:
        if self.mask_owner is None:
            return info.get("action_mask") if info else None
        mask = self.mask_owner.action_masks
        return mask() if callable(mask) else mask

    def step_limit(self) -> int | None:
        owner = _through_wrappers(self.env, "_max_episode_steps")
        limit = getattr(owner, "_max_episode_steps", None)
        return int(limit) if isinstance(limit, int | np.integer) and limit > 0 else None


class SingleBatch(Batch):
    def __init__(self, instances: list[Instance], context: Context, variation: str) -> None:
        first = instances[0]
        if any(instance.spaces != first.spaces for instance in instances):
            raise EnvError("instances of the environment have different spaces; give them all the same")
        if first.masked is None:
            try:
                first.masked = first.mask(first.reset(FIRST_LOOK_SEED)[1]) is not None
            except BaseException as error:
                raise self.fault(error, f"in reset with seed {FIRST_LOOK_SEED}") from error.__cause__
        super().__init__(first.spaces, len(instances), first.masked, context)
        self.instances, self.context, self.masked = instances, context, first.masked
        self.may_hide_mask = bool(first.spaces.choices) and not first.masked
        self.write_observation = [_codec.observation_writer(first.spaces.observation, row) for row in self.observations]
        self.write_mask = [_codec.mask_writer(first.spaces.action, row) for row in self.masks if self.masked]
        readers = [_codec.action_reader(first.spaces.action, row) for row in self.actions]
        # A memoryview takes a float several times faster than an array does.
        outcomes: list[Any] = [memoryview(row) for row in self.outcomes]
        self.info_rows = [memoryview(row) for row in self.infos]
        steps = [instance.env.step for instance in instances]
        self.lanes = list(zip(range(self.size), steps, readers, self.write_observation, outcomes, strict=True))
        self.seeds, self.started_at, self.turn = [0] * self.size, [0] * self.size, 0
        # Each instance's variation: the arguments that it was built with, as JSON, and the options for its resets.
        self.args = [variation] * self.size
        self.options: list[dict[str, Any]] = [{}] * self.size
        # The source sets this, to swap an instance for one with other arguments. None if it would have to build.
        self.exchange: Callable[[int, str, bool], Instance | None] = lambda *_: None
        count = getattr(_through_wrappers(first.env, "distinct_episodes"), "distinct_episodes", None)
        self.distinct_episodes = int(count) if isinstance(count, int | np.integer) and count > 0 else None

    def vary(self, index: int, args: str, options: str, may_build: bool) -> bool:
        self.options[index] = json.loads(options)
        if args != self.args[index]:
            spaces = self.instances[index].spaces
            instance = self.exchange(index, args, may_build)
            if instance is None:
                return False
            self.instances[index], self.args[index] = instance, args
            if instance.spaces != spaces:
                raise EnvError(f"the variation with {args} has other spaces than the rest; give them all the same")
            self.lanes[index] = (index, instance.env.step, *self.lanes[index][2:])
        return True

    def reset_all(self, seeds: list[int]) -> None:
        for index, seed in enumerate(seeds):
            self.reset(index, seed)
            self.context.beat()

    def reset(self, index: int, seed: int) -> bool:
        self.seeds[index], self.started_at[index] = seed, self.turn
        try:
            observation, info = self.instances[index].reset(seed, self.options[index])
            self.write_observation[index](observation)
            self.context.write_wanted(info, self.info_rows[index])
            if self.masked:
                self.write_mask[index](self.instances[index].mask(info))
        except BaseException as error:
            raise self.fault(error, f"in reset with seed {seed}") from error.__cause__
        return True

    def step(self) -> None:
        self.turn += 1
        beat, index = self.context.beat, 0
        try:
            for index, step, read_action, write_observation, outcome in self.lanes:
                result = step(read_action())
                if type(result) is not tuple or len(result) != 5:
                    result = self._five_values(result)
                observation, reward, terminated, truncated, info = result
                write_observation(observation)
                outcome[REWARD] = reward if isinstance(reward, float) else one_number(reward, "the reward")
                outcome[TERMINATED] = 1.0 if terminated else 0.0
                outcome[TRUNCATED] = 1.0 if truncated else 0.0
                if self.masked:
                    self.write_mask[index](self.instances[index].mask(info))
                elif self.may_hide_mask and info and "action_mask" in info:
                    raise EnvError("a step's info has an `action_mask`, but the reset's has none; give one there too")
                if self.context.metric:
                    outcome[METRIC] = self.context.look_up(info, self.context.metric)
                if self.context.wanted:
                    self.context.write_wanted(info, self.info_rows[index])
                beat()
        except BaseException as error:
            when = f"at step {self.turn - self.started_at[index]} of the episode with seed {self.seeds[index]}"
            raise self.fault(error, when) from error.__cause__

    def _five_values(self, result: Any) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise EnvError(
                f"step returned {reprlib.repr(result)}; return (observation, reward, terminated, truncated, info)"
            )
        if len(result) == 5:
            return tuple(result)
        observation, reward, done, info = result
        self.context.notes.add(
            "step returns the old gym's four values, so a time limit looks like a real end unless info has "
            '"TimeLimit.truncated"; return terminated and truncated apart'
        )
        truncated = bool(done) and isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
        return observation, reward, done and not truncated, truncated, info
