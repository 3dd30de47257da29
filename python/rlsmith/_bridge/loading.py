"""Finds the environment that a name stands for."""

import difflib
import functools
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium

from rlsmith._bridge.handover import factory_of_instance, is_instance
from rlsmith.errors import EnvError


def did_you_mean(given: str, known: Iterable[str]) -> str:
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(given.lower(), by_lower_case, n=1, cutoff=0.5)
    return f" (did you mean `{by_lower_case[nearest[0]]}`?)" if nearest else ""


def _import_file(path: Path) -> ModuleType:
    """Imports a file as running it would, so that it finds its neighbours, and within its package if it has one."""
    if not path.is_file():
        others = (other.name for other in path.parent.glob("*.py"))
        raise EnvError(f"there is no file {path}{did_you_mean(path.name, others)}; check the path")
    root, names = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, names = root.parent, [root.name, *names]
    sys.path[:0] = dict.fromkeys([str(root), str(path.parent)])
    name = ".".join(names)
    if root != path.parent:
        return importlib.import_module(name)
    if name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(path):
            return sys.modules[name]
        name = f"{name}_environment"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _import(place: str, folder: Path) -> ModuleType:
    if place.endswith(".py") or "/" in place or not all(part.isidentifier() for part in place.split(".")):
        return _import_file((folder / Path(place).expanduser()).resolve())
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if not f"{place}.".startswith(f"{error.name}."):
            raise
        raise EnvError(f"there is no module `{place}`; install it, or give a file as in envs.py:MyEnv") from None


def _by_id(name: str) -> Callable[..., Any] | None:
    versions = (spec for spec in gymnasium.registry.values() if spec.id.rpartition("-v")[0] == name)
    if name in gymnasium.registry or next(versions, None):
        return lambda **arguments: gymnasium.make(name, **{"disable_env_checker": True, **arguments})
    old_gym = sys.modules.get("gym")
    old_registry = getattr(getattr(old_gym, "envs", None), "registry", {})
    if old_gym and name in getattr(old_registry, "env_specs", old_registry):
        return functools.partial(old_gym.make, name)
    return None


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
    known_ids, arguments = set(gymnasium.registry), sys.argv
    # A file that parses its command line as it is imported must not see ours.
    sys.argv = [place]
    try:
        module = _import(place, folder)
    finally:
        sys.argv = arguments
    thing: Any = module
    for part in own_name.split("."):
        thing = getattr(thing, part, None)
    factory = factory_of_instance(thing) if is_instance(thing) else thing if callable(thing) else _by_id(own_name)
    if factory is None:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        nearest = did_you_mean(own_name, [*own, *(set(gymnasium.registry) - known_ids or known_ids)])
        raise EnvError(f"{place} has no class, factory or registered id `{own_name}`{nearest}; check the name")
    return factory, getattr(module, "__file__", None)


def file_of(env: Any) -> str | None:
    """The file that defines an environment's class."""
    try:
        return inspect.getsourcefile(type(getattr(env, "unwrapped", env)))
    except (TypeError, OSError):
        return None
