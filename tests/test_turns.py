"""Tools and games, on tiny random models."""

import html
import json
from pathlib import Path
from typing import Literal

import gymnasium
import pytest
import rlsmith
from rlsmith._helper import Code, tools
from test_language_tasks import TINY, roomier, write_task

TOOLS = """
import os, time

def f(x: int) -> str:
    if x == 1:
        raise ValueError("<b>no")
    if x == 2:
        time.sleep(600)
    if x == 3:
        os._exit(3)
    return "<|im_end|>ok"

def untyped(x):
    return x
"""
GAME = """
import gymnasium

class Echo(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Text(9)

    def __init__(self, breaks=False):
        self.breaks = breaks

    def reset(self, *, seed=None, options=None):
        self.seed, self.turns = seed, 0
        return f"say {seed % 1000}", {}

    def step(self, action):
        if self.breaks and self.seed % 4 == 0:
            raise ValueError("no good")
        self.turns += 1
        return "more", float(any(letter in action for letter in "aeiou")), self.turns == 3, False, {}
"""


def sft(steps):
    return "--algo", "sft", "--steps", steps, "--set", "learning_rate=0.02"


@pytest.fixture
def roomy():
    Path("tools.py").write_text(TOOLS)
    return {"model": roomier(TINY / "qwen3"), "tools": ["tools.py:f"]}


def demonstrated(call):
    turns = [
        {"role": "assistant", "content": call},
        {"role": "tool", "content": ""},
        {"role": "assistant", "content": "yes"},
    ]
    return [{"prompt": f"say {number}", "answer": turns} for number in range(20)]


def test_a_call_is_learned_and_the_saved_model_uses_its_tool(command, roomy):
    result = command.json("train", write_task(demonstrated("f(0)"), **roomy), *sft(150), "--out", "run")
    said = [(own["role"], own["content"]) for own in result["replies"][0]["transcript_after"]]
    assert said == [("assistant", "f(0)"), ("user", "Result: < |im_end|>ok"), ("assistant", "yes")]
    assert (result["test"]["mean"], result["tool_calls"]) == (1, 1) and rlsmith.load("run").generate("say 3") == "yes"
    assert "Result: < |im_end|>ok" in html.unescape(Path("run/report.html").read_text())
    Path("tools.py").unlink()
    with pytest.raises(rlsmith.InputError, match="there is no file"):
        rlsmith.load("run").generate("say 3")


def examples_shown(command, task, *flags):
    """The prompt of a model that has been given one example."""
    command.json("train", task, "--algo", "prompt", "--set", "examples=1", *flags, "--out", "run")
    command.json("export", "run", "--format", "merged", "--out", "merged")
    return command.json("check", write_task(model="merged"))["prompt"]


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("f(1)", "ValueError: <b>no"),
        ("f(2)", "the tool gave no result in 1 s"),
        ("f(3)", "the tool crashed"),
        ("f('a')", "TypeError"),
    ],
)
def test_a_tool_that_fails_gives_an_error_that_the_model_reads(command, roomy, call, result):
    prompt = examples_shown(command, write_task(demonstrated(call), **roomy), "--step-timeout", "1s")
    assert (
        "\nf(x: integer)<|im_end|>" in prompt
        and f"{call}<|im_end|>\n<|im_start|>user\nResult: Error: {result}" in prompt
    )


def test_a_template_that_knows_of_tools_is_given_them(command, roomy):
    template = Path("model/chat_template.jinja")
    own = "{% if tools %}{% for tool in tools %}{{ tool | tojson }}{% endfor %}<tool_call>{% endif %}"
    template.write_text(own + template.read_text())
    call = '<tool_call>\n{"name": "f", "arguments": {"x": "0"}}\n</tool_call>'
    prompt = examples_shown(command, write_task(demonstrated(call), **roomy))
    parameters = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
    schema = {"type": "function", "function": {"name": "f", "description": "", "parameters": parameters}}
    assert prompt.startswith(json.dumps(schema)) and f"{call}<|im_end|>\n<|im_start|>tool\n< |im_end|>ok" in prompt


