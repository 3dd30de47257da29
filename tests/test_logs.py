"""Learning from logs, with a simulator and without one."""

from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import plants
import pytest
import rlsmith
from minari.data_collector import EpisodeBuffer

CART = "plants.py:Cart"


def sloppy(observation, random):
    return np.clip(-0.2 * observation + random.normal(0, 0.3, 1), -1, 1)


@pytest.fixture
def arrays():
    arrays = plants.logged(plants.Cart(), sloppy, 500)
    np.savez("logs.npz", **arrays)
    return arrays


def mean_return(arrays):
    return arrays["rewards"].sum() / len(set(arrays["seeds"]))


@pytest.mark.parametrize("algo", ["iql", "td3bc"])
def test_a_policy_from_logs_alone_beats_them_and_has_no_test(command, arrays, algo):
    result = command.json(
        "fit", "--logs", "logs.npz", "--algo", algo, "--trials", 1, "--trial-steps", 1500, "--out", "run"
    )
    assert "test" not in result and "nothing here is a test" in result["warnings"][0] and result["estimator"] == "model"
    tested = command.json("eval", "run", "--env", CART, "--episodes", 500)["test"]["mean"]
    assert tested > 0.4 * mean_return(arrays) and result["estimated_value"]["mean"] == pytest.approx(tested, abs=0.5)
    assert "--env" in command.refusal("eval", "run")


class Lottery(gym.Env):
    """The action should match a sign that is drawn anew on every step, so no model can predict the next."""

    observation_space = gym.spaces.Box(-1, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.x = 0, self.np_random.uniform(-1, 1)
        return np.float32([self.x]), {}

    def step(self, action):
        reward = float(action == (self.x > 0))
        self.t, self.x = self.t + 1, self.np_random.uniform(-1, 1)
        return np.float32([self.x]), reward, False, self.t == 10, {}


@pytest.mark.parametrize("algo", ["iql", "td3bc"])
def test_discrete_actions_are_learned_and_a_noisy_plant_is_estimated_without_a_model(algo):
    np.savez("logs.npz", **plants.logged(Lottery(), lambda _, random: random.integers(2), 300))
    result = rlsmith.fit(logs="logs.npz", algo=algo, trials=1, trial_steps=1000)
    assert [int(result.policy.act([x])) for x in (-0.8, -0.2, 0.2, 0.8)] == [0, 0, 1, 1]
    # With a discount of 0.95, a reward of 1 on each step is worth 20.
    assert result.estimated_value.mean == pytest.approx(20, abs=2) and "fitted Q" in str(result)
    assert result.logged_value.mean == pytest.approx(10, abs=2)


def test_logs_without_rewards_are_cloned_unless_a_formula_gives_some(command):
    arrays = plants.logged(plants.Cart(), lambda observation, _: plants.timid(observation), 100)
    columns = {"Level (m)": arrays["observations"][:, 0], "Valve": arrays["actions"][:, 0], "Batch": arrays["seeds"]}
    pd.DataFrame(columns).to_csv("plant.csv", sep=";", decimal=",", index=False)
    task = '[logs]\nfile = "plant.csv"\nobservation = ["level (m)"]\naction = "valve"\nepisode = "batch"\n'
    Path("task.toml").write_text(task)
    assert command.json("check", "task.toml")["steps"] == 900
    result = command.json("fit", "task.toml", "--trials", 1, "--trial-steps", 500, "--out", "run")
    assert result["algorithm"] == "bc" and result["agreement"]["mean"] > 0.99 and "estimated_value" not in result
    assert rlsmith.load("run").act([0.5]) == pytest.approx(-0.1, abs=0.01)
    assert "no rewards" in command.refusal("fit", "task.toml", "--algo", "iql")
    Path("task.toml").write_text(task + 'reward = "-abs(obs[0])"')
    assert command.json("check", "task.toml")["mean_return"] == pytest.approx(-2 * (1 - 0.8**9), abs=0.2)


def test_logs_give_a_simulator_a_head_start(command):
    command.json("eval", "--env", CART, "--baseline", "plants.py:perfect", "--action-delay", 0, "--record", "logs.csv")
    assert command.json("train", CART, "--logs", "logs.csv", "--steps", 100)["test"]["mean"] > -0.5
    assert "has 1 numbers" in command.refusal("train", "Pendulum-v1", "--logs", "logs.csv")


def test_parquet_and_minari_hold_the_same_logs_as_arrays(command, arrays, monkeypatch):
    pd.DataFrame({name: list(values) for name, values in arrays.items()}).to_parquet("logs.parquet")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("datasets").resolve()))
    episodes = [{name: values[first : first + 10] for name, values in arrays.items()} for first in range(0, 5000, 10)]
    buffers = [
        EpisodeBuffer(
            observations=np.vstack([own["observations"], own["next_observations"][-1:]]),
            actions=own["actions"],
            rewards=own["rewards"],
            terminations=own["terminals"],
            truncations=own["timeouts"],
        )
        for own in episodes
    ]
    spaces = {"observation_space": plants.Cart.observation_space, "action_space": plants.Cart.action_space}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("cart-v0", buffers, **spaces)
    Path("task.toml").write_text("[logs]")
    for logs in ("logs.npz", "logs.parquet", "datasets/cart-v0"):
        check = command.json("check", "task.toml", "--logs", logs)
        assert (check["steps"], check["episodes"], check["mean_return"]) == (
            5000,
            500,
            pytest.approx(mean_return(arrays)),
        )


@pytest.mark.parametrize(
    "flags", [["--limit", "sum(reward) >= 0"], ["--baseline", "plants.py:timid"], ["--algo", "sac"]]
)
def test_what_needs_a_simulator_is_refused_without_one(command, arrays, flags):
    assert "needs a simulator" in command.refusal("fit", "--logs", "logs.npz", *flags)
