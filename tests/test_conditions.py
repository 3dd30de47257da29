"""`stress` and `calibrate`."""

import json
import re
from pathlib import Path

import numpy as np
import plants
import pytest
import rlsmith

SPRING = "plants.py:Spring"
RANGES = ["--vary", "stiffness=0.5:8", "--vary", "damping=0:1"]


def test_stress_finds_a_pit_confirms_it_and_goes_round_what_cannot_be_built(command):
    command.json("train", "plants.py:Pit", "--steps", 500, "--baseline", "plants.py:perfect", "--out", "run")
    flags = [word for name in "abcd" for word in ("--vary", f"{name}=0:1")]
    result = command.json("stress", "run", *flags, "--budget", "8s")
    worst = result["worst"]
    assert [worst["arguments"][name] for name in "abc"] == pytest.approx([0.8, 0.3, 0.6], abs=0.05)
    assert worst["score"]["ci_high"] < -100 and worst["baseline"]["mean"] < -100 and result["nominal"]["mean"] > -2
    assert any("d is too large" in warning for warning in result["warnings"])
    assert (
        Path(result["report"]) == Path("run/stress.html") and '"baseline-map":' in Path("run/stress.html").read_text()
    )


def test_stress_names_what_the_policy_reacts_to():
    def damp(observation):
        return [-0.3 * observation[1]]

    run = rlsmith.fit(plants.Spring, baseline=damp, trials=1, trial_steps=300, algo="ppo").run
    result = rlsmith.stress(run, "5s", vary={"damping": (-0.3, 1)}, baseline=damp)
    assert result.worst["arguments"]["damping"] < -0.25 and result.worst["score"].mean < result.nominal.mean
    assert list(result.sensitive_directions[0]["weights"]) == ["observation[1]"] and "observation[1]" in str(result)


def test_a_controller_alone_is_what_the_map_shows():
    result = rlsmith.stress(env=plants.Cart, baseline=plants.perfect, vary={"strength": (0.5, 1)}, budget="5s")
    charts = json.loads(re.search(r'id="data">(.*?)</script>', result.report.read_text())[1])["charts"]
    [line] = charts["along-0"]["traces"]
    assert result.worst["arguments"] == {"strength": 0.5} and line["y"][0] < -0.01 and line["y"][-1] > -1e-6


def test_stress_refuses_what_it_cannot_do(command):
    alone = ["stress", "--env", "plants.py:Cart", "--baseline", "plants.py:timid"]
    assert "--vary mass=0.5:2" in command.refusal(*alone)
    assert "stength" in command.refusal(*alone, "--vary", "stength=0:1")
    Path("mine.html").write_text("mine")
    assert "mine.html" in command.refusal(*alone, "--vary", "strength=0:1", "--out", "mine.html")
    assert Path("mine.html").read_text() == "mine"


def write_logs(noise, keeps_seeds=True):
    arrays = plants.logged(plants.Spring(3.0, 0.4), lambda _, random: random.uniform(-1, 1, 1), 24, noise)
    np.savez("logs.npz", **{name: values for name, values in arrays.items() if keeps_seeds or name != "seeds"})


@pytest.mark.parametrize("takes_start", ["true", "false"])
def test_calibrate_recovers_arguments_from_noisy_logs(command, takes_start):
    write_logs(0.02, keeps_seeds=takes_start == "false")
    result = command.json("calibrate", SPRING, "--logs", "logs.npz", *RANGES, "--env-arg", f"takes_start={takes_start}")
    for name, true in {"stiffness": 3, "damping": 0.4}.items():
        own = result["arguments"][name]
        assert 0.95 * true < own["low"] < true < own["high"] < 1.05 * true and own["value"] == pytest.approx(true, 0.02)
    assert result["held_out_error"] < 0.15 < 0.5 < result["error_before"] and result["warnings"] == []
    command.json("check", SPRING, *[word for own in result["vary"] for word in ("--vary", own)])


def test_calibrate_says_what_the_logs_cannot_identify():
    write_logs(0.02)
    vary = {"stiffness": (0.5, 8), "mass": (0.5, 2), "colour": (0, 1), "damping": (0, 1)}
    result = rlsmith.calibrate(plants.Spring, logs="logs.npz", vary=vary)
    assert [name for name, own in result.arguments.items() if own["identified"]] == ["damping"]
    assert "stiffness: a change in it can be made up for by one in mass" in result.warnings[0]
    assert "colour: across its range" in result.warnings[2] and result.vary["colour"] == "0:1"


def test_calibrate_warns_of_a_range_that_is_too_narrow_and_refuses_logs_that_it_cannot_replay(command):
    write_logs(0, keeps_seeds=False)
    warnings = command.json("calibrate", SPRING, "--logs", "logs.npz", "--vary", "stiffness=0.1:1")["warnings"]
    assert "follows the held-out logs poorly" in warnings[0] and "end of its range" in warnings[1]
    refusal = command.refusal("calibrate", SPRING, "--logs", "logs.npz", *RANGES, "--env-arg", "takes_start=false")
    assert 'options["observation"]' in refusal
