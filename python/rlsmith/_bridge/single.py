"""Ordinary environments, stepped as a batch: one after another, or side by side where each has a process."""

import contextlib
import json
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlsmith import _codec
from rlsmith._bridge import faults, goals
from rlsmith._bridge.batch import (
    METRIC,
    REWARD,
    TERMINATED,
    TRUNCATED,
    TURN_HEAD,
    Batch,
    Context,
    Plain,
    one_number,
    positive_count,
    through_wrappers,
)
from rlsmith._bridge.games import SHOWS_STATE, TURN
from rlsmith._bridge.instance import FIRST_LOOK_SEED, Instance
from rlsmith._bridge.isolation import Isolated
from rlsmith._bridge.tallies import Tallies
from rlsmith.errors import EnvError

FIRST_LOOKS = 3
# The option under which a calibration gives the numbers of the observation to start from.
FLAT_OBSERVATION = "rlsmith_observation"
# While info is tallied, the action space is looked at after each of this many steps.
WATCHED_STEPS = 20


class SingleBatch(Batch):
    def __init__(self, instances: list[Instance], context: Context, variation: str) -> None:
        first = instances[0]
        if any(instance.spaces != first.spaces for instance in instances):
            raise EnvError("instances of the environment have different spaces; give them all the same")
        self.has_own_mask = self._gives_mask(first)
        reads_observed = context.reads_observed_mask and not self.has_own_mask
        self.observed_mask = first.spaces.observed_mask() if reads_observed else None
        self.masked = self.has_own_mask or self.observed_mask is not None
        super().__init__(first.spaces, len(instances), self.masked, context)
        self.instances, self.context = instances, context
        self.is_game = first.spaces.agents is not None
        self.may_hide_mask = bool(first.spaces.choices) and not self.masked
        self.write_observation = [_codec.observation_writer(first.spaces.observation, row) for row in self.observations]
        self.write_mask = [_codec.mask_writer(first.spaces.action, row) for row in self.masks if self.masked]
        self.readers = [_codec.action_reader(first.spaces.action, row) for row in self.actions]
        # A memoryview takes a float several times faster than an array does.
        self.outcome_rows: list[Any] = [memoryview(row) for row in self.outcomes]
        self.info_rows = [memoryview(row) for row in self.infos]
        self.steps = [instance.env.step for instance in instances]
        self.is_apart = isinstance(first.env, Isolated)
        self.seeds, self.started_at, self.turn = [0] * self.size, [0] * self.size, 0
        # Each instance's variation: the arguments that it was built with, as JSON, and the options for its resets.
        self.args = [variation] * self.size
        self.options: list[dict[str, Any]] = [{}] * self.size
        # The source sets this, to swap an instance for one with other arguments. None if it would have to build.
        self.exchange: Callable[[int, str, bool], Instance | None] = lambda *_: None
        self.distinct_episodes = positive_count(first.env, "distinct_episodes")

    def _gives_mask(self, instance: Instance) -> bool:
        seed = FIRST_LOOK_SEED
        while instance.masked is None:
            try:
                instance.masked = instance.mask(instance.reset(seed)[1]) is not None
            except BaseException as error:
                if seed + 1 == FIRST_LOOK_SEED + FIRST_LOOKS or not isinstance(error, Exception):
                    raise self.fault(error, f"in reset with seed {seed}") from error.__cause__
            seed += 1
        return instance.masked

    def vary(self, index: int, args: str, options: str, may_build: bool) -> bool:
        self.options[index] = json.loads(options)
        if flat := self.options[index].pop(FLAT_OBSERVATION, None):
            space = self.instances[index].spaces.observation
            self.options[index]["observation"] = _codec.action_reader(space, np.array(flat, np.float64))()
        if args != self.args[index]:
            spaces = self.instances[index].spaces
            instance = self.exchange(index, args, may_build)
            if instance is None:
                return False
            self.instances[index], self.args[index] = instance, args
            if instance.spaces != spaces:
                raise EnvError(f"the variation with {args} has other spaces than the rest; give them all the same")
        return True

    def reset_all(self, seeds: list[int]) -> None:
        for index, seed in enumerate(seeds):
            self.reset(index, seed)
            self.context.beat()

    def reset(self, index: int, seed: int) -> bool:
        self.seeds[index], self.started_at[index] = seed, self.turn
        instance = self.instances[index]
        options = {**self.options[index], SHOWS_STATE: True} if self.shows_state else self.options[index]
        try:
            observation, info = instance.reset(seed, options)
            # A variation or a refused reset may have brought another environment.
            self.steps[index] = instance.env.step
            self.write_observation[index](observation)
            self.context.write_wanted(info, self.info_rows[index])
            if self.masked:
                self._take_mask(index, info)
            if self.is_game:
                self._take_turn(index, info)
            if self.tallies:
                self.tallies[index] = Tallies()
        except BaseException as error:
            self.contain(error, f"in reset with seed {seed}", [index])
        return True

    def _take_mask(self, index: int, info: Any) -> None:
        if self.observed_mask:
            self.masks[index] = self.observations[index, self.observed_mask]
        else:
            self.write_mask[index](self.instances[index].mask(info))

    def _take_turn(self, index: int, info: Any) -> None:
        self.turns[index, :TURN_HEAD], state = info[TURN]
        if self.shows_state:
            self.turns[index, TURN_HEAD:] = state

    def goal_rewards(self, achieved: _codec.Floats, desired: _codec.Floats) -> list[float] | None:
        first = self.instances[0]
        owner = through_wrappers(first.env, "compute_reward")
        if owner is None:
            return None
        try:
            found = goals.rewards(owner.compute_reward, first.spaces.observation, achieved, desired)
            if np.isfinite(found).all():
                return list(found.tolist())
            problem = "it gave a reward that is not finite"
        except Exception as error:
            problem = faults.explain(error).splitlines()[-1]
        self.context.notes.add(
            f"`compute_reward` failed with an empty info ({problem}), so hindsight replay is not tried; have it work "
            "from the two goals alone"
        )
        return None

    def plain(self) -> Plain | None:
        spaces = self.instances[0].spaces
        needs_more = self.masked or self.is_game or self.is_apart or self.context.metric or self.context.wanted
        has_rows = spaces.action["kind"] == "discrete" or (spaces.action["kind"] == "box" and spaces.action["shape"])
        if needs_more or not has_rows or spaces.observation["kind"] != "box":
            return None
        read = _codec.action_reader(spaces.action, self.actions)

        def read_actions() -> Any:
            self.turn += 1
            return read()

        return Plain(self.steps, read_actions, tuple(spaces.observation["shape"]), self.may_hide_mask)

    def step(self) -> None:
        self.turn += 1
        if self.is_apart:
            for instance, read_action in zip(self.instances, self.readers, strict=True):
                instance.env.begin_step(read_action())
        beat, take = self.context.beat, self.take
        for index, step in enumerate(self.steps):
            try:
                result = step(self.readers[index]())
            except BaseException as error:
                self.lose(index, error)
            else:
                take(index, result)
            beat()

    def take(self, index: int, result: Any) -> None:
        outcome = self.outcome_rows[index]
        try:
            if type(result) is not tuple or len(result) != 5:
                result = self._five_values(result)
            observation, reward, terminated, truncated, info = result
            outcome[REWARD] = reward if isinstance(reward, float) else one_number(reward, "the reward")
            outcome[TERMINATED] = 1.0 if terminated else 0.0
            outcome[TRUNCATED] = 1.0 if truncated else 0.0
            if terminated or truncated:
                self._take_last(index, observation, info)
            else:
                self.write_observation[index](observation)
                if self.masked:
                    self._take_mask(index, info)
            if self.is_game:
                self._take_turn(index, info)
            if self.may_hide_mask and info and "action_mask" in info:
                raise EnvError("a step's info has an `action_mask`, but the reset's has none; give one there too")
            if self.context.metric:
                outcome[METRIC] = self.context.look_up(info, self.context.metric)
            if self.context.wanted:
                self.context.write_wanted(info, self.info_rows[index])
            if self.tallies:
                self.tallies[index].add(info)
                if self.turn <= WATCHED_STEPS:
                    self.instances[index].refuse_changed_actions()
        except BaseException as error:
            self.lose(index, error)

    def lose(self, index: int, error: BaseException) -> None:
        when = f"at step {self.turn - self.started_at[index]} of the episode with seed {self.seeds[index]}"
        self.contain(error, when, [index])
        self.instances[index].refuse_changed_actions()

    def _take_last(self, index: int, observation: Any, info: Any) -> None:
        """Where nothing is left to observe, the observation before stands in."""
        self.instances[index].is_mid_episode = False
        with contextlib.suppress(_codec.Misfit):
            self.write_observation[index](observation)
            if self.masked:
                self._take_mask(index, info)

    def _five_values(self, result: Any) -> tuple[Any, ...]:
        if not isinstance(result, tuple | list) or len(result) not in (4, 5, 6):
            raise EnvError(
                f"step returned {reprlib.repr(result)}; return (observation, reward, terminated, truncated, info)"
            )
        if len(result) == 5:
            return tuple(result)
        if len(result) == 6:
            # Safety-Gymnasium's form.
            observation, reward, cost, terminated, truncated, info = result
            return observation, reward, terminated, truncated, {**(info or {}), "cost": cost}
        observation, reward, done, info = result
        self.context.notes.add(
            "step returns the old gym's four values, so a time limit looks like a real end unless info has "
            '"TimeLimit.truncated"; return terminated and truncated apart'
        )
        truncated = bool(done) and isinstance(info, Mapping) and bool(info.get("TimeLimit.truncated"))
        return observation, reward, done and not truncated, truncated, info
