"""Imports the user's own file or module."""

import difflib
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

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


def import_place(place: str, folder: Path) -> ModuleType:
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
