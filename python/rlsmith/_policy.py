"""A trained policy, in the environment's own types."""

import json
import os
import warnings
from typing import Any

import numpy as np

from rlsmith import _codec, _native
from rlsmith._seating import Seating, mask_in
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
        self._warns_of_no_reward = native.uses_reward()
        # The agents that have acted in this episode, while a missing reward has not been warned of.
        self._have_acted: set[Any] = set()
        spaces = json.loads(native.spaces())
        self._observation_space, self._action_space = spaces["observation"], spaces["action"]
        self._seating = spaces.get("agents") and Seating(spaces["agents"], spaces["observation"], spaces["action"])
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

    @property
    def agents(self) -> list[Any]:
        """The names that `act` takes as `agent`. Empty for a policy of one agent."""
        return list(self._seating.names) if self._seating else []

    def seed(self, seed: int) -> None:
        """Seeds the draws of a policy that samples."""
        self._native.seed(seed)

    def reset(self) -> None:
        """Forgets the episode so far. Call it at each episode's start."""
        self._native.reset()
        self._have_acted.clear()

    def act(
        self,
        observation: Any,
        mask: Any = None,
        *,
        deterministic: bool | None = None,
        agent: Any = None,
        reward: float | None = None,
    ) -> Any:
        """The action for this step. Call it on every step; a policy that repeats actions holds them itself.

        `mask` marks the legal choices, in the form that the environment gives it. `deterministic` chooses between
        the likeliest action and a drawn one, and left as None acts as the policy was tested. With several agents,
        `agent` names the one that acts. `reward` is what the last step paid, which only some policies use.
        """
        number = 0
        if self._seating or agent is not None:
            number = self._number_of(agent)
            mask = mask_in(observation) if mask is None else mask
            mask = None if mask is None else self._seating.mask(number, mask)
            observation = self._seating.observation(number, observation)
        if reward is not None:
            self._native.reward(reward)
        elif self._warns_of_no_reward:
            self._check_for_missed_reward(number)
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
        return self._seating.own_action(number, self._read_action()) if self._seating else self._read_action()

    def predict(
        self,
        observation: Any,
        state: tuple[Any, ...] | None = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
        rewards: Any = None,
    ) -> tuple[Any, tuple[Any, ...] | None]:
        """Actions and the next state, for one observation or a batch, in Stable-Baselines3's convention.

        Pass the state back on each call; it is None for a policy without memory. `deterministic` chooses between the
        likeliest action and a drawn one, and left as None acts as the policy was tested. `rewards` are what the last
        step paid, which only some policies use.
        """
        if self._seating:
            raise InputError("this policy has several agents; call `act(observation, agent=name)` for each")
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
            paid = [] if rewards is None else np.asarray(rewards, np.float64).reshape(count).tolist()
            states = np.zeros((count, self._native.state_len()))
            if state is not None:
                states[:] = state[0]
            if episode_start is not None:
                states[np.asarray(episode_start, np.bool_).reshape(count)] = 0
        except ValueError as misfit:
            raise InputError(f"{misfit}; give a row of each argument for every episode") from None
        sample = self.samples if deterministic is None else not deterministic
        flat_masks = None if masks is None else masks.ravel()
        self._native.act_batch(observations.ravel(), flat_masks, paid, sample, states.ravel(), actions.ravel())
        return _codec.action_reader(self._action_space, actions)(), (states,) if states.size else None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a policy file that `rlsmith.load` and the Rust crate read."""
        self._native.save(path)

    def _number_of(self, agent: Any) -> int:
        if agent not in self.agents:
            remedy = f"give one of {self.agents}" if self._seating else "this policy has only one, so leave it out"
            raise InputError(f"`agent` is {agent!r}; {remedy}")
        return self.agents.index(agent)

    def _check_for_missed_reward(self, agent: int) -> None:
        if agent in self._have_acted:
            self._warns_of_no_reward = False
            message = "this policy adapts to its rewards, and may score less unless it is given each step's `reward`"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        self._have_acted.add(agent)

    def _warn_of_no_mask(self, argument: str) -> None:
        self._warns_of_no_mask = False
        message = f"this policy was trained with action masks, and may choose illegal actions unless given `{argument}`"
        warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _batch_shape(self, observation: Any) -> tuple[int, ...]:
        arrays = (own for own in _codec.leaves(self._observation_space) if own[1]["kind"] != "sequence")
        try:
            keys, leaf = next(arrays)
            for key in keys:
                observation = observation[key]
            shape: tuple[int, ...] = np.shape(observation)
        except (StopIteration, KeyError, IndexError, TypeError, ValueError):
            return ()
        return shape[:1] if len(shape) > len(_codec.shape_of(leaf)) else ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self._native.to_bytes(),)


def _from_bytes(file: bytes) -> Policy:
    return Policy(_native.Policy(file))


def load(path: str | os.PathLike[str]) -> Policy:
    """Reads the policy in a run's folder, or a policy file."""
    return Policy(_native.Policy.load(path))
