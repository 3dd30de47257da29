"""Which of the user's files a job needs. Code is only read, since the driver never builds an environment."""

import ast
import contextlib
import glob
import itertools
import os
import re
import site
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

MAX_BYTES = 64 << 20
MAX_FILES = 5000
PACKAGE = Path(__file__).parents[1]
COMPILED = (".so", ".pyd", ".dylib", ".dll")


def is_pythons(path: str | Path) -> bool:
    """Whether it belongs to this interpreter, as the workers' own have theirs."""
    installed = {sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")}
    installed |= {*site.getsitepackages(), site.getusersitepackages(), str(PACKAGE)}
    return any(Path(os.path.abspath(path)).is_relative_to(folder) for folder in installed)


def is_library(entry: Path) -> bool:
    """Whether packages were installed into this entry of the path, as by an environment module or `pip --target`."""
    return entry.name in ("site-packages", "dist-packages") or any(entry.glob("*.dist-info"))


def module_files(name: str, folders: Iterable[Path]) -> Iterator[Path]:
    """The module's file and those of the packages above it."""
    for folder in folders:
        for part in itertools.takewhile(str.isidentifier, filter(None, name.split("."))):
            folder = folder / part
            compiled = [own for own in folder.parent.glob(f"{glob.escape(part)}.*") if own.suffix in COMPILED]
            yield from filter(Path.is_file, (folder / "__init__.py", folder.parent / f"{part}.py", *compiled))


def _nodes(file: Path) -> Iterator[ast.AST]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        yield from ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ()


def _packages(file: Path) -> list[Path]:
    """Those that it lies in, the innermost first."""
    return list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), file.parents[:-1]))


def with_imports(files: Iterable[Path], path: list[Path]) -> set[Path]:
    found = set[Path]()
    waiting = list(files)
    while waiting and len(found) <= MAX_FILES:
        file = Path(os.path.abspath(waiting.pop()))
        if file in found or not file.is_file() or file.is_relative_to(PACKAGE):
            continue
        found.add(file)
        packages = _packages(file) if file.suffix == ".py" else []
        waiting += [package / "__init__.py" for package in packages]
        folders = [file.parent, file.parents[len(packages)], *path]
        for node in _nodes(file):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
                waiting += module_files(f"{module}.{alias.name}", file.parents[level - 1 : level] if level else folders)
    return found


def _within(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from filter(Path.is_file, (Path(parent, name) for name in names if not name.startswith(".")))


def fits(files: set[Path]) -> bool:
    return len(files) <= MAX_FILES and sum(file.stat().st_size for file in files) <= MAX_BYTES


def with_whole_packages(files: set[Path], kept: Iterable[Path]) -> set[Path]:
    """A package with compiled code goes whole or not at all, since a part of it would hide the workers' own."""
    kept = set(kept)
    for package in sorted({_packages(file)[-1] for file in files if file.name == "__init__.py"}):
        whole = set(itertools.islice(_within(package), MAX_FILES + 1))
        if len(whole) > MAX_FILES or any(file.suffix in COMPILED for file in whole):
            whole |= set(_within(package.with_name(f"{package.name}.libs")))
            if fits(files | whole):
                files = files | whole
            elif not any(file.is_relative_to(package) for file in kept):
                files = {file for file in files if not file.is_relative_to(package)}
    return files


def _mentioned(text: str, folders: Iterable[Path]) -> Iterator[set[Path]]:
    """What a string in the code may name: a file, a folder, or, as in f"{name}.csv", files with its ending."""
    if not re.fullmatch(r"[^\0\n]{1,200}", text) or os.path.isabs(text) or not text.strip("./ "):
        return
    for folder in folders:
        path = Path(os.path.abspath(folder / text))
        if re.fullmatch(r"\*?\.\w+", text):
            yield {file for file in folder.glob(f"[!.]*{text.lstrip('*')}") if file.is_file()}
        elif os.path.isfile(path):
            yield {path}
        elif os.path.isdir(path) and not folder.is_relative_to(path):
            yield set(itertools.islice(_within(path), MAX_FILES + 1))


def with_data(files: set[Path], folder: Path, more: Iterable[set[Path]]) -> set[Path]:
    """Adds what their code names, and then `more`, the smallest first and as far as there is room."""
    groups = list(more)
    for file in files:
        texts = {node.value for node in _nodes(file) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
        groups += [group for text in texts for group in _mentioned(text, {file.parent, folder})]
    for group in sorted(groups, key=lambda group: sum(file.stat().st_size for file in group)):
        files = files | group if not group <= files and fits(files | group) else files
    return files
