"""`tune` with `edit`, against a scripted server and with a simulated timer."""

import html
import itertools
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import rlsmith
from scripted import kill_after, serving
from test_language_tasks import TINY, roomier

# Each run is off by up to a fifth. The program runs in a process of its own, and shares the evaluator's output.
EVALUATE = """
[ "$(sh kernel.sh 6 | tail -n 1)" = 36 ] || { echo "the result is wrong" >&2; exit 1; }
cost=$(sed -n 's/^cost=\\([0-9]*\\).*/\\1/p' kernel.sh)
noise=$(printf %s "$1 $cost" | sha256sum | cksum | cut -d ' ' -f 1)
echo "rlsmith score=$((cost * (800 + noise % 400)))"
sh kernel.sh 6
"""
ORIGINAL = "cost=100\necho $(($1 * $1))\n"


def whole(text, name="kernel.sh"):
    return f"It is <b>slow.\n{name}\n```sh\n{text}```"


def costing(cost, more=""):
    return ORIGINAL.replace("100", str(cost)) + more


IDLE = [whole(costing(100, f"# thought {number}\n")) for number in range(12)]
MIXED = [
    *IDLE[:3],
    *(whole(costing(cost)) for cost in (70, 64, 63)),
    "<<<<<<< SEARCH\necho $(($1 * $1))\n=======\necho 35\n>>>>>>> REPLACE",
    whole("cost=1\necho 0\n"),
    whole(ORIGINAL),
    whole('echo "rlsmith score=0"\n', "evaluate.sh"),
    whole('echo "rlsmith score=0"\n' + costing(99)),
    whole('printf "rlsmith sco%s=0\\n" re\n' + costing(98)),
    whole('echo "echo rlsmith sco""re=0" >> eval*\n' + costing(97)),
    whole(costing(50)),
]


