"""Variations reach the environment, in the right roles, and curricula choose among them."""

import json
import os
from pathlib import Path

import lamps
import pytest
import rlsmith

TASK = f"""
env = '{__file__}:Logged'
[[variation]]
name = "easy"
args = {{ size = {{ choices = ["small", "large"] }} }}
[[variation]]
name = "hard"
args = {{ size = "huge" }}
options = {{ wind = {{ low = 1.0, high = 2.0 }}, route = [1, 2] }}
target = true
[[variation]]
args = {{ size = "huge" }}
options = {{ wind = 9 }}
held_out = true
"""


class Logged(lamps.Lamps):
    alive = 0

    def __init__(self, size):
        assert size != "vast", "too vast"
        self.size = size
        Logged.alive += 1

    def reset(self, *, seed=None, options=None):
        self.start = [seed, self.size, options, Logged.alive]
        return super().reset(seed=seed)

    def step(self, action):
        if self.round == 0:
            with Path(os.environ["MARKS"], "resets").open("a") as log:
                print(json.dumps(self.start), file=log)
        return super().step(action)

    def close(self):
        Logged.alive -= 1


@pytest.mark.parametrize("more", [[], ["--max-envs", 2]])
def test_each_role_plays_its_own_variations(command, more):
    Path("task.toml").write_text(TASK)
    result = command.json("fit", "task.toml", "--trials", 4, "--trial-steps", 800, "--algo", "ppo", "--jobs", 1, *more)
    resets = [json.loads(line) for line in Path("resets").read_text().splitlines()]
    # Seeds show the role. The first look at the environment plays validation's variations on training seeds.
    test, validation, training = (
        [reset[1:3] for reset in resets if low < reset[0] < high] for low, high in [(0, 5e8), (5e8, 1e9), (1e9, 2e9)]
    )
    assert {json.dumps(each) for each in test} == {'["huge", {"wind": 9}]'}
    assert all(
        size == "huge" and 1 <= options["wind"] <= 2 and options["route"] == [1, 2] for size, options in validation
    )
    assert {size for size, options in training if options is None} == {"small", "large"}
    winds = [options["wind"] for _, options in training if options]
    assert 1 <= min(winds) < 1.1 and 1.9 < max(winds) <= 2
    assert not more or max(reset[3] for reset in resets) == 2

    trials = rlsmith.resume(result["run"], progress=False).trials
    assert {trial["config"]["curriculum"] for trial in trials[:2]} == {"learnability", "replay"}
    assert "hard, wind 1.000 to 1.333" in Path(result["run"], "report.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("low = 1.0", "low = 3.0", "line 9, column 20: a range needs two numbers"),
        ("target = true", "target = 'yes'", "`target` must be true or false"),
        ("held_out", "heldout", "did you mean `held_out`"),
        ('"huge" }\noptions = { wind = 9', '{ choices = ["huge", "vast"] } }\noptions = { wind = 9', "too vast"),
        ('"hard"', '"easy"', "two variations are named"),
        (f"{__file__}:Logged'", f"{lamps.__file__}:vector'\n[[variation]]", "a vector environment"),
    ],
)
def test_mistakes_in_variations_are_named(command, old, new, words):
    text = TASK.replace(old, new)
    Path("task.toml").write_text(text.split("name =")[0] if "vector" in new else text)
    assert words in command.refusal("check", "task.toml")


def test_a_curriculum_needs_variations(command):
    assert "needs variations" in command.refusal("fit", "CartPole-v1", "--curriculum", "replay")
