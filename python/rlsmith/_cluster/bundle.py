"""What every job of a run travels with: the request, the caller's objects, and the files that they need."""

import ast
import contextlib
import json
import os
import site
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rlsmith import _native
from rlsmith._bridge.host import Host
from rlsmith.errors import InputError

MAX_BYTES = 64 << 20
MAX_FILES = 5000
PACKAGE = Path(__file__).parents[1]

# Plain data, so that a scheduler without rlsmith can read it.
Bundle = dict[str, Any]


def _is_own(path: str | Path) -> bool:
    """Whether it is the user's, and not installed."""
    installed = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    installed |= {*site.getsitepackages(), site.getusersitepackages(), str(PACKAGE)}
    return not any(Path(os.path.abspath(path)).is_relative_to(folder) for folder in installed)


def _module_files(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The module's file and those of the packages above it."""
    for folder in folders:
        for part in filter(None, name.split(".")):
            folder = folder / part
            yield from filter(Path.is_file, (folder / "__init__.py", folder.parent / f"{part}.py"))


def _with_imports(files: Iterable[Path], path: list[Path]) -> set[Path]:
    """Reads the imports and runs none, since the driver never builds an environment."""
    found = set[Path]()
    waiting = list(files)
    while waiting and len(found) <= MAX_FILES:
        file = Path(os.path.abspath(waiting.pop()))
        if file in found or not file.is_file() or file.is_relative_to(PACKAGE):
            continue
        found.add(file)
        if file.suffix != ".py":
            continue
        packages: list[Path] = []
        while (file.parents[len(packages)] / "__init__.py").is_file() and len(packages) + 1 < len(file.parents):
            packages.append(file.parents[len(packages)] / "__init__.py")
        waiting += packages
        folders = [file.parent, file.parents[len(packages)], *path]
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(file.read_bytes())):
                for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                    level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
                    waiting += _module_files(
                        f"{module}.{alias.name}", file.parents[level - 1 : level] if level else folders
                    )
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(item)


def _code_of(task: dict[str, Any]) -> list[Any]:
    """The parts of a language task that may name functions and files."""
    return [task.get(key) for key in ("check", "second_check", "tools", "env", "args")]


def _arguments(env: dict[str, Any]) -> list[Any]:
    """Whatever may name a file."""
    if "model" in env:
        return [*(data for data in (env["data"], env["test_data"]) if isinstance(data, str)), _code_of(env)]
    variations = [parameter["values"] for own in env["task"]["variations"] for parameter in own["parameters"]]
    files = [env.get("baseline", {}).get("policy"), env.get("logs", {}).get("file")]
    return [env["args"], env["validation_args"], env["test_args"], *variations, *files]


def _problem(request: dict[str, Any]) -> dict[str, Any]:
    """The part of a request that holds its paths."""
    problem: dict[str, Any] = request["language"]["task"] if "language" in request else request["env"]
    return problem


def _code_names(problem: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Each dictionary or list, with a key or index under which it may hold a `FILE_OR_MODULE:NAME`."""
    places: list[tuple[Any, Any]] = [(problem, "name"), (problem.get("baseline", {}), "named")]
    if "model" in problem:
        places = [(problem, key) for key in ("check", "second_check", "tools", "env")]
    found = []
    while places:
        holder, key = places.pop()
        value = holder.get(key) if isinstance(holder, dict) else holder[key]
        if isinstance(value, str):
            found.append((holder, key))
        elif value:
            places += [(value, inner) for inner in (["kind"] if isinstance(value, dict) else range(len(value)))]
    return found


def pack(request_json: str, host: Host) -> Bundle:
    request = json.loads(request_json)
    problem = _problem(request)
    study = request.get("goal", {}).get("tune")
    folder = Path(problem["folder"])
    path = [Path(entry) for entry in host.path() if _is_own(entry)]
    files: list[Path] = []
    for holder, key in _code_names(problem):
        if place := holder[key].rpartition(":")[0]:
            files += [folder / os.path.expanduser(place), *_module_files(place, [folder, *path])]
    for named in map(Path, study["files"] if study else ()):
        files += named.rglob("*") if named.is_dir() else [named]
    # A file that is too large to send must lie at the same path on the workers.
    files += [
        folder / text
        for text in _texts(_arguments(problem))
        if os.path.isfile(folder / text) and (folder / text).stat().st_size < MAX_BYTES
    ]
    if host.has_object or host.has_baseline:
        loaded = (
            vars(module).get("__file__")
            for name, module in list(sys.modules.items())
            if name != "__main__" and hasattr(module, "__dict__")
        )
        files += [Path(file) for file in loaded if isinstance(file, str) and file.endswith(".py") and _is_own(file)]
    sent = _with_imports(files, [folder, *path])
    if len(sent) > MAX_FILES or sum(file.stat().st_size for file in sent) > MAX_BYTES:
        raise InputError(
            f"the files that each trial needs are over {MAX_BYTES >> 20} MB, or {MAX_FILES} in number; "
            "install the largest on the workers"
        )
    return {
        "run": uuid.uuid4().hex,
        "version": _native.VERSION,
        "request": request_json,
        "payload": host.payload(),
        "path": [str(entry) for entry in path],
        "files": {str(file): (file.read_bytes(), os.access(file, os.X_OK)) for file in sent},
    }


def mirrored(mirror: Path, path: str) -> Path:
    return mirror / os.path.abspath(path).lstrip("/")


def unpack(bundle: Bundle, mirror: Path) -> str:
    """Writes each file at its own path under `mirror`, and returns the request with its paths pointing there."""
    for name, (content, is_program) in bundle["files"].items():
        mirrored(mirror, name).parent.mkdir(parents=True, exist_ok=True)
        mirrored(mirror, name).write_bytes(content)
        mirrored(mirror, name).chmod(0o700 if is_program else 0o600)

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        is_sent = isinstance(value, str) and value.startswith("/") and os.path.abspath(value) in bundle["files"]
        return str(mirrored(mirror, value)) if is_sent else value

    request = json.loads(bundle["request"])
    problem = _problem(request)
    problem.update(moved(problem))
    for holder, key in _code_names(problem):
        place, colon, own = holder[key].rpartition(":")
        holder[key] = moved(place) + colon + own
    problem["folder"] = str(mirrored(mirror, problem["folder"]))
    Path(problem["folder"]).mkdir(parents=True, exist_ok=True)
    return json.dumps(request)
