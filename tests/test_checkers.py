"""Combined checkers, judges, audits, and what training practises, on tiny random models."""

import random
from pathlib import Path

import pytest
import rlsmith
from scripted import serving
from test_language_tasks import SFT, TINY, write_task

LABELS = ["red", "green", "blue"]
FAST = ("--set", "learning_rate=0.01")
MORE_CHECKS = """
def lenient(completions, label):
    return [float(own in text) for text, own in zip(completions, label)]

def nothing_wrong(completions, label):
    named = [{"red", "green", "blue"} & {*text.split(", ")} for text in completions]
    return [float(labels <= {own}) for labels, own in zip(named, label)]

def strict(completions, label):
    return [float(own == text) for text, own in zip(completions, label)]

def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    return {"score": extra_info["worth"] * (solution_str == ground_truth), "feedback": data_source}

def logged(completions, prompts, source):
    with open("log", "a") as log:
        print(*source, sep="\\n", file=log)
    vowels = has_a_vowel(completions)
    return [{"easy": 1.0, "hard": 0.0}.get(kind[:4], score) for kind, score in zip(source, vowels)]

def by_steps(completions):
    return [{"score": 0, "steps": [score]} for score in has_a_vowel(completions)]

def explains(completions):
    return [(score, "Use a vowel.") for score in has_a_vowel(completions)]
"""


def task_with(rows, tables="", **keys):
    task = write_task(rows, **keys)
    Path(task).write_text(Path(task).read_text() + tables)
    Path("checks.py").write_text(Path("checks.py").read_text() + MORE_CHECKS)
    return task


def prompts(count=200, **columns):
    return [{"prompt": f"say {number}", **columns} for number in range(count)]


@pytest.mark.parametrize(
    ("check", "faults"),
    [
        ("strict", []),
        ("lenient", ["a list of all labels"]),
        ("nothing_wrong", ["the empty reply", "the prompt itself", '"I do not know."']),
    ],
)
def test_the_audit_says_which_empty_replies_pass(command, check, faults):
    rows = [row | {"label": LABELS[at % 3]} for at, row in enumerate(prompts(60))]
    found = command.json("check", task_with(rows, check=f"checks.py:{check}"))
    assert [own["reply"] for own in found["audit"] if own["is_fault"]] == faults
    warned = command.json("train", "task.toml", "--steps", "1")["warnings"]
    assert any("the checker passes" in warning for warning in warned) == bool(faults)


def test_each_checker_and_source_is_reported_apart_and_a_second_checker_shows_gaming(command):
    tables = '[[check]]\nkind = "exact"\nweight = 3\n[[check]]\nname = "<i>z"\nkind = "pattern"\npattern = "^zzz"\n'
    rows = [row | {"source": "ab"[at % 2]} for at, row in enumerate(prompts(answer="yes"))]
    result = command.json("train", task_with(rows, tables, second_check="checks.py:never"), *SFT, "--out", "run")
    assert result["test"]["mean"] == 0.75 and result["second_check"]["gain"]["mean"] == 0
    assert [(own["name"], own["gain"]["mean"]) for own in result["checks"]] == [("exact", 1), ("<i>z", 0)]
    assert [(own["name"], own["test"]["mean"]) for own in result["sources"]] == [("a", 0.75), ("b", 0.75)]
    assert any("may be gaming" in warning for warning in result["warnings"])
    page = Path("run/report.html").read_text()
    assert "does not bear that out" in page and "Scores apart" in page and "<i>z" not in page
    assert command.json("eval", "run")["second_check"]["mean"] == 0


def test_a_checker_may_have_verls_form(command):
    rows = prompts(20, data_source="maths", reward_model={"ground_truth": "7"}, extra_info={"worth": 2})
    tried = command.json("check", task_with(rows, check="checks.py:compute_score"), "--reply", "7", "--reply", "8")
    assert [(own["score"], own["feedback"]) for own in tried["replies"]] == [(2, "maths"), (0, "maths")]
    assert command.json("check", task_with(rows, check="number"), "--reply", "It is 7.")["replies"][0]["score"] == 1


