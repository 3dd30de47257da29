"""Formulas, task files, and the search for a reward."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import lamps
import numpy as np
import pytest
import rlsmith
from gymnasium.vector import SyncVectorEnv

QUIET = {"algo": "ppo", "no_tune": True, "progress": False}
TASK = f"""
env = '{__file__}:Ladder'
goal = "Reach the top."
score = "info.top"
[observation]
height = "rungs climbed"
[info]
left.rungs = "rungs to go"
"""


class Ladder(gym.Env):
    """Only the top pays, and random play all but never gets there."""

    observation_space, action_space = gym.spaces.Box(-50, 50, (1,)), gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.steps = 0, 0
        return np.zeros(1, np.float32), {"left": {"rungs": 20}}

    def step(self, action):
        self.height, self.steps = self.height + [-1, 1, 0][action], self.steps + 1
        # A false start upsets the climb, so no policy that always does one thing gets there.
        self.height -= 20 * (self.height == 10 and action == 1 and self.steps < 11)
        top = self.height == 20
        info = {"top": top, "left": {"rungs": 20 - self.height}}
        return np.array([self.height], np.float32), float(top), top, self.steps >= 30, info


def ladders(mode):
    return SyncVectorEnv([Ladder] * 2, autoreset_mode=mode)


def curves(run):
    with closing(sqlite3.connect(Path(run, "trials.sqlite"))) as database:
        return [json.loads(record)["curve"] for (record,) in database.execute("SELECT record FROM trials")]


@pytest.fixture
def task():
    Path("task.toml").write_text(TASK)
    return "task.toml"


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("repeat", [1, 3])
def test_terms_see_the_right_step_whatever_resets_the_environment(command, mode, repeat):
    env = [f"{__file__}:ladders", "--env-arg", f"mode={mode}"] if mode else [f"{__file__}:Ladder"]
    formula = (
        "agrees = obs + info.left.rungs == 20 and prev(obs) + prev(info.left.rungs) == 20\n"
        "moved = obs - prev(obs) == (action == 1) - (action == 0) or obs < prev(obs) - 5\n"
        "decided = potential(1) < 0\n"
        "cut = truncated"
    )
    options = ["--steps", 4800, "--reward", formula, "--set", f"action_repeat={repeat}", "--set", "learning_rate=1e-9"]
    terms = np.array([point["terms"] for point in curves(command.json("train", *env, *options)["run"])[0]])
    assert terms.mean(axis=0) == pytest.approx([30, 30, 30 / repeat, 1], rel=0.05)
    assert np.array_equal(terms[:, 0], terms[:, 1])


def test_a_formula_changes_the_training_and_not_the_score(command):
    misled = command.json("train", "lamps.py:Lamps", "--steps", "5k", "--reward", "-100 * reward")
    assert misled["test"]["mean"] == 0 and misled["config"]["reward"] == "-100 * reward"


def test_weights_are_searched_and_the_winner_is_given_as_plain_numbers():
    formula = "tune(-3, 1) * reward"
    result = rlsmith.fit(lamps.Lamps, reward=formula, trials=12, trial_steps=2500, **QUIET)
    weights = [float(trial["config"]["reward"].split()[0].strip("()")) for trial in result.trials]
    assert weights[0] == -1 and result.test.mean == 5 and float(result.config["reward"].split()[0]) > 0


def test_search_finds_a_reward_where_the_plain_one_teaches_nothing(task):
    result = rlsmith.fit(task, design_reward="search", trials=12, trial_steps=12_000, jobs=1, **QUIET)
    assert (result.trials[0]["config"]["reward"], result.trials[0]["score"]) == ("", 0)
    assert result.test.mean > 0.5 and result.config["reward"].startswith("task = reward; ")
    assert result.config["reward"].split("; ")[1] in result.report.read_text().replace("&#x2f;", "/")


def test_a_formula_that_pays_for_circling_loses_and_is_flagged(command):
    warehouse = Path(__file__).parents[1] / "examples/warehouse/warehouse.py"
    honest, circling = "reward + 0.1 * potential(-info.distance)", "reward + 0.2 * action"
    Path("space.json").write_text(json.dumps({"reward": [honest, circling]}))
    options = ["--env-arg", "rows=0", "--metric", "info.arrived", "--space", "space.json", "--strategy", "random"]
    Path("task.toml").write_text(f"env = '{warehouse}:Warehouse'\n[info]\ndistance = ''")
    # A slow or short-sighted learner would not find the circling in time.
    settings = "learning_rate=0.001 action_repeat=1 n_steps=128 batch_size=128 gamma=0.99 gae_lambda=0.97"
    settings += " clip_range=0.2 norm_obs=true norm_reward=true frame_stack=1 activation_fn=tanh net_arch=[64,64]"
    fixed = ["--algo", "ppo", *(word for setting in settings.split() for word in ("--set", setting))]
    result = command.json("fit", "task.toml", *options, *fixed, "--trials", 5, "--trial-steps", "30k", "--jobs", 1)
    trials = json.loads(rlsmith._native.read_trials(result["run"]))
    circlers = [trial["trial"] for trial in trials if trial["config"]["reward"] == circling]
    assert result["config"]["reward"] == honest and result["test"]["mean"] > 0.9
    assert circlers and result["farmed_trials"] == circlers
    assert "Warning: this may be farmed" in Path(result["run"], "report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fit", "task.toml", "--reward", "1 +\n2"], "line 1, column 4: expected a number"),
        (["fit", "task.toml", "--reward", "hieght"], "did you mean `height`"),
        (["fit", "task.toml", "--reward", "steep = 1 / height"], "`steep` gave inf"),
        (["train", "task.toml", "--reward", "steep = log(height)"], "`steep` gave"),
        (["fit", "task.toml", "--reward", "1", "--design-reward", "search"], "leave one out"),
        (["fit", "task.toml", "--feedback", "Faster."], "are for --design-reward llm"),
        (["fit", "FrozenLake-v1", "--design-reward", "search"], "nothing to build a reward from"),
        (["fit", "missing.toml"], "missing.toml: cannot read it"),
    ],
)
def test_mistakes_are_refused_with_their_cause(command, task, arguments, words):
    assert words in command.refusal(*arguments)


def test_a_task_file_is_accepted_wherever_an_environment_is(command, task):
    Path("task.toml").write_text(TASK + "toop = 'a slip'")
    assert "did you mean `top`" in command.json("check", task)["problems"][-1]
    with rlsmith.Trainer(task, settings={"reward": "potential(-left.rungs)"}) as trainer:
        trainer.train(100)
        trainer.policy.save("policy")
    assert command.json("eval", "policy", "--env", task)["metric"] == "info.top"
    Path("task.toml").write_text(TASK.replace("[info]", "speed = ''\n[info]"))
    assert "names 2 numbers under [observation]" in command.refusal("check", task)
