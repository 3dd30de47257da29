"""Finds the environment that a name stands for."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
import numpy as np

from rlsmith._bridge.copying import factory_of_instance
from rlsmith._bridge.handover import is_instance
from rlsmith._bridge.importing import did_you_mean, import_place
from rlsmith.errors import EnvError


def mend_numpy_for_old_gym() -> None:
    """The old gym, and environments of its time, use names that NumPy 2 has dropped."""
    if "gym" in sys.modules:
        for name, kind in {"bool8": np.bool_, "float_": np.float64}.items():
            vars(np).setdefault(name, kind)


def _by_id(name: str) -> Callable[..., Any] | None:
    versions = (spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name)
    if name in gymnasium.registry or next(versions, None):
        return lambda **arguments: gymnasium.make(name, **{"disable_env_checker": True, **arguments})
    old_gym = sys.modules.get("gym")
    old_registry = getattr(getattr(old_gym, "envs", None), "registry", {})
    if old_gym and name in getattr(old_registry, "env_specs", old_registry):
        return functools.partial(old_gym.make, name)
    return None


def look_up(name: str, folder: Path) -> tuple[Any, ModuleType]:
    """What `FILE_OR_MODULE:NAME` stands for, or None, and its module."""
    place, _, own_name = name.rpartition(":")
    arguments = sys.argv
    # A file that parses its command line as it is imported must not see ours.
    sys.argv = [place]
    try:
        module = import_place(place, folder)
    finally:
        sys.argv = arguments
    thing: Any = module
    for part in own_name.split("."):
        thing = getattr(thing, part, None)
    return thing, module


def own_names(module: ModuleType) -> list[str]:
    return [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]


def find(name: str, folder: Path) -> tuple[Callable[..., Any], str | None]:
    """A function that builds the environment, and the file that it was named in, if any."""
    place, _, own_name = name.rpartition(":")
    if not place:
        if factory := _by_id(name):
            return factory, None
        if name.endswith(".py"):
            raise EnvError(f"`{name}` names a file but nothing in it; add the class or factory, as in {name}:MyEnv")
        raise EnvError(
            f"there is no environment `{name}`{did_you_mean(name, gymnasium.registry)}. For one that a package "
            f"registers, write PACKAGE:{name}; for your own, FILE.py:CLASS"
        )
    known_ids = set(gymnasium.registry)
    thing, module = look_up(name, folder)
    factory = factory_of_instance(thing) if is_instance(thing) else thing if callable(thing) else _by_id(own_name)
    if factory is None:
        nearest = did_you_mean(own_name, [*own_names(module), *(set(gymnasium.registry) - known_ids or known_ids)])
        raise EnvError(f"{place} has no class, factory or registered id `{own_name}`{nearest}; check the name")
    return factory, getattr(module, "__file__", None)


def file_of(env: Any) -> str | None:
    """The file that defines an environment's class."""
    try:
        return inspect.getsourcefile(type(getattr(env, "unwrapped", env)))
    except (TypeError, OSError):
        return None