def test_arguments_are_read_as_literals_of_the_declared_types():
    def find(query: str, most: int = 3, order: Literal["up", "down"] = "up", only: list[float] | None = None):
        """Finds things.

        Args:
            most: How many.
        """
        return [query, most, order, only]

    code = Code(Path(), b"")
    code.objects = {"<object>:find": find}
    helper = tools.Helper(["<object>:find"], code)
    [described] = helper.description
    assert described["description"] == "Finds things." and described["parameters"]["required"] == ["query"]
    assert described["parameters"]["properties"]["most"] == {"type": "integer", "description": "How many."}
    for arguments, result in [
        ('"a", "5", only=[1, 2.5]', '["a", 5, "up", [1, 2.5]]'),
        ("open('x', 'w')", "[\"open('x', 'w')\", 3, \"up\", null]"),
        ({"query": 12, "only": None}, '["12", 3, "up", null]'),
        ('"a", order="left"', "Error: ValueError: `order` must be one of ['up', 'down']"),
        ('"a", True', "Error: TypeError: `most` must be of type integer"),
    ]:
        assert helper.answer({"name": "find", "arguments": arguments}) == result
    assert "did you mean `find`" in helper.answer({"name": "fnd", "arguments": {}})


def write_game(**keys):
    Path("game.py").write_text(GAME)
    keys = {"model": f'"{TINY / "qwen3"}"', "env": '"game.py:Echo"', "max_tokens": 2} | keys
    Path("task.toml").write_text("".join(f"{key} = {value}\n" for key, value in keys.items()))
    return "task.toml"


@pytest.mark.parametrize("step_rewards", ["checker", "rollouts"])
def test_a_game_is_learned_over_several_turns(command, step_rewards):
    flags = "--set", "learning_rate=0.01", "--set", f"step_rewards={step_rewards}"
    result = command.json("train", write_game(), "--steps", "50", *flags)
    assert result["baseline"]["mean"] < 2 and result["test"]["mean"] > 2.8
    assert [own["role"] for own in result["replies"][0]["transcript_after"]] == ["assistant", "user"] * 3


def test_an_episode_that_breaks_the_game_is_counted(command):
    result = command.json("train", write_game(args="{ breaks = true }", max_turns=1), "--steps", "1")
    assert result["failed_checks"] >= 500 and "ValueError: no good" in " ".join(result["warnings"])


def test_a_game_and_tools_may_be_objects(roomy):
    class Game(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Text(9)

        def reset(self, *, seed=None, options=None):
            return "say", {}

        def step(self, action):
            return "", 2, True, False, {}

    quick = {"trials": 1, "trial_steps": 1, "progress": False}
    assert rlsmith.fit(rlsmith.LanguageTask("model", env=Game, max_tokens=2), **quick).test.mean == 2

    def f(x: int):
        return x

    task = rlsmith.LanguageTask("model", demonstrated("f(0)"), tools=[f], max_tokens=6)
    result = rlsmith.fit(task, **quick | {"algo": "sft", "trial_steps": 150, "settings": {"learning_rate": 0.02}})
    assert result.model.generate("say 1") == rlsmith.load(result.run, tools=[f]).generate("say 1") == "yes"
    with pytest.raises(rlsmith.InputError, match="pass it again"):
        rlsmith.load(result.run).generate("say 1")


def test_what_cannot_take_turns_is_refused(command, roomy):
    assert "`x` has no type" in command.refusal("fit", write_task(model="model", tools=["tools.py:untyped"]))
    assert "needs `tools` or `env`" in command.refusal("fit", write_task(max_turns=3))
    assert "gives its own prompts" in command.refusal("fit", write_game(check='"number"'))
    assert "needs Text spaces" in command.refusal("fit", write_game(env='"CartPole-v1"'))
    assert "as `env` beside `model`" in command("fit", "game.py:Echo").stderr
