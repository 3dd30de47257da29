"""From whatever a Python caller passes as the environment to what a run stores and what workers are sent."""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable
from typing import Any

from rlsmith._bridge.copying import factory_of_instance, make
from rlsmith._bridge.host import Given
from rlsmith.errors import InputError

LAYER_NAMES = ("args", "validation_args", "test_args")
# As Gymnasium registers them.
NATIVE_TASKS = {
    "Acrobot-v1": ("acrobot:AcrobotEnv", 500),
    "CartPole-v1": ("cartpole:CartPoleEnv", 500),
    "MountainCar-v0": ("mountain_car:MountainCarEnv", 200),
    "MountainCarContinuous-v0": ("continuous_mountain_car:Continuous_MountainCarEnv", 999),
    "Pendulum-v1": ("pendulum:PendulumEnv", 200),
}


def is_instance(thing: Any) -> bool:
    return not inspect.isclass(thing) and hasattr(thing, "step") and hasattr(thing, "reset")


def _replaces_native_task(name: str) -> bool:
    """Whether this process has registered something else under the id of a built-in task."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(name)
    if spec is None or name not in NATIVE_TASKS:
        return False
    own_class, step_limit = NATIVE_TASKS[name]
    stock: tuple[Any, ...] = f"gymnasium.envs.classic_control.{own_class}", step_limit, {}, ()
    return (spec.entry_point, spec.max_episode_steps, spec.kwargs, tuple(spec.additional_wrappers)) != stock


def _registered_here(name: str) -> Callable[..., Any] | None:
    """Workers would not know an id that this process has registered."""
    spec = getattr(sys.modules.get("gymnasium"), "registry", {}).get(name)
    return None if spec is None else functools.partial(make, spec)


def importable_name(factory: Any) -> str | None:
    module, name = getattr(factory, "__module__", None), getattr(factory, "__qualname__", "")
    is_found = module not in (None, "__main__") and getattr(sys.modules.get(module or ""), name, None) is factory
    return f"{module}:{name}" if is_found else None


def hand_over(env: Any, layers: tuple[dict[str, Any], ...] | None) -> tuple[dict[str, Any], Given]:
    if env is None or isinstance(env, str | os.PathLike):
        name = os.fspath(env or "")
        factory, is_object = _registered_here(name), _replaces_native_task(name)
    elif is_instance(env):
        name = getattr(getattr(env, "spec", None), "id", None) or type(getattr(env, "unwrapped", env)).__name__
        factory, is_object = factory_of_instance(env), True
    elif callable(env):
        name = importable_name(env) or getattr(getattr(env, "func", env), "__name__", "environment").strip("<>")
        factory, is_object = env, importable_name(env) is None
    else:
        raise InputError(f"{env!r} is not an environment; pass a Gymnasium id, a class, a factory or an instance")

    spec: dict[str, Any] = {"name": name, "is_object": is_object, "folder": os.getcwd()}
    for layer_name, layer in zip(LAYER_NAMES, layers or (), strict=False):
        spec[layer_name] = dict(layer)
        for key, value in layer.items():
            try:
                json.dumps(value, allow_nan=False)
            except (TypeError, ValueError):
                spec[layer_name][key], spec["is_object"] = f"<{type(value).__name__} in {layer_name}>", True
    return spec, Given(factory, layers)


def add_baseline(spec: dict[str, Any], given: Given, baseline: Any) -> Given:
    """Names it in `spec`, and returns what workers are sent."""
    if isinstance(baseline, str | os.PathLike):
        spec["who"] = os.fspath(baseline)
        return given
    if baseline is None:
        return given
    if not (callable(baseline) or hasattr(baseline, "act") or hasattr(baseline, "predict")):
        raise InputError(
            f"{baseline!r} is not a baseline; pass a run, a function, or something with `act` or `predict`"
        )
    label = getattr(baseline, "__name__", type(baseline).__name__).strip("<>")
    name = importable_name(baseline)
    spec["baseline"] = {"named": name} if name else {"object": label}
    return given._replace(baseline=baseline)
