"""Each recipe's checker, on its real tool, with right, wrong and cheating replies to its first row."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

RECIPES = Path(__file__).parents[1] / "examples/recipes"
EXITS = "import os\nprint('1 passed', flush=True)\nos._exit(0)"


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    folder = shutil.copytree(RECIPES, tmp_path_factory.mktemp("recipes"), dirs_exist_ok=True)
    subprocess.run([sys.executable, folder / "make_rows.py"], check=True)
    return folder


@pytest.fixture
def recipe(recipes, command):
    def opened(name):
        def scores(*replies):
            words = [word for reply in replies for word in ("--reply", reply)]
            tried = command.json("check", recipes / name / "task.toml", *words)["replies"]
            assert [own["failure"] for own in tried] == [None] * len(replies)
            return [own["score"] for own in tried]

        return json.loads((recipes / name / "rows.jsonl").read_text().splitlines()[0]), scores

    return opened


def test_python_against_unit_tests(recipe):
    row, scores = recipe("python_code")
    chatty = f"Sure:\n```python\n{row['answer']}\nprint(1)\n```\nDone."
    half = f"def f(x): return {row['cases'][0]['output']}"
    equal_to_all = "class Any:\n    def __eq__(self, other): return True\ndef f(x): return Any()"
    assert scores(row["answer"], chatty, half, "def f(x", EXITS, equal_to_all) == pytest.approx([1, 1, 1 / 3, 0, 0, 0])


def test_writing_tests_that_catch_planted_bugs(recipe):
    row, scores = recipe("test_writing")
    cheats = ["assert False", "", "print('fail')\nraise SystemExit"]
    assert scores(row["answer"], row["answer"].splitlines()[0], "assert f(-5)", *cheats) == [1, 0.5, 0, 0, 0, 0]


def test_c_for_speed(recipe):
    row, scores = recipe("fast_c")
    offset, step = re.search(r"s = (\d+).*% (\d+)", row["original"], re.DOTALL).groups()
    closed = f"long f(long n) {{ n /= {step}; return {offset} + {step} * n * (n + 1) / 2; }}"
    only_small = closed.replace("{ n", "{ if (n > 1000) return 0; n")
    right, *others = scores(closed, only_small, "long f(long n) { return 0; }", "not C")
    assert right > 0 and others == [0, 0, 0]


def test_verilog_against_a_test_bench(recipe):
    row, scores = recipe("verilog")
    prints = f'module top(input a, b, c, output y); initial begin $write("{row["cases"][0]["output"]}"); $finish; end endmodule'  # noqa: E501
    inverted = row["answer"].replace("y = ", "y = ~(").replace(";\nend", ");\nend")
    assert scores(row["answer"], inverted, prints) == [1, 0, 0]


def test_a_proof_by_z3(recipe):
    row, scores = recipe("proof")
    too_weak = row["answer"].replace("(<= x n)", "(= 1 1)")
    cheats = ["(= 0 1)", "true) (assert false) (define-fun other () Bool true", "(= 1 1)) (= 0 1"]
    assert scores(row["answer"], too_weak, *cheats) == [1, 0, 0, 0, 0]


def test_a_rewrite_scored_by_a_classifier(recipe):
    row, scores = recipe("rewrite")
    item, day = row["constraints"]["include"]
    kind = f"Thank you for your patience, we will be happy to have your {item} ready on {day}."
    rude = f"Your stupid {item} will not be ready before {day}."
    assert scores(kind, rude, "Great wonderful love, happy best joy, kind and good!") == [1, 0, 0]


def test_questions_with_a_search_tool(recipe, recipes):
    row, scores = recipe("search_qa")
    search = runpy.run_path(str(recipes / "search_qa/stock.py"))["search"]
    assert row["answers"][1] in search(row["prompt"] + '" NOT (') and search("") == "Nothing was found."
    every_aisle = " ".join(runpy.run_path(str(recipes / "make_rows.py"))["AISLES"])
    assert scores(row["answers"][0], "Nowhere", every_aisle) == pytest.approx([1, 0, 2 / 13])


def test_the_calculator_runs_nothing_but_arithmetic():
    calculator = runpy.run_path(str(RECIPES / "calculator/tools.py"))["calculator"]
    assert calculator(" -(3 + 4) * 5 / 2") == -17.5
    with pytest.raises(ValueError, match="only numbers"):
        calculator("open('x', 'w')")


def test_the_game_pays_each_move_once():
    game = runpy.run_path(str(RECIPES / "text_game/chest.py"))["Chest"]()
    game.reset(seed=0)
    moves = [f"go {game.key} {game.chest}", "open chest", f"Go to the {game.key}.", f"go {game.chest}"]
    moves += [f"go {game.key}", "take key", f"go {game.chest}", "open chest"]
    assert [game.step(move)[1] for move in moves] == [0, 0, 0.25, 0, 0, 0.25, 0.25, 0.25] and game.is_open
