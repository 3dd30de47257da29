"""Every kind of space and habit is learned, and the saved policy plays the raw environment."""

import lamps
import numpy as np
import pytest
import rlsmith
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

QUICK = {"gamma": 0.0, "n_steps": 16, "batch_size": 64, "learning_rate": 0.003, "n_envs": 4}


def train(env, settings=QUICK, algo="ppo", **options):
    return rlsmith.fit(env, trials=1, trial_steps=4000, algo=algo, settings=settings, no_tune=True, jobs=0, **options)


def mean_reward(policy, env):
    rewards = []
    for _ in range(20):
        start = env.reset()
        observation, info = start if isinstance(start, tuple) else (start, {})
        policy.reset()
        for _ in range(5):
            mask = env.action_masks() if hasattr(env, "action_masks") else (info or {}).get("action_mask")
            observation, reward, *_, info = env.step(policy.act(observation, mask=mask))
            rewards.append(np.sum(reward))
    return np.mean(rewards)


KINDS = ["Grid", "Offsets", "Bits", "Nested", "Unbounded", "RawUnits", "Sloppy", "OldGym", "MaskInInfo", "MaskMethod"]


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_learned(kind):
    result = train(getattr(lamps, kind))
    assert result.test.mean > 4.7 and result.learned
    assert mean_reward(rlsmith.load(result.run), getattr(lamps, kind)()) > 0.9


def test_a_mask_is_found_beneath_wrappers():
    assert train(lamps.wrapped_mask).test.mean > 4.7


def test_dqn_heeds_masks():
    assert train(lamps.MaskInInfo, {"gamma": 0.5}, "dqn").test.mean > 4.7


@pytest.mark.parametrize("kind", ["Nested", "MaskInInfo", "MaskMethod"])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_environment_is_stepped_as_a_batch(mode, kind):
    result = train(lamps.vector, QUICK | {"n_envs": 9}, env_args={"mode": mode, "kind": kind})
    assert result.config["n_envs"] == 4 and result.test.mean > 4.7
    assert mean_reward(result.policy, getattr(lamps, kind)()) > 0.9


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_environment_bootstraps_from_its_final_observation(mode):
    # From the next episode's first observation, which costs half as much on average, going on would pay.
    settings = {"gamma": 0.25, "train_freq": 1, "target_update_interval": 50, "n_steps": 1}
    policy = train(lamps.vector, settings, "dqn", env_args={"mode": mode, "kind": "Fork"}).policy
    assert policy.act(0) == 0


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("Nested", 'observation["mission"] is a Text space and is left out'),
        ("Sloppy", "outside its space"),
        ("OldGym", "the same seed and actions gave different episodes"),
        ("OldGym", "old gym's four values"),
        ("Endless", "capped at 1000"),
        ("Unbounded", "no usable bounds"),
    ],
)
def test_check_names_each_problem(command, kind, words):
    assert any(words in problem for problem in command.json("check", f"lamps.py:{kind}")["problems"])


def test_check_measures_a_sound_environment(command):
    report = command.json("check", "lamps.py:Lamps")
    assert (report["problems"], report["repeatable"]) == ([], True)
    assert report["algorithms"] == ["ppo", "dqn", "ars", "cmaes", "pqn"]
    assert (report["episode_steps"], report["reward"]) == ({"min": 5, "mean": 5, "max": 5}, {"min": 0, "max": 1})
    assert report["random"]["ci_low"] < 5 / 3 < report["random"]["ci_high"]


@pytest.mark.parametrize("env", [lamps.Endless, lambda: lamps.vector(kind="Endless")])
def test_endless_episodes_are_cut_where_the_user_says(env):
    assert train(env, max_episode_steps=7).test.mean == 7


def test_validation_and_test_have_their_own_arguments_and_metric():
    result = train(lamps.Graded, metric="info.report.grade", validation_args={"grade": 20}, test_args={"grade": 300})
    assert (result.trials[0]["score"], result.test.mean) == (20, 300)
    with pytest.raises(rlsmith.EnvError, match=r"did you mean `info\.report`"):
        train(lamps.Graded, metric="info.reprot")


def test_a_wide_vector_environment_is_validated_and_tested_within_its_steps():
    result = rlsmith.fit(lambda: SyncVectorEnv([lamps.Endless] * 16), env_steps="60k", max_episode_steps=100, jobs=4)
    assert all(trial["score"] is not None for trial in result.trials)
    assert result.test.episodes % 16 == 0 and result.env_steps <= 60_000 and result.learned


def test_held_out_episodes_keep_their_own_time_limit():
    def limited(steps=5):
        return TimeLimit(lamps.Endless(), steps)

    assert train(limited, validation_args={"steps": 30}).test.mean == 30
