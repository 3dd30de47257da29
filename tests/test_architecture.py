"""The Rust code keeps to the layout that docs/architecture.md states."""

import graphlib
import json
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CRATES = sorted(manifest.parent for manifest in ROOT.glob("crates/*/Cargo.toml"))
NOT_CODE = r"""//[^\n]*|/\*.*?\*/|\br(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'"""


def allowed_edges():
    """Each row of the page's table names a crate first, and last the crates that it may use beside `base`."""
    page = (ROOT / "docs/architecture.md").read_text()
    table = page.split("## Crates")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|.*\|(.*)\|$", table, re.MULTILINE)
    return {crate: set(re.findall(r"`(\w+)`", uses)) for crate, uses in rows}


def real_edges():
    """Of every kind, since a test's dependency also makes one crate rebuild another."""
    words = ["cargo", "metadata", "--no-deps", "--offline", "--format-version", "1"]
    packages = json.loads(subprocess.run(words, cwd=ROOT, capture_output=True, check=True).stdout)["packages"]
    return {
        Path(package["manifest_path"]).parent.name: {
            Path(dependency["path"]).name for dependency in package["dependencies"] if "path" in dependency
        }
        for package in packages
    }


def code_of(file):
    """Without comments, text, or the module of tests at its end."""
    code = re.sub(NOT_CODE, " ", file.read_text(), flags=re.DOTALL)
    return re.split(r"#\[cfg\((?:all\()?test\b[^\n]*\s+mod \w+ \{", code)[0]


def first_names(tree):
    """Of the paths in `a::b` or `{a::{b, c}, d}`, where more code may follow."""
    if not tree.startswith("{"):
        return re.findall(r"^\w+|^\*", tree)
    names = []
    depth = 0
    for token in re.finditer(r"([{,])\s*(\w+|\*)?|\}", tree):
        depth += {"{": 1, ",": 0, None: -1}[token[1]]
        if depth == 0:
            break
        if depth == 1 and token[2]:
            names.append(token[2])
    return names


def module_graph(source):
    """Which top-level modules each one uses. What the root imports counts as the module that it comes from."""
    root = code_of(source / "lib.rs")
    homes = {name: name for name in re.findall(r"\bmod (\w+);", root)}
    for module, items in re.findall(r"\buse (?:crate::|self::)?(\w+)::([^;]*);", root):
        for name in re.findall(r"\w+", items) if homes.get(module) == module else ():
            homes.setdefault(name, module)
    graph = {}
    for file in source.rglob("*.rs"):
        parts = file.relative_to(source).with_suffix("").parts
        if parts[0] not in homes or "tests" in parts:
            continue
        code = code_of(file)
        depth = len(parts) - (parts[-1] == "mod")
        used = graph.setdefault(parts[0], set())
        for path in re.finditer(rf"\bcrate::|(?<!::)\b(?:super::){{{depth}}}", code):
            for name in first_names(code[path.end() :]):
                used.update(homes.values() if name == "*" else [homes.get(name)])
        used -= {parts[0], None}
    return graph


def cycle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_crates_use_only_what_the_page_allows():
    allowed = allowed_edges()
    real = real_edges()
    assert real.keys() == allowed.keys() and cycle_in(allowed) is None
    forbidden = {(crate, used) for crate in real for used in real[crate] - allowed[crate] - {"base"}}
    assert not forbidden


def test_no_problem_is_built_on_another():
    real = real_edges()

    def all_used(crate):
        return real[crate].union(*map(all_used, real[crate]))

    problems = {
        crate.name
        for crate in CRATES
        for file in crate.glob("src/**/*.rs")
        if "tests" not in file.relative_to(crate).parts and "impl Problem for" in code_of(file)
    }
    assert len(problems) >= 2 and not any(all_used(problem) & problems for problem in problems)


@pytest.mark.parametrize("crate", CRATES, ids=lambda crate: crate.name)
def test_top_level_modules_form_no_cycle(crate):
    assert cycle_in(module_graph(crate / "src")) is None


@pytest.mark.parametrize(
    ("file", "code", "is_cycle"),
    [
        ("b/mod.rs", "use crate::a::Thing;", True),
        ("b/mod.rs", "use crate::{c::{One, Two}, Thing};", True),
        ("b/mod.rs", "fn f() { super::a::g() }", True),
        ("b/inner.rs", "use super::super::Thing;", True),
        ("b/inner.rs", "use super::a; use crate::c::{a, Thing};", False),
        ("b/mod.rs", '// crate::a\nconst A: &str = "crate::a";\n#[cfg(test)]\nmod tests { use crate::a; }', False),
    ],
)
def test_a_cycle_is_found_however_it_is_written(tmp_path, file, code, is_cycle):
    (tmp_path / "b").mkdir()
    (tmp_path / "lib.rs").write_text("mod a; mod b; mod c; pub use a::Thing;")
    (tmp_path / "a.rs").write_text("use crate::b::Other;")
    (tmp_path / file).write_text(code)
    assert (cycle_in(module_graph(tmp_path)) is not None) == is_cycle


def test_no_crate_holds_over_three_tenths_of_the_rust():
    lines = {crate.name: sum(file.read_text().count("\n") for file in crate.rglob("*.rs")) for crate in CRATES}
    assert max(lines.values()) <= 0.3 * sum(lines.values()), lines
