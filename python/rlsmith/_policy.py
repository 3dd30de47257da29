"""A trained policy, in the environment's own types."""

import json
import os
import warnings
from typing import Any

import numpy as np

from rlsmith import _codec, _native
from rlsmith.errors import InputError


class Policy:
    """Maps raw observations to actions, with normalisation, frame stacking, action repeat and scaling inside.

    Get one from `rlsmith.load` or from a result. `act` follows one episode at a time; for several, use `predict` or
    a `copy.copy` for each.
    """

    def __init__(self, native: _native.Policy) -> None:
        self._native = native
        self._samples = native.samples()
        self._warns_of_no_mask = native.needs_mask()
        spaces = json.loads(native.spaces())
        self._observation_space, self._action_space = spaces["observation"], spaces["action"]
        self._observation = np.zeros(_codec.flat_len(self._observation_space))
        self._action = np.zeros(_codec.flat_len(self._action_space))
        self._mask = np.ones(_codec.mask_len(self._action_space), np.bool_)
        self._write_observation = _codec.observation_writer(self._observation_space, self._observation)
        self._write_mask = _codec.mask_writer(self._action_space, self._mask)
        self._read_action = _codec.action_reader(self._action_space, self._action)

    @property
    def samples(self) -> bool:
        """Whether `act` draws its actions. The search picks that where it scores better than the likeliest."""
        return self._samples

    def seed(self, seed: int) -> None:
        """Seeds the draws of a policy that samples."""
        self._native.seed(seed)

    def reset(self) -> None:
        """Forgets the episode so far. Call it at each episode's start."""
        self._native.reset()

    def act(self, observation: Any, mask: Any = None, *, deterministic: bool | None = None) -> Any:
        """The action for this step. Call it on every step; a policy that repeats actions holds them itself.

        `mask` marks the legal choices, in the form that the environment gives it. `deterministic` chooses between
        the likeliest action and a drawn one, and left as None acts as the policy was tested.
        """
        try:
            self._write_observation(observation)
            if mask is not None:
                self._write_mask(mask)
            elif self._warns_of_no_mask:
                self._warn_of_no_mask("mask")
        except _codec.Misfit as misfit:
            raise InputError(f"{misfit}; give one step's values as the environment returns them") from None
        sample = self._samples if deterministic is None else not deterministic
        self._native.act(self._observation, None if mask is None else self._mask, sample, self._action)
        return self._read_action()

    def predict(
        self,
        observation: Any,
        state: tuple[Any, ...] | None = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, tuple[Any, ...] | None]:
        """Actions and the next state, for one observation or a batch, in Stable-Baselines3's convention.

        Pass the state back on each call; it is None for a policy without memory. `deterministic` chooses between the
        likeliest action and a drawn one, and left as None acts as the policy was tested.
        """
        if action_masks is None and self._warns_of_no_mask:
            self._warn_of_no_mask("action_masks")
        batch = self._batch_shape(observation)
        count = batch[0] if batch else 1
        observations, actions = np.zeros((*batch, self._observation.size)), np.zeros((*batch, self._action.size))
        masks = None if action_masks is None else np.ones((count, self._mask.size), np.bool_)
        try:
            _codec.observation_writer(self._observation_space, observations)(observation)
            if masks is not None:
                for row, mask in zip(masks, action_masks if batch else [action_masks], strict=True):
                    self._write_mask(mask)
                    row[:] = self._mask
            states = np.zeros((count, self._native.state_len()))
            if state is not None:
                states[:] = state[0]
            if episode_start is not None:
                states[np.asarray(episode_start, np.bool_).reshape(count)] = 0
        except ValueError as misfit:
            raise InputError(f"{misfit}; give a row of each argument for every episode") from None
        sample = self.samples if deterministic is None else not deterministic
        flat_masks = None if masks is None else masks.ravel()
        self._native.act_batch(observations.ravel(), flat_masks, sample, states.ravel(), actions.ravel())
        return _codec.action_reader(self._action_space, actions)(), (states,) if states.size else None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a policy file that `rlsmith.load` and the Rust crate read."""
        self._native.save(path)

    def _warn_of_no_mask(self, argument: str) -> None:
        self._warns_of_no_mask = False
        message = f"this policy was trained with action masks, and may choose illegal actions unless given `{argument}`"
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _batch_shape(self, observation: Any) -> tuple[int, ...]:
        keys, leaf = next(_codec.leaves(self._observation_space))
        try:
            for key in keys:
                observation = observation[key]
            shape: tuple[int, ...] = np.shape(observation)
        except (KeyError, IndexError, TypeError, ValueError):
            return ()
        return shape[:1] if len(shape) > len(_codec.shape_of(leaf)) else ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._native.to_bytes(),)


def _from_bytes(file: bytes) -> Policy:
    return Policy(_native.Policy(file))


def load(path: str | os.PathLike[str]) -> Policy:
    """Reads the policy in a run's folder, or a policy file."""
    return Policy(_native.Policy.load(path))
