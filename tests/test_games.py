"""Environments with several agents."""

from pathlib import Path

import games
import gymnasium as gym
import numpy as np
import pytest
import rlsmith
from rlsmith._bridge.games.survey import sides_of

QUICK = {"learning_rate": 0.003, "n_steps": 16, "batch_size": 64, "n_epochs": 4, "gamma": 0.5}


def train(make, algo, settings, steps):
    one = {"trials": 1, "trial_steps": steps, "no_tune": True}
    return rlsmith.fit(make, algo=algo, settings=settings, jobs=0, progress=False, **one)


@pytest.mark.parametrize("settings", [{}, {"central_critic": True}, {"separate_policies": True, "memory": 4}])
def test_unlike_agents_of_whom_one_leaves_each_learn_their_part(settings):
    result = train(games.Crew, "ppo", QUICK | settings, 14_000)
    # At random the pilot earns 2, and the engineer about 1.2.
    assert result.random.mean == pytest.approx(1.6, abs=0.3) and 4.1 < result.test.mean <= 4.5
    policy = result.policy
    assert policy.agents == ["pilot", "engineer"]
    assert policy.act(3, [1, 1, 1, 0], agent="pilot") == 2
    assert policy.act(np.float32([2.5]), agent="engineer") == pytest.approx([-0.5], abs=0.25)


@pytest.mark.parametrize(("algo", "settings"), [("ppo", QUICK | {"gamma": 0.99}), ("dqn", {"n_steps": 1})])
def test_self_play_finds_the_winning_moves_and_is_scored_from_both_seats(algo, settings):
    result = train(games.Nim, algo, settings, 25_000)
    for heap in (heap for heap in range(1, 12) if heap % 4):
        observation = {"heap": heap, "action_mask": np.arange(3) < heap}
        assert result.policy.act(observation, agent="first") == heap % 4 - 1
    assert result.test.mean > 0.8 and abs(result.random.mean) < 0.2


def test_a_baseline_is_the_opponent_and_the_yardstick(command):
    arguments = ["games.py:Nim", "--baseline", "games.py:perfect_nim", "--algo", "dqn", "--steps", 25_000]
    result = command.json("train", *arguments)
    # Between perfect players the heap decides, so each seat's wins are the other's losses.
    assert result["opponent"] == "your controller" and result["random"]["mean"] < -0.6
    assert abs(result["test"]["mean"]) < 0.15 and abs(result["gain"]["mean"]) < 0.05
    assert "against your controller" in Path(result["run"], "report.html").read_text()
    again = command.json("eval", result["run"], "--baseline", result["run"], "--episodes", 50)
    assert again["gain"]["mean"] == 0


def test_rllibs_dictionaries_are_accepted():
    result = train(games.Relay, "pqn", QUICK, 4000)
    assert result.test.mean == 6 and result.policy.act(2, agent=1) == 2
    with pytest.raises(rlsmith.EnvError, match="possible_agents"):
        train(lambda: games.Relay(()), "ppo", {}, 10)


def test_a_search_on_a_real_game_can_be_extended(command):
    result = command.json("fit", "pettingzoo.classic.tictactoe_v3:env", "--trials", 3, "--trial-steps", 6000)
    assert result["opponent"] == "random play" and result["test"]["mean"] > 0.3 and not result["failed_trials"]
    # A trial starts only if it can end in time. Three have fitted in this time, on this machine.
    budget = max(3, 1.5 * result["wall_secs"])
    assert command.json("resume", result["run"], "--budget", f"{budget:.1f}s")["trials"] > 3
    assert '"player_1" against "player_2"' in command("check", "pettingzoo.classic.tictactoe_v3:env").stdout


def test_a_checkpoint_holds_the_pool_and_every_policy():
    with rlsmith.Trainer(games.Nim, "ppo", QUICK | {"separate_policies": True}) as trainer:
        trainer.train(3000)
        trainer.save("checkpoint")
        before = trainer.evaluate(50).mean
    assert b"pool.snapshot2" in Path("checkpoint").read_bytes()
    with rlsmith.Trainer.load("checkpoint", games.Nim) as trainer:
        assert trainer.evaluate(50).mean == before
        trainer.train(1000)


SHARED = {}


class SharedHeap(games.Nim):
    """Instances in one process would take from each other's heap."""

    heap = property(lambda self: SHARED["heap"], lambda self, heap: SHARED.update(heap=heap))


def test_a_game_may_need_processes_of_its_own():
    result = train(SharedHeap, "ppo", QUICK | {"n_envs": 2}, 1500)
    assert result.behaviour["failed_episodes"] == 0 and result.test.mean > -0.3


def test_sides_follow_from_who_gains_when_whom_loses():
    one, other, third = np.random.default_rng(0).normal(size=(3, 200))
    assert sides_of(np.transpose([one, -one, one + 0.3 * other, 5 - one])) == [0, 1, 0, 1]
    assert sides_of(np.transpose([one, other, third, 0 * one])) == [0] * 4
    assert sides_of(np.transpose([one - other, other - third, third - one])) == [0, 1, 2]


def test_sides_may_be_declared():
    class Rivals(games.Crew):
        metadata = {"sides": [["pilot"], ["engineer"]]}  # noqa: RUF012

    assert "from each side in turn" in str(train(Rivals, "ppo", {}, 10))
    Rivals.metadata = {"sides": ["pilot"]}
    with pytest.raises(rlsmith.EnvError, match="list of lists"):
        train(Rivals, "ppo", {}, 10)


def test_what_needs_a_single_agent_is_refused(command):
    assert "single agent" in command.refusal("fit", "games.py:Nim", "--limit", "sum(reward) <= 1")
    assert "single agent" in command.refusal("train", "games.py:Nim", "--algo", "ars")
    assert "several agents" in command.refusal("train", "games.py:Nim", "--set", "action_repeat=2")
    policy = train(games.Nim, "ppo", {}, 10).policy
    with pytest.raises(rlsmith.InputError, match=r"give one of \['first', 'second'\]"):
        policy.act({"heap": 3, "action_mask": [1, 1, 1]})
    with pytest.raises(rlsmith.InputError, match="only one"):
        train(lambda: gym.make("CartPole-v1"), "ppo", {}, 10).policy.act([0] * 4, agent="first")
