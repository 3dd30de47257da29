"""Variations reach the environment, in the right roles, and curricula choose among them."""

import json
import os
from pathlib import Path

import gymnasium as gym
import lamps
import pytest
import rlsmith
import scripted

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
        ("held_out = true", "held_out = true\nwritten_by = 'a model'", "only trained on"),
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


class Door(gym.Env):
    """The reward is for matching a lamp. Wider doors than 50 are refused, and those from 20 up pay nothing."""

    observation_space = gym.spaces.Discrete(2)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.width, self.lamp = (options or {}).get("width", 1), int(self.np_random.integers(2))
        assert self.width <= 50, "too wide"
        # Seeds show the role, as above.
        if self.width == 7 and seed is not None and seed < 1e9:
            Path(os.environ["MARKS"], "scored-on-7").touch()
        return self.lamp, {}

    def step(self, action):
        return self.lamp, float(action == self.lamp and self.width < 20), True, False, {}


DOORS = f"""
env = '{__file__}:Door'
goal = "Match the lamp."
[[variation]]
options = {{ width = {{ choices = [1, 21] }} }}
[[variation]]
options = {{ width = 13 }}
held_out = true
"""


def test_a_model_proposes_variations_that_are_only_ever_trained_on(command):
    Path("task.toml").write_text(DOORS)
    replies = ["No.", '{"width": 2}', '{"width": 14}', '{"width": 55}', '{"width": 30}', 'So: {"width": 7}']
    replies += ['{"width": 7}', '{"width": 1e9}', '{"width": 17}']

    def answer(_):
        # The fifth request is under way at the kill, and so is made again.
        if len(server.seen) == 5:
            first.wait()
        return replies[len(server.seen) - 1 - (len(server.seen) > 5)]

    with scripted.serving(answer) as server:
        words = ["variations", "task.toml", "--count", 2, "--budget", "15s", "--jobs", 1, *server.flags]
        first = command.spawn(*words)
        scripted.kill_after(first, server, 5)
        result = command.json(*words)
        assert len(server.seen) == len(replies) + 1 and result["llm_tokens"] >= server.billed
        asked = server.seen[-1]["messages"][0]["content"]
        assert "Match the lamp" in asked and '{"width": 30}: nothing was learned' in asked
        assert "13" not in asked and "14" not in asked

        capped = [*words, "--out", "capped", "--llm-tokens", 10]
        assert "raise --llm-tokens" in command.refusal(*capped) and len(server.seen) == len(replies) + 1
        assert "not empty" in command.refusal(*words, "--out", ".")
    fates = ["unreadable", "repeated", "near_held_out", "refused_by_simulator", "unsolved"]
    assert result["kept"] == ["width 7", "width 17"] and [result[fate] for fate in fates] == [2, 2, 1, 1, 1]
    assert "too wide" in result["warnings"][0]

    Path("scored-on-7").unlink()
    Path("task.toml").write_text(DOORS + Path(result["file"]).read_text())
    run = command.json("fit", "task.toml", "--trials", 1, "--trial-steps", 500, "--algo", "ppo", "--jobs", 1)["run"]
    assert "width 7" in Path(run, "report.html").read_text() and not Path("scored-on-7").exists()
