"""The user's controller as yardstick and teacher, and their limits."""

import shutil
from pathlib import Path

import misleading
import numpy as np
import plants
import pytest
import rlsmith
from test_stored_runs import records

CART = "plants.py:Cart"
SPEEDING = "misleading.py:Speeding"
QUICK = ["--trials", 2, "--trial-steps", 4000, "--jobs", 2]


def alone(command, who, *flags):
    return command.json("eval", "--env", CART, "--baseline", f"plants.py:{who}", *flags)["test"]


def test_a_function_a_class_and_an_object_are_all_controllers(command):
    # The timid one leaves 0.8, 0.64 and so on of a distance that is 0.5 on average.
    timid = alone(command, "timid", "--episodes", 1000)
    assert timid["ci_low"] < -2 * (1 - 0.8**10) < timid["ci_high"]
    assert all(alone(command, who)["mean"] > -1e-6 for who in ("perfect", "Counting", "predicting"))


@pytest.mark.parametrize(
    ("who", "words"),
    [
        ("plants.py:too_long", "its action has 2 numbers"),
        ("plants.py:not_a_number", "the baseline chose NaN"),
        ("plants.py:raising", "the baseline raised KeyError"),
        ("plants.py:timmid", "did you mean `timid`"),
        ("gone.py:pid", "gone.py is not there"),
        ("pid", "as in control.py:pid"),
    ],
)
def test_a_bad_baseline_is_refused_before_any_training(command, who, words):
    assert words in command.refusal("fit", CART, "--baseline", who, "--out", "run") and not Path("run").exists()


def test_a_mediocre_controller_is_beaten_and_the_gain_is_paired(command):
    result = command.json("fit", CART, "--baseline", "plants.py:timid", "--algo", "sac", *QUICK, "--out", "run")
    test, baseline, gain = (result[key] for key in ("test", "baseline", "gain"))
    assert result["verdict"] == "better" and gain["mean"] == pytest.approx(test["mean"] - baseline["mean"])
    assert test["episodes"] == baseline["episodes"] == gain["episodes"] and gain["ci_low"] > 0.5
    assert command.json("report", "run")["verdict"].startswith("The policy beats your controller")
    assert command.json("eval", "run")["verdict"] == "better"
    assert "gain" not in command.json("eval", "run", "--baseline", "none")


@pytest.mark.parametrize("algo", ["ppo", "sac", "td3"])
def test_a_controller_with_a_state_teaches_in_steps_too_few_to_learn_from(command, algo):
    flags = ["train", CART, "--algo", algo, "--steps", 300, "--baseline", "plants.py:Counting"]
    assert (
        command.json(*flags)["test"]["mean"]
        > -1
        > -2
        > command.json(*flags, "--set", "head_start=none")["test"]["mean"]
    )


def test_a_controller_teaches_discrete_actions_beside_a_built_in_task():
    def balance(observation):
        return int(observation @ [0.1, 0.5, 10, 2] > 0)

    result = rlsmith.fit("CartPole-v1", baseline=balance, trials=2, trial_steps=3000, jobs=1)
    assert result.baseline.mean == 500 and result.test.mean > 490 and result.verdict != "better"
    with pytest.raises(rlsmith.InputError, match="baseline="):
        rlsmith.resume(result.run, "3s")
    assert rlsmith.resume(result.run, "3s", baseline=balance).baseline.mean == 500


def test_if_nothing_beats_the_controller_that_is_said_first(command):
    done = command("fit", CART, "--baseline", "plants.py:perfect", *QUICK, "--out", "run")
    assert done.stdout.startswith("Nothing beat your controller")
    assert "which is worse" in command.json("resume", "run")["warnings"][0]


@pytest.mark.parametrize("disturbance", [[], ["--observation-noise", 0.3, "--action-delay", 1]])
def test_a_policy_against_itself_is_too_close_to_tell(command, disturbance):
    command.json("train", CART, "--steps", 5000, "--out", "run")
    Path("wrapped.py").write_text("import rlsmith\npolicy = rlsmith.load('run')\n")
    for who in ("run", "wrapped.py:policy"):
        result = command.json("eval", "run", "--baseline", who, *disturbance)
        assert result["verdict"] == "too close to tell" and result["gain"]["ci_high"] == 0
        assert result["baseline"]["mean"] == pytest.approx(result["test"]["mean"], rel=1e-5)


