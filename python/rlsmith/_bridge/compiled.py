"""Environments that `numba_env` made: one alone as Gymnasium has it, and many as a batch."""

import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlsmith import _codec
from rlsmith._bridge.batch import METRIC, Context, Plain
from rlsmith._bridge.importing import did_you_mean
from rlsmith._bridge.instance import Instance
from rlsmith._bridge.single import SingleBatch
from rlsmith._bridge.tallies import Tallies
from rlsmith.errors import EnvError


class Kernels(NamedTuple):
    reset_one: Callable[..., None]
    step_from: Callable[..., None]


class Machine:
    """The arrays of some instances, and the compiled code that works on them."""

    def __init__(
        self, env: "NumbaEnv", actions: _codec.Floats, observations: _codec.Floats, outcomes: _codec.Floats
    ) -> None:
        size = len(actions)
        self.kernels, self.is_seen_whole = env.kernels, env.is_seen_whole
        self.states, self.observations = np.zeros((size, env.state_size)), observations
        self.values = np.tile(env.values, (size, 1))
        self.infos = np.full((size, max(1, len(env.info_names))), math.nan)
        self.arrays = self.states, observations, self.values, self.infos, np.zeros(size, np.int64)
        # The instance that is being stepped, so that the others can go on after one has raised.
        self.at = np.array([size], np.int64)
        self.stepping = self.at, env._max_episode_steps or 2**62, actions, outcomes, *self.arrays
        self._compile()

    def _compile(self) -> None:
        import numba

        try:
            for kernel, given in zip(self.kernels, ((0, 0, *self.arrays), self.stepping), strict=True):
                dispatcher: Any = kernel
                if not getattr(dispatcher, "signatures", True):
                    dispatcher.compile(tuple(map(numba.typeof, given)))
        except numba.core.errors.NumbaError as error:
            raise EnvError(
                "numba cannot compile the environment. Its functions may use numbers, NumPy and other numba functions, "
                f"and `step` returns the reward and whether the episode has terminated.\n{str(error)[:3000]}"
            ) from None

    def reset(self, index: int, seed: int, start: Any) -> None:
        self.kernels.reset_one(index, seed % 2**32, *self.arrays)
        if start is not None and self.is_seen_whole:
            self.observations[index] = self.states[index, : self.observations.shape[1]] = np.ravel(start)

    def step(self) -> Iterator[tuple[int, Exception]]:
        """Gives each instance that raised."""
        self.at[0] = 0
        while True:
            try:
                self.kernels.step_from(*self.stepping)
                return
            except Exception as error:
                yield int(self.at[0]), error
                self.at[0] += 1


class NumbaEnv(gymnasium.Env[Any, Any]):
    kernels: Kernels
    state_size: int
    # Whether the observation is the state's first numbers.
    is_seen_whole: bool
    _max_episode_steps: int | None
    defaults: dict[str, float]
    info_names: list[str]

    def __init__(self, **args: float) -> None:
        for name, value in (self.defaults | args).items():
            if name not in self.defaults:
                known = ", ".join(self.defaults) or "none"
                raise EnvError(
                    f"the environment has no argument `{name}`{did_you_mean(name, self.defaults)}; it has {known}"
                )
            if not isinstance(value, numbers.Real):
                raise EnvError(f"the argument `{name}` is {value!r}; give a number")
        self.values = np.array(list((self.defaults | args).values()) or [0], np.float64)
        sizes = [math.prod(space.shape or ()) for space in (self.action_space, self.observation_space)]
        self._action, self._observation, self._outcome = (np.zeros((1, size)) for size in (*sizes, 4))
        self._machine = Machine(self, self._action, self._observation, self._outcome)

    def _seen(self) -> tuple[Any, dict[str, Any]]:
        space = self.observation_space
        return self._observation.astype(space.dtype).reshape(space.shape or ())[()], info_of(
            self.info_names, self._machine.infos[0]
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**32)) if seed is None else seed
        self._machine.reset(0, seed, (options or {}).get("observation"))
        return self._seen()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._action[0] = np.ravel(action)
        for _, error in self._machine.step():
            raise error
        (observation, info), (reward, terminated, truncated, _) = self._seen(), self._outcome[0].tolist()
        return observation, reward, bool(terminated), bool(truncated), info


def info_of(names: list[str], row: _codec.Floats) -> dict[str, Any]:
    return {name: value for name, value in zip(names, row.tolist(), strict=False) if not math.isnan(value)}


class CompiledBatch(SingleBatch):
    """The instances lend only their arguments."""

    def __init__(self, instances: list[Instance], context: Context, variation: str) -> None:
        super().__init__(instances, context, variation)
        self.machine = Machine(instances[0].env, self.actions, self.observations, self.outcomes)
        self.names: list[str] = instances[0].env.info_names
        context.info_keys.update(self.names)
        # Each entry that the task names, with its place in the simulator's info.
        self.wanted = [(at, self.names.index(name)) for at, name in enumerate(context.wanted) if name in self.names]
        self.metric = self.names.index(context.metric) if context.metric in self.names else None

    def plain(self) -> Plain | None:
        return None

    def vary(self, index: int, args: str, options: str, may_build: bool) -> bool:
        is_ready = super().vary(index, args, options, may_build)
        if unknown := set(self.options[index]) - {"observation"}:
            raise EnvError(
                f"a numba environment takes no options, such as `{min(unknown)}`; vary its arguments instead"
            )
        self.machine.values[index] = self.instances[index].env.values
        return is_ready

    def _report(self) -> None:
        for at, place in self.wanted:
            self.infos[:, at] = self.machine.infos[:, place]

    def reset(self, index: int, seed: int) -> bool:
        self.seeds[index], self.started_at[index] = seed, self.turn
        try:
            self.machine.reset(index, seed, self.options[index].get("observation"))
        except Exception as error:
            self.contain(error, f"in reset with seed {seed}", [index])
        self._report()
        if self.tallies:
            self.tallies[index] = Tallies()
        return True

    def step(self) -> None:
        self.turn += 1
        for index, error in self.machine.step():
            self.lose(index, error)
        self._report()
        if self.metric is not None:
            self.outcomes[:, METRIC] = self.machine.infos[:, self.metric]
        for tallies, row in zip(self.tallies, self.machine.infos, strict=False) if self.tallies else ():
            tallies.add(info_of(self.names, row))
