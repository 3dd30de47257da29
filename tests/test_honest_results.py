"""Each case of misleading.py is told what its score hides."""

import csv
import json
import os
import shutil
import warnings
from pathlib import Path

import gymnasium as gym
import lamps
import misleading
import numpy as np
import pytest
import rlsmith


def train(command, kind, *flags, steps=6000, out="run"):
    words = ["--steps", steps, "--set", "learning_rate=0.003", "--out", out]
    return command.json("train", kind if ":" in kind else f"misleading.py:{kind}", *words, *flags)


def warns(result, words):
    return any(words in warning for warning in result["warnings"])


def test_a_sound_result_has_no_warning_and_still_says_what_it_could_have_missed(command):
    result = train(command, "Sign")
    behaviour = result["behaviour"]
    assert result["warnings"] == [] and behaviour["worst"] <= result["test"]["mean"]
    assert (behaviour["mean_length"], behaviour["terminated_share"], behaviour["failed_episodes"]) == (10, 0, 0)
    assert behaviour["missable_rate"] == pytest.approx(3 / result["test"]["episodes"], rel=0.02)
    assert f"could have missed a failure in up to {behaviour['missable_rate']:.2%}" in command("resume", "run").stdout


def test_one_repeated_episode_counts_once(command):
    for result in (train(command, "FixedSeed"), command.json("eval", "run")):
        assert result["test"]["episodes"] == 1 and warns(result, "were the same one")


def test_workers_that_replay_one_stream_do_not_narrow_the_interval(command):
    train(command, "OwnGenerator", steps=100)
    result = command.json("eval", "run", "--jobs", 4, "--episodes", 400)
    assert result["test"]["episodes"] < 200 and result["test"]["ci_low"] < 0 < result["test"]["ci_high"]
    assert warns(result, "repeated the same sequence")


@pytest.mark.parametrize("kind", ["Recorded", "recorded_vector"])
def test_each_recorded_episode_is_played_once(command, kind):
    for result in (train(command, kind, steps=100), command.json("eval", "run")):
        assert result["test"]["episodes"] == 10
        assert result["test"]["mean"] == pytest.approx(misleading.Recorded.returns.mean())


def test_a_rare_loss_is_named_and_widens_a_test_that_misses_it(command):
    result = train(command, "RareLoss")
    assert warns(result, "large loss") and "Nothing was learned" not in command("resume", "run").stdout
    small = [command.json("eval", "run", "--episodes", 30, "--seed", seed) for seed in range(6)]
    assert any(own["behaviour"]["worst"] > 0 for own in small)
    assert all(own["test"]["ci_low"] < -10 and warns(own, "9.5% of episodes") for own in small)


@pytest.mark.parametrize(("how", "words"), [("raises", "diverged"), ("nan", "NaN"), ("crashes", "SIGSEGV")])
def test_a_rare_failure_costs_its_episode_alone(command, how, words):
    arguments = ["--env-arg", f"how={how}", "--trials", 2, "--trial-steps", 6000, "--algo", "ppo"]
    result = command.json("fit", "misleading.py:RareFault", *arguments)
    assert result["failed_trials"] == 0 and result["learned"] and result["test"]["mean"] > 8.5
    assert 0 < result["behaviour"]["failed_episodes"] < 0.04 * result["test"]["episodes"]
    assert result["behaviour"]["worst"] <= 4 and warns(result, words) and warns(result, "of training and validation")


def test_frequent_failures_are_refused(command):
    message = command.refusal("fit", "misleading.py:RareFault", "--env-arg", "rate=0.6", "--trials", 1)
    assert "too many" in message and "the solver diverged" in message


def test_a_policy_does_not_profit_from_breaking_the_simulator(command):
    result = train(command, "Escapes", steps=20_000)
    assert result["behaviour"]["failed_episodes"] == 0 and -11 < result["test"]["mean"] <= -10