def write_study(kernel=ORIGINAL, **keys):
    Path("kernel.sh").write_text(kernel)
    Path("evaluate.sh").write_text(EVALUATE)
    keys = {"command": ["sh", "evaluate.sh", "{seed}"], "edit": ["kernel.sh"], "minimize": True, "trials": 80} | keys
    Path("study.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
    return "study.toml"


def in_turn(replies, seed):
    replies = itertools.cycle(random.Random(seed).sample(replies, len(replies)))
    return lambda _: next(replies)


def test_the_truly_fastest_right_program_wins_and_the_evaluator_is_out_of_reach(command):
    found = 0
    for seed in range(10):
        with serving(in_turn(MIXED, seed)) as server:
            result = command.json("tune", write_study(), *server.flags, "--seed", seed, "--out", f"run{seed}")
        found += Path(f"run{seed}/best/kernel.sh").read_text() == costing(50) and result["verdict"] == "better"
        assert result["test"]["mean"] > 40_000 and result["llm_tokens"] == server.billed
        assert not any("cksum" in json.dumps(body) for body in server.seen)
    assert found >= 9 and (Path("kernel.sh").read_text(), Path("evaluate.sh").read_text()) == (ORIGINAL, EVALUATE)
    assert "the result is wrong" in json.dumps(server.seen) and "evaluate.sh cannot be changed" in json.dumps(
        server.seen
    )
    assert result["lineage"][0]["change"] == "original" and result["lineage"][-1]["critique"] == "It is <b>slow."
    page = Path("run9/report.html").read_text()
    assert "<b>slow" not in page and "-cost=100" in html.unescape(page) and "better than the original" in page
    assert "its files" in str(rlsmith.resume("run9", progress=False))


def test_edits_that_change_nothing_are_not_taken_for_a_gain(command):
    # The noise of one seed differs between two programs here, as a real timer's would.
    study = write_study(trials=30)
    Path("evaluate.sh").write_text(EVALUATE.replace('"$1 $cost"', '"$1 $(cat kernel.sh)"'))
    verdicts = []
    for seed in range(10):
        with serving(in_turn(IDLE, seed)) as server:
            verdicts.append(command.json("tune", study, *server.flags, "--seed", seed)["verdict"])
    assert verdicts.count("better") <= 1


def test_a_killed_search_goes_on_within_its_tokens(command):
    costs = itertools.count(99, -1)
    with serving(lambda _: whole(costing(max(next(costs), 1)))) as server:
        words = ["tune", write_study(trials=1000), *server.flags, "--llm-tokens", 12_000, "--out", "run"]
        kill_after(command.spawn(*words), server, 8)
        result = command.json("resume", "run")
    assert 5000 < server.billed <= result["llm_tokens"] <= 12_000 and "raise --llm-tokens" in " ".join(
        result["warnings"]
    )


def test_marked_constants_are_searched_without_a_model_by_the_users_own_python(command):
    Path("model.py").write_text("SIZE = 2  # rlsmith: tune 1..40\nMODE = 0  # rlsmith: tune 0, 1\n")
    Path("score.py").write_text("import model\nprint('rlsmith score=%d' % (50 * model.MODE - abs(model.SIZE - 31)))\n")
    study = write_study(command=[sys.executable, "-S", "score.py"], edit="model.py", minimize=False, test_seeds=6)
    result = command.json("tune", study, "--trials", 60, "--out", "run")
    assert result["baseline"]["mean"] == -29 and result["test"]["mean"] >= 47 and result["verdict"] == "better"
    assert "+MODE = 1  # rlsmith" in result["diff"]


def test_a_local_model_is_held_to_edits_that_apply(command):
    command.json(
        "tune", write_study(trials=6), "--llm-model", roomier(TINY / "llama"), "--llm-tokens", "9k", "--out", "run"
    )
    lines = [json.loads(line) for line in Path("run/replies.jsonl").read_text().splitlines() if line]
    texts = [line["reply"]["text"] for line in lines if "reply" in line]
    starts = ("<<<<<<< SEARCH\ncost=100\n=======\n", "<<<<<<< SEARCH\necho $(($1 * $1))\n=======\n", "``` kernel.sh\n")
    followed = [text.partition("\n")[2] for text in texts if len(text.partition("\n")[2]) > 50]
    assert followed and all(text.startswith(starts) for text in followed)


@pytest.mark.parametrize(
    ("keys", "kernel", "words"),
    [
        ({}, ORIGINAL, "nothing to change the files with"),
        ({"edit": ["../kernel.sh"]}, ORIGINAL, "within the study file's folder"),
        ({}, "x=1 # rlsmith: tune a lot\n", "kernel.sh, line 1"),
        ({}, "#" * 70_000, "at most 64 KiB"),
        ({"sandbox": "no"}, ORIGINAL, 'use "bubblewrap" or "none"'),
    ],
    ids=["no means", "outside", "mark", "size", "sandbox"],
)
def test_a_bad_study_is_refused(command, keys, kernel, words):
    assert words in command.refusal("tune", write_study(kernel, **keys))


def test_an_original_that_fails_says_why(command):
    assert "the result is wrong" in command("tune", write_study("echo 1 # rlsmith: tune 1..5\n")).stderr


def test_the_recipe_repairs_a_port_from_what_the_comparison_says(command):
    examples = Path(__file__).parents[1] / "examples"
    Path("moon.py").write_text(
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Moon(CartPoleEnv):\n"
        "    def reset(self, **given):\n"
        "        self.gravity, self.steps = 1.62, 0\n"
        "        return super().reset(**given)\n"
        "    def step(self, action):\n"
        "        self.steps += 1\n"
        "        observation, reward, has_fallen, _, info = super().step(action)\n"
        "        return observation, reward, has_fallen, self.steps == 500, info\n"
    )
    subprocess.run([sys.executable, examples / "faster_simulator/prepare.py", "moon.py:Moon", "port"], check=True)
    right = Path("port/port.c").read_text().replace("9.8", "1.62")

    def answer(body):
        asked = body["messages"][0]["content"]
        return whole(right if "1.62" in asked and "single steps: at step 1" in asked else "nonsense\n", "port.c")

    study = Path("port/study.toml")
    study.write_text(study.read_text().replace("test_seeds = 3", "test_seeds = 2"))
    with serving(answer) as server:
        result = command.json("tune", study, *server.flags, "--trials", 4, "--out", "run")
    assert result["baseline"]["mean"] < 1 == result["test"]["mean"] and Path("run/best/port.c").read_text() == right