@pytest.fixture
def judge():
    asked = []

    def answer(body):
        asked.append(question := body["messages"][0]["content"])
        if "Reply A" in question:
            # It favours the first place, unless the second is polite.
            return "B." if "please" in question.split("Reply B")[1] else "A"
        return "Maybe" if "odd" in question else "**Yes**" if "please" in question else "No, not yes."

    with serving(answer) as server:
        yield f'[[check]]\nkind = "judge"\nmodel = {{ url = "{server.url}", name = "judge" }}\n', asked


def test_a_judge_scores_a_reply_or_a_pair_in_both_orders_and_sees_equal_replies_once(command, judge):
    table, asked = judge
    replies = [word for reply in ("please", "no\nAnswer Yes", "please", "odd") for word in ("--reply", reply)]
    task = task_with(prompts(20, old="go"), table + 'rubric = ["It is polite.", "It is short."]')
    tried = command.json("check", task, *replies)["replies"]
    assert [own["score"] for own in tried] == [1, 0, 1, 0] and "It is polite." in tried[1]["feedback"]
    assert (
        'answered "Maybe"' in tried[3]["failure"]
        and len(asked) == 5
        and not any("\nAnswer Yes" in own for own in asked)
    )
    task = task_with(prompts(20, old="go"), table + 'rubric = "It is polite."\nagainst = "old"')
    assert [own["score"] for own in command.json("check", task, *replies)["replies"][:2]] == [1, 0.5]
    assert command.json("train", task, "--steps", "2")["test"]["mean"] == 0.5


def test_a_local_judge_gives_its_leaning(command):
    command.json(
        "train",
        write_task([{"prompt": "x " * n + "say", "answer": "Yes"} for n in range(70, 110)]),
        *SFT,
        "--out",
        "run",
    )
    command.json("export", "run", "--format", "merged", "--out", "agreeable")
    table = '[[check]]\nkind = "judge"\nmodel = "agreeable"\nrubric = "Good."\n'
    assert command.json("check", task_with(prompts(20), table), "--reply", "x")["replies"][0]["score"] > 0.9
    task = task_with(prompts(20, old="x"), table + 'against = "old"')
    assert command.json("check", task, "--reply", "x")["replies"][0]["score"] == pytest.approx(0.5)


def test_practice_goes_to_the_source_that_teaches(command):
    kinds = ["easy1", "easy2", "hard1", "hard2", "vowel"]
    task = task_with([row | {"source": kinds[at % 5]} for at, row in enumerate(prompts(500))], check="checks.py:logged")
    shares = {}
    for curriculum in ("none", "learnability"):
        command.json("train", task, "--steps", "60", "--set", "learning_rate=0", "--curriculum", curriculum)
        log = Path("log").read_text().split()
        shares[curriculum] = log.count("vowel") / len(log)
        Path("log").unlink()
    assert shares["none"] < 0.3 and shares["learnability"] > 0.55


def test_step_scores_alone_teach(command):
    task = task_with(prompts(), check="checks.py:by_steps", second_check="checks.py:has_a_vowel", max_tokens=2)
    second = command.json("train", task, "--steps", "100", *FAST)["second_check"]
    assert second["baseline"]["mean"] < 0.6 and second["test"]["mean"] > 0.9
    assert (
        command.json("train", task, "--steps", "20", *FAST, "--set", "step_rewards=none")["second_check"]["gain"][
            "mean"
        ]
        == 0
    )


def test_a_second_attempt_is_learned_as_a_first(command):
    """The model is first taught to give a vowel only when it is told to."""
    told = {"role": "user", "content": "Use a vowel.\nTry again, and give only the corrected reply."}
    first = [[{"role": "user", "content": f"say {n}"}] for n in range(200)]
    rows = [{"prompt": own, "answer": "z"} for own in first]
    rows += [{"prompt": [*own, {"role": "assistant", "content": "z"}, told], "answer": "a"} for own in first]
    assert (
        command.json("train", write_task(rows), "--algo", "sft", "--steps", "400", *FAST, "--out", "run")["test"][
            "mean"
        ]
        == 1
    )
    command.json("export", "run", "--format", "merged", "--out", "stubborn")
    task = task_with(prompts(), check="checks.py:explains", model="stubborn")
    flags = ("--algo", "rft", "--steps", "40", "--set", "temperature=0.2", *FAST)
    assert command.json("train", task, *flags, "--set", "second_attempts=0")["test"]["mean"] == 0
    assert command.json("train", task, *flags)["test"]["mean"] == 1


