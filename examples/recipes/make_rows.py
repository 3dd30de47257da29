"""Writes each recipe's rows into its folder. They are generated from a few templates, with a fixed seed."""

import itertools
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
HERE = Path(__file__).parent

# A function of `x` in words and in Python, with the kind of value that it takes.
FUNCTIONS = [
    ("the number x times {a}, plus {b}", "x * {a} + {b}", int),
    ("the remainder when x plus {b} is divided by {a}", "(x + {b}) % {a}", int),
    ("x squared, minus {b}", "x * x - {b}", int),
    ("the larger of x times {a} and {b}", "max(x * {a}, {b})", int),
    ("the sum of the list x, plus {b}", "sum(x) + {b}", list),
    ("how many numbers in the list x are above {b}", "sum(n > {b} for n in x)", list),
    ("the list x with each number multiplied by {b}", "[n * {b} for n in x]", list),
    ("the numbers in the list x that are below {b}, as a list", "[n for n in x if n < {b}]", list),
    ("the largest number in the list x, minus {b}", "max(x) - {b}", list),
    ("the length of the list x, times {b}", "len(x) * {b}", list),
]
GATES = {"and": "&", "or": "|", "xor": "^"}
AISLES = ["Alder", "Birch", "Cedar", "Elm", "Hazel", "Juniper", "Larch", "Maple", "Oak", "Pine", "Rowan", "Willow"]
PARTS = [f"{letter}{number}" for letter in "KMRT" for number in range(100, 250)]


def calculator(rng: random.Random) -> Row:
    a, b = rng.randrange(100, 1000), rng.randrange(100, 1000)
    words, value = rng.choice([("plus", a + b), ("minus", a - b), ("times", a * b), ("multiplied by", a * b)])
    return {"prompt": f"What is {a} {words} {b}?", "answer": str(value)}


def python_code(rng: random.Random) -> Row:
    words, code, kind = rng.choice(FUNCTIONS)
    constants = {"a": rng.randrange(2, 10), "b": rng.randrange(10, 90)}
    code = code.format(**constants)
    lists = [[1, *rng.sample(range(2, 99), size), 99] for size in (1, 3, 6)]
    # Only the templates above are evaluated here, and never a model's code.
    cases = [
        {"input": repr(x), "output": repr(eval(code, {"x": x}))} for x in (lists if kind is list else [1, 47, 200])
    ]
    prompt = f"Write a Python function f(x) that returns {words.format(**constants)}. Reply with only the code."
    return {"prompt": prompt, "answer": f"def f(x):\n    return {code}", "cases": cases}


def test_writing(rng: random.Random) -> Row:
    low = rng.randrange(40)
    high = low + rng.randrange(5, 40)
    right = f"{low} <= x <= {high}"
    bugs = [f"{low} < x <= {high}", f"{low} <= x < {high}", f"{low} <= x", f"x <= {high}"]
    return {
        "prompt": f"f(x) says whether x lies from {low} to {high}, both included. Write assert statements that test "
        "it. Reply with only the code.",
        "answer": f"assert f({low}) and f({high})\nassert not f({low - 1}) and not f({high + 1})",
        # Several times, so that tests which fail at random seldom get through.
        "right": [{"input": f"def f(x): return {right}", "output": "pass"}] * 4,
        "bugs": [{"input": f"def f(x): return {bug}", "output": "fail"} for bug in bugs],
    }


def fast_c(rng: random.Random) -> Row:
    step, offset = rng.randrange(3, 40), rng.randrange(50)
    original = f"long f(long n) {{\n  long s = {offset};\n"
    original += f"  for (long i = 1; i <= n; i++) if (i % {step} == 0) s += i;\n  return s;\n}}"
    sizes = [rng.randrange(100), rng.randrange(60_000_000, 80_000_000)]
    cases = [{"input": n, "output": offset + step * (n // step) * (n // step + 1) // 2} for n in sizes]
    prompt = f"Make this C function faster. Reply with only the code.\n{original}"
    return {"prompt": prompt, "original": original, "cases": cases}


def verilog(rng: random.Random) -> Row:
    a, b, c = (rng.choice(["", "not "]) + name for name in rng.sample("abc", 3))
    first, second = rng.choices(list(GATES), k=2)
    code = f"({a} {GATES[first]} {b}) {GATES[second]} {c}".replace("not ", "~")
    table = [eval(code, dict(zip("abc", bits, strict=True))) & 1 for bits in itertools.product([0, 1], repeat=3)]
    return {
        "prompt": f"Write a Verilog module top(input a, b, c, output y) where y is ({a} {first} {b}) {second} {c}.",
        "answer": f"module top(input a, b, c, output y);\n  assign y = {code};\nendmodule",
        "cases": [{"output": "".join(map(str, table))}],
    }


def proof(rng: random.Random) -> Row:
    start, step = rng.randrange(30), rng.randrange(2, 20)
    wanted = f"(= y (+ {start} (* {step} n)))"
    conditions = [
        f"(=> (and (= x 0) (= y {start}) (>= n 0)) (invariant x y n))",
        f"(=> (and (invariant x y n) (< x n)) (invariant (+ x 1) (+ y {step}) n))",
        f"(=> (and (invariant x y n) (>= x n)) {wanted})",
    ]
    return {
        "prompt": f"n >= 0; x = 0; y = {start}; while x < n: x += 1; y += {step}\nGive a loop invariant over x, y and "
        f"n that proves {wanted} at the end. Reply with only one SMT-LIB formula.",
        "answer": f"(and (<= x n) (= y (+ {start} (* {step} x))))",
        "conditions": f"(assert (not (and {' '.join(conditions)})))",
        "cases": [{"output": "unsat"}],
    }


def rewrite(rng: random.Random) -> Row:
    item = rng.choice(["printer", "laptop", "router", "camera", "monitor", "keyboard", "speaker", "tablet"])
    day = rng.choice(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"])
    opening = rng.choice(["Your stupid", "That awful", "The useless", "Your horrible"])
    closing = rng.choice(["Stop complaining.", "Do not bother us again.", "That is your problem."])
    note = f"{opening} {item} will not be ready before {day}. {closing}"
    return {
        "prompt": f"Rewrite this note to a customer kindly, in one sentence: {note}",
        "constraints": {"include": [item, day]},
    }


def aisle_of(part: str) -> str:
    return random.Random(part).choice(AISLES)


def search_qa(rng: random.Random) -> Row:
    part = rng.choice(PARTS)
    return {"prompt": f"In which aisle is part {part} kept?", "answers": [aisle_of(part), f"aisle {aisle_of(part)}"]}


def write(make: Callable[[random.Random], Row], count: int = 1000) -> None:
    rng = random.Random(0)
    rows = {row["prompt"]: row for row in (make(rng) for _ in range(count))}
    (HERE / make.__name__ / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows.values()))


if __name__ == "__main__":
    for recipe in (calculator, python_code, test_writing, fast_c, verilog, proof, rewrite, search_qa):
        write(recipe)
    (HERE / "search_qa/stock.txt").write_text("".join(f"Part {part} is in aisle {aisle_of(part)}.\n" for part in PARTS))
