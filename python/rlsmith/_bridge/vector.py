"""A Gymnasium VectorEnv as a batch, in any of its autoreset modes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rlsmith import _codec
from rlsmith._bridge.batch import METRIC, REWARD, TERMINATED, TRUNCATED, Batch, Context, positive_count
from rlsmith._bridge.instance import FIRST_LOOK_SEED, close
from rlsmith._bridge.spaces import Spaces
from rlsmith._bridge.tallies import Tallies


def is_vector(env: Any) -> bool:
    return hasattr(env, "num_envs") and hasattr(env, "single_action_space")


def _entry(info: Any, index: int) -> Any:
    """One instance's part of a vector environment's info, where `_key` says which instances have `key`."""
    if not isinstance(info, Mapping):
        return info[index] if isinstance(info, list | tuple) or np.ndim(info) else info
    own = (key for key in info if not str(key).startswith("_") and (f"_{key}" not in info or info[f"_{key}"][index]))
    return {key: _entry(info[key], index) for key in own}


class VectorInstance:
    def __init__(self, env: Any, context: Context, build: Callable[[], Any]) -> None:
        self.build = build
        self.spaces = Spaces.of(env, "single_", context.list_capacity(env))
        self._take(env)
        # Whether it gives a mask beside its observations. None until a reset has shown that.
        self.masked: bool | None = None if self.spaces.choices else False

    def _take(self, env: Any) -> None:
        self.env = env
        self.base = base = getattr(env, "unwrapped", env)
        declared = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
        # Gymnasium's own classes may share one metadata dictionary, so their attribute is the safer word.
        self.mode = AutoresetMode(getattr(base, "autoreset_mode", declared))
        self.is_made_of_instances = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self.get_masks = getattr(env, "action_masks", None) or getattr(base, "action_masks", None)
        if self.get_masks is None and self._each_has("action_masks"):
            self.get_masks = lambda: base.call("action_masks")
        self.distinct_episodes = positive_count(env, "distinct_episodes")
        if self.distinct_episodes is None and self._each_has("distinct_episodes"):
            self.distinct_episodes = base.call("distinct_episodes")[0] or None

    def _each_has(self, name: str) -> bool:
        return self.is_made_of_instances and all(self.base.call("has_wrapper_attr", name))

    def reset(self, seed: int) -> tuple[Any, Any]:
        """One that cannot be reset, as after an error in one of its processes, is built anew."""
        try:
            return tuple(self.env.reset(seed=seed))
        except Exception:
            close(self.env)
            self._take(self.build())
            return tuple(self.env.reset(seed=seed))

    def step_limit(self) -> int | None:
        return None


class VectorBatch(Batch):
    def __init__(self, instance: VectorInstance, context: Context) -> None:
        self.instance, self.context = instance, context
        if instance.masked is None:
            has_method = instance.get_masks is not None
            instance.masked = has_method or "action_mask" in (_entry(instance.reset(FIRST_LOOK_SEED)[1], 0) or ())
        spaces = instance.spaces
        self.observed_mask = spaces.observed_mask() if context.reads_observed_mask and not instance.masked else None
        super().__init__(spaces, int(instance.env.num_envs), instance.masked or bool(self.observed_mask), context)
        self.distinct_episodes = instance.distinct_episodes
        # What the environment last returned. For an episode that has just ended, that may be the next one's start.
        self.latest, self.latest_masks = np.zeros_like(self.observations), np.ones_like(self.masks)
        self.write_latest = _codec.observation_writer(spaces.observation, self.latest)
        self.final = np.zeros(self.observations.shape[1])
        self.write_final = _codec.observation_writer(spaces.observation, self.final)
        self.mask = np.ones(self.masks.shape[1], np.bool_)
        self.write_mask = _codec.mask_writer(spaces.action, self.mask) if instance.masked else None
        self.read_actions = _codec.action_reader(spaces.action, self.actions)
        self.ended = np.zeros(self.size, np.bool_)
        # Instances whose next step only brings their first observation.
        self.waiting = np.zeros(self.size, np.bool_)
        # Instances that have had no step since the whole environment was reset, and whether that is due.
        self.fresh = np.zeros(self.size, np.bool_)
        self.must_reset_all = False

    def reset_all(self, seeds: list[int]) -> None:
        self.must_reset_all = True
        for index in range(self.size):
            # The seeds are consecutive, which is how Gymnasium spreads a single one.
            self.reset(index, seeds[0])

    def reset(self, index: int, seed: int) -> bool:
        mode = self.instance.mode
        if self.tallies:
            self.tallies[index] = Tallies()
        try:
            if self.must_reset_all:
                self._take(*self.instance.reset(seed))
                self.must_reset_all, self.fresh[:], self.ended[:], self.waiting[:] = False, True, False, False
            if self.fresh[index]:
                self.fresh[index] = False
            elif self.ended[index] and mode is AutoresetMode.NEXT_STEP:
                self.waiting[index] = True
            # If the cap cut the episode and the environment cannot reset one instance, the next goes on from here.
            elif mode is AutoresetMode.DISABLED or (not self.ended[index] and self.instance.is_made_of_instances):
                self._reset_one(index)
        except BaseException as error:
            if self.must_reset_all:
                raise self.fault(error, f"in reset with seed {seed}") from error.__cause__
            self.contain(error, f"in the reset of instance {index}", [index])
            return True
        self.observations[index], self.masks[index] = self.latest[index], self.latest_masks[index]
        if self.context.wanted:
            self.context.write_wanted(_entry(self.latest_info, index), self.infos[index])
        return not self.waiting[index]

    def _reset_one(self, index: int) -> None:
        only = np.arange(self.size) == index
        try:
            start = self.instance.env.reset(options={"reset_mask": only})
        except Exception:
            if self.instance.env is self.instance.base:
                raise
            # Some wrappers refuse a partial reset. Their first observation then comes with the next step.
            self.instance.base.reset(options={"reset_mask": only})
            self.waiting[index] = True
        else:
            self._take(*start)

    def step(self) -> None:
        try:
            observations, rewards, terminated, truncated, info = self.instance.env.step(self.read_actions())
            self._take(observations, info)
            self.observations[:], self.masks[:] = self.latest, self.latest_masks
            for column, values in ((REWARD, rewards), (TERMINATED, terminated), (TRUNCATED, truncated)):
                self.outcomes[:, column] = np.ravel(values)
            np.logical_or(self.outcomes[:, TERMINATED], self.outcomes[:, TRUNCATED], out=self.ended)
            is_same_step = self.instance.mode is AutoresetMode.SAME_STEP
            for index in np.flatnonzero(self.ended).tolist() if is_same_step else ():
                self._take_final(index, info)
            for index in range(self.size) if self.context.metric or self.context.wanted or self.tallies else ():
                own = _entry(info, index)
                own = own.get("final_info", own) if is_same_step and self.ended[index] else own
                self.context.write_wanted(own, self.infos[index])
                if self.context.metric:
                    self.outcomes[index, METRIC] = self.context.look_up(own, self.context.metric)
                if self.tallies and not self.waiting[index]:
                    self.tallies[index].add(own)
            self.waiting[:] = False
        except BaseException as error:
            # It does not say which instance was at fault, and the others' steps are lost with it.
            self.contain(error, "in a step of the vector environment", range(self.size))
            self.must_reset_all = True

    def _take(self, observations: Any, info: Any) -> None:
        self.write_latest(observations)
        self.latest_info = info
        if self.observed_mask:
            self.latest_masks[:] = self.latest[:, self.observed_mask]
        if self.write_mask is None:
            return
        if self.instance.get_masks:
            masks, has_mask = self.instance.get_masks(), None
        elif isinstance(info, Mapping):
            masks, has_mask = info.get("action_mask"), info.get("_action_mask")
        else:
            masks, has_mask = [own.get("action_mask") for own in info], None
        if type(masks) is np.ndarray and masks.shape == self.masks.shape and (has_mask is None or has_mask.all()):
            self.latest_masks[:] = masks
            return
        for index in range(self.size):
            is_given = masks is not None and (has_mask is None or has_mask[index])
            self.write_mask(_entry(masks, index) if is_given else None)
            self.latest_masks[index] = self.mask

    def _take_final(self, index: int, info: Any) -> None:
        own = _entry(info, index)
        if "final_obs" not in own and "final_observation" not in own:
            self.context.notes.add(
                'the vector environment resets in the same step but gives no info["final_obs"], so time limits '
                "bootstrap from the wrong observation; add it"
            )
        elif (final := own.get("final_obs", own.get("final_observation"))) is not None:
            self.write_final(final)
            self.observations[index], self.masks[index] = self.final, True