def test_a_policy_that_ends_episodes_to_escape_penalties_is_named(command):
    result = train(command, "TripsOnPurpose", "--set", "gamma=1", "--set", "noise_correlation=0.9", steps=40_000)
    assert result["behaviour"]["terminated_share"] == 1 and warns(result, "gains by ending episodes early")
    assert command.json("report", "run")["verdict"] == "The policy beats random play, with reservations"
    assert warns(command.json("eval", "run"), "gains by ending episodes early")
    result = train(command, "ReachesItsGoal", steps=20_000, out="goal")
    assert result["behaviour"]["terminated_share"] > 0.9 and not warns(result, "early")


@pytest.mark.parametrize("kind", ["Speeding", "SixValues"])
def test_a_cost_is_pointed_out_and_can_be_scored(command, kind):
    assert "info.cost looks like a cost" in command.json("check", f"misleading.py:{kind}")["problems"][0]
    result = train(command, kind)
    total = result["behaviour"]["info_totals"]["cost"]
    assert total > 9 and warns(result, "info.cost looks like a cost")
    scored = command.json("eval", "run", "--metric", "-sum(info.cost)")
    assert scored["test"]["mean"] == pytest.approx(-scored["behaviour"]["info_totals"]["cost"])
    assert not warns(scored, "looks like a cost")
    problems = command.json("check", f"misleading.py:{kind}", "--metric", "info.cost")["problems"]
    assert "not cumulative" in problems[0]
    assert "did you mean `info.cost`" in command.refusal("check", f"misleading.py:{kind}", "--metric", "sum(info.cst)")


def test_a_recording_holds_the_episodes_that_were_scored(command):
    train(command, "Sign", steps=100)
    for name in ("steps.npz", "steps.npz", "steps.CSV"):
        result = command.json("eval", "run", "--episodes", 7, "--record", name)
    arrays = np.load("steps.npz")
    assert arrays["rewards"].sum() / 7 == pytest.approx(result["test"]["mean"])
    assert arrays["observations"].shape == (70, 1) and arrays["timeouts"].sum() == 7 and not arrays["terminals"].any()
    np.testing.assert_array_equal(arrays["rewards"], arrays["actions"] == (arrays["observations"][:, 0] > 0))
    np.testing.assert_array_equal(arrays["next_observations"][:9], arrays["observations"][1:10])
    assert misleading.Sign().reset(seed=int(arrays["seeds"][10]))[0] == arrays["observations"][10]
    rows = list(csv.DictReader(Path("steps.CSV").read_text().splitlines()))
    assert [float(row["obs_0"]) for row in rows] == arrays["observations"][:, 0].tolist()
    np.savez("logs.npz", observations=[1])
    assert "not an earlier recording" in command.refusal("eval", "run", "--record", "logs.npz")


def test_slow_episodes_are_not_cut_short_unasked(command):
    message = command.refusal("fit", "misleading.py:Slow", "--budget", "5s")
    assert "about 200 steps" in message or "of one episode" in message


def test_huge_returns_are_printed_with_their_differences(command):
    result = train(command, "Offset", steps=100)
    assert f"{result['random']['mean']:.1f}"[:-1] in command("resume", "run").stdout


def test_a_changed_instance_trains_as_changed_or_is_refused():
    env = misleading.Adjustable()
    env.pay = 100
    assert rlsmith.fit(env, trials=1, trial_steps=100, progress=False).random.mean > 400
    locked = misleading.Locked()
    assert rlsmith.fit(locked, trials=1, trial_steps=100, progress=False).random.mean < 6
    locked.world.pay = 100
    with pytest.raises(rlsmith.InputError, match="cannot be copied"):
        rlsmith.fit(locked, trials=1, trial_steps=100, progress=False)


def test_a_classic_id_that_was_registered_anew_is_the_users(monkeypatch):
    monkeypatch.setitem(gym.registry, "CartPole-v1", gym.envs.registration.EnvSpec("CartPole-v1", misleading.Sign))
    assert rlsmith.fit("CartPole-v1", trials=1, trial_steps=100, progress=False).behaviour["mean_length"] == 10


