"""A Gymnasium VectorEnv as a batch, in any of its autoreset modes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from rlsmith import _codec
from rlsmith._bridge.batch import METRIC, REWARD, TERMINATED, TRUNCATED, Batch, Context
from rlsmith._bridge.single import FIRST_LOOK_SEED
from rlsmith._bridge.spaces import Spaces


def is_vector(env: Any) -> bool:
    return hasattr(env, "num_envs") and hasattr(env, "single_action_space")


def _entry(info: Any, index: int) -> Any:
    """One instance's part of a vector environment's info, where `_key` says which instances have `key`."""
    if not isinstance(info, Mapping):
        return info[index] if np.ndim(info) else info
    own = (key for key in info if not str(key).startswith("_") and (f"_{key}" not in info or info[f"_{key}"][index]))
    return {key: _entry(info[key], index) for key in own}


class VectorInstance:
    def __init__(self, env: Any) -> None:
        self.env = env
        self.spaces = Spaces.of(env, "single_")
        base = getattr(env, "unwrapped", env)
        declared = getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
        # Gymnasium's own classes may share one metadata dictionary, so their attribute is the safer word.
        self.mode = AutoresetMode(getattr(base, "autoreset_mode", declared))
        self.is_made_of_instances = isinstance(base, SyncVectorEnv | AsyncVectorEnv)
        self.get_masks = getattr(env, "action_masks", None) or getattr(base, "action_masks", None)
        if self.get_masks is None and self.is_made_of_instances and all(base.call("has_wrapper_attr", "action_masks")):
            self.get_masks = lambda: base.call("action_masks")
        self.masked: bool | None = None if self.spaces.choices else False

    def step_limit(self) -> int | None:
        return None


class VectorBatch(Batch):
    def __init__(self, instance: VectorInstance, context: Context) -> None:
        self.instance, self.env, self.context = instance, instance.env, context
        if instance.masked is None:
            instance.masked = instance.get_masks is not None or "action_mask" in self.env.reset(seed=FIRST_LOOK_SEED)[1]
        super().__init__(instance.spaces, int(self.env.num_envs), instance.masked, context)
        spaces = instance.spaces
        # What the environment last returned. For an episode that has just ended, that may be the next one's start.
        self.latest, self.latest_masks = np.zeros_like(self.observations), np.ones_like(self.masks)
        self.write_latest = _codec.observation_writer(spaces.observation, self.latest)
        self.final = np.zeros(self.observations.shape[1])
        self.write_final = _codec.observation_writer(spaces.observation, self.final)
        self.mask = np.ones(self.masks.shape[1], np.bool_)
        self.write_mask = _codec.mask_writer(spaces.action, self.mask) if instance.masked else None
        self.read_actions = _codec.action_reader(spaces.action, self.actions)
        self.ended = np.zeros(self.size, np.bool_)

    def reset_all(self, seeds: list[int]) -> None:
        try:
            # The seeds are consecutive, which is how Gymnasium spreads a single one.
            self._take(*self.env.reset(seed=seeds[0]))
        except BaseException as error:
            raise self.fault(error, f"in reset with seed {seeds[0]}") from error.__cause__
        self.observations[:], self.masks[:], self.ended[:] = self.latest, self.latest_masks, False
        for index in range(self.size):
            self._take_first_info(index)

    def reset(self, index: int, seed: int) -> bool:
        mode, has_ended = self.instance.mode, self.ended[index]
        if has_ended and mode is AutoresetMode.NEXT_STEP:
            return False
        # If the cap cut the episode and the environment cannot reset one instance, the next goes on from here.
        if mode is AutoresetMode.DISABLED or (not has_ended and self.instance.is_made_of_instances):
            try:
                observations, info = self.env.reset(options={"reset_mask": np.arange(self.size) == index})
                self._take(observations, info)
            except BaseException as error:
                raise self.fault(error, f"in the reset of instance {index}") from error.__cause__
        self.observations[index], self.masks[index] = self.latest[index], self.latest_masks[index]
        self._take_first_info(index)
        return True

    def _take_first_info(self, index: int) -> None:
        if self.context.wanted:
            self.context.write_wanted(_entry(self.latest_info, index), self.infos[index])

    def step(self) -> None:
        try:
            observations, rewards, terminated, truncated, info = self.env.step(self.read_actions())
            self._take(observations, info)
            self.observations[:], self.masks[:] = self.latest, self.latest_masks
            for column, values in ((REWARD, rewards), (TERMINATED, terminated), (TRUNCATED, truncated)):
                self.outcomes[:, column] = np.ravel(values)
            np.logical_or(self.outcomes[:, TERMINATED], self.outcomes[:, TRUNCATED], out=self.ended)
            is_same_step = self.instance.mode is AutoresetMode.SAME_STEP
            for index in np.flatnonzero(self.ended).tolist() if is_same_step else ():
                self._take_final(index, info)
            for index in range(self.size) if self.context.metric or self.context.wanted else ():
                own = _entry(info, index)
                own = own.get("final_info", own) if is_same_step and self.ended[index] else own
                self.context.write_wanted(own, self.infos[index])
                if self.context.metric:
                    self.outcomes[index, METRIC] = self.context.look_up(own, self.context.metric)
        except BaseException as error:
            raise self.fault(error, "in a step of the vector environment") from error.__cause__

    def _take(self, observations: Any, info: Any) -> None:
        self.write_latest(observations)
        self.latest_info = info
        if self.write_mask is None:
            return
        get_masks = self.instance.get_masks
        masks = get_masks() if get_masks else info.get("action_mask")
        has_mask = None if get_masks else info.get("_action_mask")
        if type(masks) is np.ndarray and masks.shape == self.masks.shape and (has_mask is None or has_mask.all()):
            self.latest_masks[:] = masks
            return
        for index in range(self.size):
            is_given = masks is not None and (has_mask is None or has_mask[index])
            self.write_mask(
                (_entry(masks, index) if isinstance(masks, Mapping) else masks[index]) if is_given else None
            )
            self.latest_masks[index] = self.mask

    def _take_final(self, index: int, info: Any) -> None:
        finals = info.get("final_obs", info.get("final_observation"))
        if finals is None:
            self.context.notes.add(
                'the vector environment resets in the same step but gives no info["final_obs"], so time limits '
                "bootstrap from the wrong observation; add it"
            )
            return
        self.write_final(_entry(finals, index) if isinstance(finals, Mapping) else finals[index])
        self.observations[index], self.masks[index] = self.final, True
