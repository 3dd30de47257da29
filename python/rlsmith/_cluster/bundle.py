"""What every job of a run travels with: the request, the caller's objects, and the files that they need."""

import json
import os
import re
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rlsmith import _native
from rlsmith._bridge.host import Host
from rlsmith._cluster.files import (
    MAX_BYTES,
    MAX_FILES,
    fits,
    is_library,
    is_pythons,
    module_files,
    with_data,
    with_imports,
    with_whole_packages,
)
from rlsmith.errors import InputError

# Plain data, so that a scheduler without rlsmith can read it.
Bundle = dict[str, Any]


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
    files = [env["name"], env.get("baseline", {}).get("policy"), env.get("logs", {}).get("file")]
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


def _images(problem: dict[str, Any]) -> set[Path]:
    """Those that a language task's rows name."""
    found = set[Path]()
    for data in filter(None, (problem.get("data"), problem.get("test_data"))):
        file = Path(problem["folder"], data if isinstance(data, str) else "rows")
        text = file.read_text(errors="replace") if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        names = {
            own for own in re.split(r'["\n\r\t,;]', text) if re.search(r"(?i)\.(png|jpe?g|webp|bmp|gif|tiff?)$", own)
        }
        found |= {Path(os.path.abspath(file.parent / name)) for name in names if os.path.isfile(file.parent / name)}
    return found


def pack(request_json: str, host: Host) -> Bundle:
    request = json.loads(request_json)
    problem = _problem(request)
    study = request.get("goal", {}).get("tune")
    folder = Path(problem["folder"])
    added = [Path(entry) for entry in host.path() if not is_pythons(entry)]
    libraries = [entry for entry in added if entry != folder and is_library(entry)]
    path = [entry for entry in added if entry not in libraries]
    files: list[Path] = []
    for holder, key in _code_names(problem):
        if place := holder[key].rpartition(":")[0]:
            files += [folder / os.path.expanduser(place), *module_files(place, [folder, *path])]
    for named in map(Path, study["files"] if study else ()):
        files += named.rglob("*") if named.is_dir() else [named]
    # A file that is too large to send must lie at the same path on the workers.
    files += [
        folder / text
        for text in _texts(_arguments(problem))
        if os.path.isfile(folder / text) and (folder / text).stat().st_size < MAX_BYTES
    ]
    named_files = [Path(os.path.abspath(file)) for file in files]
    if host.has_object or host.has_baseline:
        loaded = (
            vars(module).get("__file__")
            for name, module in list(sys.modules.items())
            if name != "__main__" and hasattr(module, "__dict__")
        )
        modules = [Path(file) for file in loaded if isinstance(file, str) and not is_pythons(file)]
        files += [file for file in modules if not any(file.is_relative_to(entry) for entry in libraries)]
    sent = with_whole_packages(with_imports(files, [folder, *path]), named_files)
    if not fits(sent):
        raise InputError(
            f"the files that each trial needs are over {MAX_BYTES >> 20} MB, or {MAX_FILES} in number; "
            "install the largest on the workers"
        )
    sent = with_data(sent, folder, [_images(problem)])
    return {
        "max_envs": problem.get("max_envs"),
        "libraries": [str(entry) for entry in libraries],
        "run": uuid.uuid4().hex,
        "version": _native.VERSION,
        "request": request_json,
        "payload": host.payload(),
        "path": [str(entry) for entry in path],
        "files": {str(file): (file.read_bytes(), os.access(file, os.X_OK)) for file in sent},
    }


def is_shared(bundle: Bundle) -> bool:
    """Whether this machine sees the driver's files at their own paths."""
    try:
        is_same = all(Path(name).read_bytes() == content for name, (content, _) in bundle["files"].items())
    except OSError:
        return False
    return is_same and os.path.isdir(_problem(json.loads(bundle["request"]))["folder"])


def mirrored(mirror: Path, path: str) -> Path:
    return mirror.joinpath(*Path(os.path.abspath(path)).parts[1:])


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
        is_sent = isinstance(value, str) and os.path.isabs(value) and os.path.abspath(value) in bundle["files"]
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