def test_a_policy_that_was_trained_with_masks_says_when_it_gets_none(command):
    class Masked(lamps.Lamps):
        def action_masks(self):
            return [True, True, False]

    policy = rlsmith.fit(Masked, trials=1, trial_steps=100, progress=False, out="run").policy
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        policy.act([1, 0, 0], mask=[1, 1, 0])
        assert not caught
        for _ in range(2):
            policy.act([1, 0, 0])
    assert len(caught) == 1 and warns(command.json("eval", "run", "--env", "lamps.py:Lamps"), "gives none")


def test_a_default_entry_of_the_zoo_is_announced(command):
    Path("ppo.yml").write_text("default:\n  n_timesteps: 100\nCartPole-v0:\n  n_timesteps: 200\n")
    result = command.json("train", "CartPole-v1", "--config", "ppo.yml")
    assert warns(result, "(did you mean `CartPole-v0`?), so its `default` entry is used")


def test_an_extension_that_cannot_be_made_leaves_the_result(command):
    shutil.copy(misleading.__file__, Path("mine.py"))
    command.json("fit", "mine.py:Sign", "--trials", 1, "--trial-steps", 500, "--out", "run")

    def files():
        return [Path("run", name).read_bytes() for name in ("result.json", "run.json", "policy.safetensors")]

    before = files()
    assert "give at least --budget" in command.refusal("resume", "run", "--budget", "0.01s")
    os.remove("mine.py")
    assert "there is no file" in command.refusal("resume", "run", "--budget", "2s", "--force")
    assert files() == before and not Path("run/result-1.json").exists()


def test_a_run_goes_on_in_a_project_that_has_moved(command, monkeypatch):
    os.mkdir("before")
    monkeypatch.chdir("before")
    shutil.copy(misleading.__file__, Path("mine.py"))
    command.json("fit", "mine.py:Sign", "--trials", 1, "--trial-steps", 500, "--out", "run")
    os.rename("../before", "../after")
    assert command.json("eval", "run")["test"]["episodes"] == 100
    assert command.json("resume", "run", "--budget", "3s", "--force")["failed_trials"] == 0


def test_a_damaged_policy_is_noticed_and_a_database_that_cannot_be_locked_is_read(command):
    command.json("train", "CartPole-v1", "--steps", 100, "--out", "run")
    policy = Path("run/policy.safetensors")
    policy.write_bytes(policy.read_bytes()[:-1] + b"?")
    assert all("policy.safetensors is damaged" in command.refusal(verb, "run") for verb in ("resume", "report"))

    # As in a read-only folder, SQLite cannot make the index that an unfinished run's database needs.
    shutil.copytree(Path(__file__).parent / "format-1/pbt", "unfinished")
    for leftover in Path("unfinished").glob("*-shm"):
        leftover.unlink()
    os.symlink("nowhere/index", "unfinished/trials.sqlite-shm")
    assert not command.json("report", "unfinished", "--out", "page.html")["finished"]


def test_an_export_follows_a_link_and_is_not_taken_for_a_policy(command):
    command.json("train", "CartPole-v1", "--steps", 100, "--out", "run")
    os.symlink("target.onnx", "link.onnx")
    os.mkfifo("pipe")
    command.json("export", "run", "--format", "onnx", "--out", "link.onnx")
    assert Path("link.onnx").is_symlink() and Path("target.onnx").stat().st_size > 0
    assert "not a plain file" in command.refusal("export", "run", "--format", "onnx", "--out", "pipe")
    assert "is an ONNX model" in command.refusal("eval", "target.onnx", "--env", "CartPole-v1")


def test_the_report_has_the_worst_episode_with_a_seed_that_replays_it(command):
    result = train(command, "Sign", steps=100)
    worst = json.loads(Path("run/test.json").read_text())["worst"]
    env = misleading.Sign()
    env.reset(seed=worst["seed"])
    assert sum(env.step(action)[1] for action in worst["actions"][0][1]) == result["behaviour"]["worst"]
    assert f"seed {worst['seed']}" in Path("run/report.html").read_text()
