"""`numba_env`: an environment from functions over arrays, compiled by numba."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from rlsmith._bridge.compiled import Kernels, NumbaEnv
from rlsmith.errors import InputError


def _compiled(function: Any, name: str, parameters: Sequence[str], fewest: int) -> tuple[Any, int]:
    """With how many of the parameters it takes."""
    import numba

    plain = getattr(function, "py_func", function)
    count = len(inspect.signature(plain).parameters) if inspect.isfunction(plain) else -1
    if not fewest <= count <= len(parameters):
        raise InputError(
            f"`{name}` must be a function of ({', '.join(parameters)}); those after `{parameters[fewest - 1]}` may be "
            "left out"
        )
    # A wrong index is then an error with a message, and no damage to memory.
    return function if function is not plain else numba.njit(boundscheck=True)(plain), count


def _record(names: Sequence[str]) -> np.dtype[Any]:
    # numba has no record without fields.
    return np.dtype([(name, np.float64) for name in names or ["_"]])


def _kernels(functions: Sequence[Any], arguments: np.dtype[Any], info: np.dtype[Any], is_single: bool) -> Kernels:
    import numba

    def first_numbers(state: Any, observation: Any) -> None:
        for index in range(len(observation)):
            observation[index] = state[index]

    reset, reset_count = _compiled(functions[0], "reset", ("state", "args", "info"), 1)
    step, step_count = _compiled(functions[1], "step", ("state", "action", "args", "info"), 2)
    observe, observe_count = _compiled(functions[2] or first_numbers, "observe", ("state", "observation", "args"), 2)

    def show(state: Any, observation: Any, args: Any) -> None:
        observe(*(state, observation, args)[:observe_count])
        if is_single:
            for index in range(len(observation)):
                observation[index] = np.float32(observation[index])

    shown = numba.njit(show)

    def reset_one(index: int, seed: int, states: Any, observations: Any, values: Any, infos: Any, steps: Any) -> None:
        np.random.seed(seed)
        states[index], infos[index], steps[index] = 0.0, np.nan, 0
        args = values[index].view(arguments)[0]
        reset(*(states[index], args, infos[index].view(info)[0])[:reset_count])
        shown(states[index], observations[index], args)

    def step_from(
        at: Any,
        limit: int,
        actions: Any,
        outcomes: Any,
        states: Any,
        observations: Any,
        values: Any,
        infos: Any,
        steps: Any,
    ) -> None:
        all_args, all_infos = values.reshape(-1).view(arguments), infos.reshape(-1).view(info)
        while at[0] < len(states):
            index = at[0]
            given = states[index], actions[index], all_args[index], all_infos[index]
            reward, terminated = step(*given[:step_count])
            shown(states[index], observations[index], all_args[index])
            steps[index] += 1
            outcomes[index, 0], outcomes[index, 1], outcomes[index, 2] = reward, terminated, steps[index] >= limit
            at[0] += 1

    return Kernels(numba.njit(reset_one), numba.njit(step_from))


def numba_env(
    reset: Callable[..., None],
    step: Callable[..., tuple[float, bool]],
    *,
    observation_space: gymnasium.Space[Any],
    action_space: gymnasium.Space[Any],
    observe: Callable[..., None] | None = None,
    state_size: int | None = None,
    max_episode_steps: int | None = None,
    args: Mapping[str, float] | None = None,
    info: Sequence[str] = (),
) -> type[gymnasium.Env[Any, Any]]:
    """Makes a Gymnasium class whose instances rlsmith steps together, without Python. It needs the `numba` extra.

    `reset(state, args, info)` fills in an array of `state_size` numbers, and may draw from `np.random`.
    `step(state, action, args, info)` changes it, and returns the reward and whether the episode has terminated.
    `observe(state, observation, args)` fills in what the policy sees; without it, that is the state's first numbers.
    `action` is always an array. `args` and `info` have a field for each name given here, and may be left out.
    """
    try:
        import numba  # noqa: F401
    except ImportError:
        raise InputError("numba_env needs numba; install it with `pip install numba`") from None
    kinds = (
        gymnasium.spaces.Box,
        gymnasium.spaces.Discrete,
        gymnasium.spaces.MultiDiscrete,
        gymnasium.spaces.MultiBinary,
    )
    for name, space in {"observation_space": observation_space, "action_space": action_space}.items():
        if not isinstance(space, kinds):
            raise InputError(f"{name} is {space!r}; give a Box, Discrete, MultiDiscrete or MultiBinary")
    observed = math.prod(observation_space.shape or ())
    if state_size is not None and state_size < (1 if observe else observed):
        raise InputError(
            f"state_size is {state_size}, and the observation has {observed} numbers; raise it, or give `observe`"
        )
    defaults, names = dict(args or {}), [info] if isinstance(info, str) else list(info)
    if not all(isinstance(own, str) and own.isidentifier() for own in [*defaults, *names]) or len(set(names)) < len(
        names
    ):
        raise InputError("the names in `args` and `info` must differ, and be words of letters, digits and _")
    is_single = observation_space.dtype == np.float32
    members = {
        "observation_space": observation_space,
        "action_space": action_space,
        "kernels": _kernels((reset, step, observe), _record(list(defaults)), _record(names), is_single),
        "state_size": state_size or observed,
        "is_seen_whole": observe is None,
        "_max_episode_steps": max_episode_steps,
        "defaults": defaults,
        "info_names": names,
        # Runs watch the file that the functions are in.
        "__module__": step.__module__,
    }
    return type("NumbaEnv", (NumbaEnv,), members)
