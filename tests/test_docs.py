"""Runs the manual's code blocks as a reader would: page by page, in order, in a copy of the repository's root.

Blocks of `sh` and `python` are run, `c` is compiled, and `text` is output that is only shown. A comment on the line
before a block changes that:

    <!-- test: file NAME -->    saves the block as NAME, for later blocks to use
    <!-- test: skip REASON -->  checks only what can be checked without running it
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import pytest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest depends on it

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]

# All that is changed before a block or an example runs. Time budgets become counts where a command allows it, so that
# a slow machine does the same work. `resume`, `check` and `stress` take only a time, so they get quick tasks.
# A tiny random language model stands in for the real one.
SHORTENINGS = [
    (r'"HuggingFaceTB/SmolLM2-135M-Instruct"', f'"{ROOT / "tests/tiny-models/qwen3"}"'),
    # An update of a language model costs far more than a simulator's step.
    (r"(rlsmith fit (?:examples/clock/)?task.toml )--budget 3m\b", r"\1--trials 3 --trial-steps 20"),
    (r'(rlsmith\.fit\(task, )budget="2m"', r"\1trials=3, trial_steps=20"),
    (r"(rlsmith fit .*)--budget \d+[smh]\b", r"\1--trials 5 --trial-steps 300"),
    (r'(rlsmith\.fit\(.*)budget="\d+[smh]"', r"\1trials=5, trial_steps=300"),
    (r'(rlsmith\.tune\(.*)budget="\d+[smh]"', r"\1trials=3"),
    (r'(?m)^budget = "\d+[smh]"', "trials = 3"),
    (r"(rlsmith (?:resume|check|stress) .*)--budget \d+[smh]\b", r"\1--budget 3s"),
    (r"(rlsmith train .*)--steps \d+[kM]\b", r"\1--steps 1000"),
    (r"(rlsmith train .*--config \S+)", r"\1 --steps 1000"),
    (r"STEPS_IN_A_DAY = 288", "STEPS_IN_A_DAY = 12"),
]

FENCE = re.compile(r"^( *)(`{3,}|~{3,})([^\n]*)\n(.*?)^ *\2 *$", re.MULTILINE | re.DOTALL)
MARKER = re.compile(r"<!-- test: (file|skip) (\S[^\n]*?) -->\n\Z")


@dataclass
class Block:
    line: int
    language: str
    code: str
    file: str | None
    is_skipped: bool


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    blocks = []
    for fence in FENCE.finditer(text):
        indent, _, language, code = fence.groups()
        before = text[: fence.start()]
        marker = MARKER.search(before)
        direction, argument = marker.groups() if marker else (None, None)
        block = Block(
            line=before.count("\n") + 1,
            language=language.strip(),
            code=re.sub(f"(?m)^{indent}", "", code),
            file=argument if direction == "file" else None,
            is_skipped=direction == "skip",
        )
        if block.file:
            assert f"`{block.file}`" in before, f"line {block.line}: the page does not tell the reader the file's name"
        blocks.append(block)

    assert not re.search("```|~~~", FENCE.sub("", text)), "a fence is not closed, or does not start its line"
    marked = [block for block in blocks if block.file or block.is_skipped]
    assert len(re.findall(r"<!--\s*test", text)) == len(marked), "a marker is misspelt, or not right before a block"
    for index, block in enumerate(blocks):
        if block.file:
            is_used = any(block.file in later.code for later in blocks[index + 1 :])
            assert is_used, f"line {block.line}: no later block uses {block.file}, so nothing tests it"
    return blocks


def shortened(code):
    for pattern, replacement in SHORTENINGS:
        code = re.sub(pattern, replacement, code)
    return code


def run(*words):
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"exit status {done.returncode} from:\n{words[-1]}\n{done.stdout}{done.stderr}"


def check_commands(script):
    """The shell can parse it, rlsmith has its flags, and the scripts that it names exist."""
    run("bash", "-n", "-c", script)
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for word in words:
            if word.startswith(("benchmarks/", "examples/", "scripts/")):
                assert (ROOT / word.split(":")[0]).exists(), f"there is no {word}"
        if words and words[0] in ("rlsmith", "scripts/rlsmith"):
            # The arguments before --help are still parsed, and refused if they are wrong.
            run("rlsmith", *words[1:], "--help")


def check_without_running(block):
    if block.language == "sh":
        check_commands(block.code)
    elif block.language == "python":
        compile(block.code, "block.py", "exec")
    elif block.language == "toml":
        tomllib.loads(block.code)


def follow(block):
    code = shortened(block.code)
    if block.is_skipped:
        check_without_running(block)
    elif block.file:
        check_without_running(block)
        Path(block.file).write_text(code, encoding="utf-8")
    elif block.language == "sh":
        run("bash", "-euo", "pipefail", "-c", code)
    elif block.language == "python":
        Path("block.py").write_text(code, encoding="utf-8")
        run("python", "block.py")
    elif block.language == "c":
        Path("block.c").write_text(code, encoding="utf-8")
        run("cc", "-std=c99", "-Wall", "-Werror", "-c", "block.c")
    else:
        assert block.language == "text", f"`{block.language}` cannot be run; mark the block as a file, or skip it"


@pytest.fixture
def checkout(monkeypatch):
    """Fills the scratch folder with what the pages refer to, and puts the installed package's commands first."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for folder in ("examples", "benchmarks/zoo"):
        shutil.copytree(ROOT / folder, folder, ignore=shutil.ignore_patterns("__pycache__", "runs"))
    for script in [*Path("examples").rglob("*.py"), Path("examples/clock/task.toml")]:
        script.write_text(shortened(script.read_text(encoding="utf-8")), encoding="utf-8")


def name_of(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_reader_can_follow_the_page(page, checkout):
    for block in blocks_of(page):
        try:
            follow(block)
        except (AssertionError, SyntaxError, ValueError, subprocess.TimeoutExpired) as error:
            message = f"{name_of(page)}:{block.line}: {error}"
            raise pytest.fail.Exception(message, pytrace=False) from None


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_within_the_project_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            assert target.exists(), f"{name_of(page)} links to {path}, which does not exist"
            if anchor:
                assert anchor in anchors_of(target), f"{name_of(page)} links to {path}#{anchor}, which is no heading"