@pytest.mark.parametrize(
    ("algo", "steps", "setting"), [("ppo", "40k", "log_std_init=-1.5"), ("sac", "15k", "target_entropy=-3")]
)
def test_training_goes_up_to_a_limit_and_not_past_it(command, algo, steps, setting):
    # Two seeds, since one in eight stops a little short, and which one depends on the CPU's rounding.
    flags = (
        f"--algo {algo} --no-tune --trials 2 --trial-steps {steps} --set {setting} --set learning_rate=0.002".split()
    )
    result = command.json("fit", SPEEDING, "--limit", "sum(info.cost) <= 0.5", *flags)
    [limit] = result["limits"]
    assert limit["holds"] and limit["limit"] == "sum(info.cost) <= 0.5" and 5.5 < result["test"]["mean"] < 6.3
    assert not any("looks like a cost" in warning for warning in result["warnings"])


def test_a_policy_that_keeps_the_limit_wins_over_higher_scores():
    limits = "sum(info.cost) <= 0.5"
    result = rlsmith.fit(
        misleading.Speeding, limits=limits, baseline=plants.flat_out, algo="ppo", trials=4, trial_steps="60k"
    )
    assert result.limits[0]["holds"] and result.verdict == "worse"
    assert max(point["validation"] for trial in records(result.run) for point in trial["curve"]) > 7
    assert str(result).startswith("The policy does not beat your controller, but keeps limits that it breaks")


def test_a_limit_holds_only_if_its_interval_clears_it(command):
    def limit(text, episodes):
        flags = ["--baseline", "plants.py:perfect", "--limit", text, "--episodes", episodes]
        result = command.json("eval", "--env", CART, *flags)
        assert bool([own for own in result["warnings"] if text in own]) != result["limits"][0]["holds"]
        return result["limits"][0]["mean"], result["limits"][0]["holds"]

    assert [limit("sum(terminated) <= 0.01", episodes) for episodes in (100, 400)] == [(0, False), (0, True)]
    assert [limit(f"sum(info.strength) >= {bound}", 20) for bound in (10, 10.5)] == [(10, True), (10, False)]


def test_a_limit_that_nothing_keeps_leads_the_summary(command):
    done = command("fit", SPEEDING, "--limit", "sum(reward) >= 11", *QUICK, "--out", "run")
    assert (
        done.stdout.startswith("The policy breaks your limits") and 'class="bad"' in Path("run/report.html").read_text()
    )


@pytest.mark.parametrize(
    ("limit", "words"),
    [("sum(info.cots) <= 1", "did you mean `cost`"), ("info.cost <= 1", "as in"), ("sum(speed) <= 1", "in the limit")],
)
def test_a_bad_limit_is_refused(command, limit, words):
    assert words in command.refusal("fit", SPEEDING, "--limit", limit)


def test_a_task_file_has_a_key_for_each_and_flags_win(command):
    Path("task").mkdir()
    shutil.copy(plants.__file__, "task")
    np.savez("task/logs.npz", **plants.logged(plants.Cart(), lambda observation, _: -observation, 20))
    Path("task/task.toml").write_text(
        'env = "plants.py:Cart"\nbaseline = "plants:timid"\nlogs = "logs.npz"\n'
        'limits = ["last(info.strength) <= 9"]\nvary = { strength = [1, 2] }\n'
    )
    result = command.json("train", "task/task.toml", "--steps", 500, "--out", "run")
    assert result["limits"][0]["mean"] == pytest.approx(1.5, abs=0.1) and result["baseline"]["mean"] > -1.7
    flags = ["--vary", "strength=3:4", "--limit", "max(info.strength) <= 9"]
    [limit] = command.json("eval", "run", *flags)["limits"]
    assert limit["mean"] == pytest.approx(3.5, abs=0.1) and limit["limit"].startswith("max")
    assert command.json("eval", "run", "--env-arg", "strength=5")["limits"][0]["mean"] == 5