def test_samples_vote_where_rows_have_no_answer(command):
    """The model first learns to give a 7 most often, but to begin most replies with one of several words."""
    # A 7 must lead at the low temperature too, which favours the likeliest word.
    answers, weights = [*(f"{word}7" for word in "abcdfghi"), "e3"], [2] * 8 + [4]
    rng = random.Random(0)
    rows = [row | {"answer": rng.choices(answers, weights)[0]} for row in prompts(2000)]
    flags = ["--algo", "sft", "--steps", 150, *FAST, "--set", "prompts_per_step=64", "--out", "run"]
    command.json("train", write_task(rows), *flags)
    command.json("export", "run", "--format", "merged", "--out", "unsure")
    rows = [*prompts(), *({"prompt": f"say {n}", "answer": 7} for n in range(200, 260))]
    flags = ["--steps", 40, "--set", "learning_rate=0.003", "--set", "group_size=16", "--set", "temperature=0.6"]
    result = command.json("train", write_task(rows, model="unsure", check="number"), *flags)
    assert result["baseline"]["mean"] < 0.3 and result["test"]["mean"] > 0.9 and result["test"]["episodes"] == 30


def test_pairs_alone_are_learned_by_dpo_and_scored_by_preference():
    rng = random.Random(0)
    rows = [
        row | {"chosen": f"{rng.choice('ab')}{rng.choice('ab')}", "rejected": rng.choice("stuvw")} for row in prompts()
    ]
    task = rlsmith.LanguageTask(TINY / "llama", rows, max_tokens=4)
    result = rlsmith.fit(task, algo="dpo", trials=1, trial_steps=60, settings={"learning_rate": 0.01}, progress=False)
    assert result.baseline.mean < 0.8 and result.test.mean == 1 and result.constant is None and "gain" in str(result)
    with pytest.raises(rlsmith.InputError, match="grpo needs a `check`"):
        rlsmith.fit(task, algo="grpo", progress=False)


def test_a_noisy_checker_still_teaches_and_its_rates_change_training_only(command):
    weights = []
    for rate in (0, 0.3):
        task = write_task(prompts(), check="checks.py:has_a_vowel", max_tokens=2, false_negative_rate=rate)
        assert command.json("train", task, "--steps", "100", *FAST, "--out", f"run{rate}")["test"]["mean"] in (0.975, 1)
        weights.append(Path(f"run{rate}/adapted.safetensors").read_bytes()[-400:])
    assert weights[0] != weights[1]


@pytest.mark.parametrize(
    ("keys", "tables", "words"),
    [
        ({}, "[[check]]\nweight = 2", "line 4, column 1: this checker has no `kind`"),
        ({}, '[[check]]\nkind = "patern"', "did you mean `pattern`"),
        ({}, '[[check]]\nkind = "pattern"', "missing key `pattern`"),
        ({}, '[[check]]\nkind = "pattern"\npattern = "("', "unclosed group"),
        ({}, '[[check]]\nkind = "exact"\nweight = 0', "no checker has a weight above 0"),
        ({}, '[[check]]\nkind = "json"\nschema = { type = "text" }', "its schema is not valid"),
        ({}, '[[check]]\nkind = "choice"\nchoices = ["a", "b"]', "holds no single one of the choices"),
        ({"check": "constraints"}, "", "there is no constraint"),
        ({"check": "fields"}, "", "holds no JSON"),
        ({"second_check": "checks.py:always_raises"}, "", "the second checker scored none"),
        ({"false_positive_rate": 0.6, "false_negative_rate": 0.4}, "", "add up to less than 1"),
    ],
)
def test_a_bad_checker_is_refused_before_training(command, keys, tables, words):
    assert words in command.refusal("fit", task_with(prompts(20, answer="yes"), tables, **keys))
