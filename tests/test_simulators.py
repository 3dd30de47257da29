"""Simulators that crash, freeze, leak or are licensed, in real worker processes."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import rlsmith

QUICK = ("--trials", 3, "--trial-steps", 3000, "--jobs", 2, "--out", "run")


def wait_for(condition, secs=30):
    deadline = time.monotonic() + secs
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def marks(prefix):
    return {path.name.removeprefix(prefix) for path in Path().glob(f"{prefix}*")}


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@pytest.mark.parametrize(
    ("how", "words"),
    [("segfault", "SIGSEGV"), ("exit", "exit status: 3"), ("freeze", "froze")],
)
def test_the_search_goes_on_after_a_mishap_and_keeps_its_cause(command, how, words):
    result = command.json("fit", "faulty.py:Mishap", "--env-arg", f"how={how}", "--step-timeout", "1s", *QUICK)
    assert result["trials"] == 3 and result["test"]["mean"] > 4
    [error] = [trial["error"] for trial in rlsmith.resume("run").trials if trial["error"]]
    assert words in error and "in step" in error and "solver: giving up" in error


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("AlwaysAborts", ["SIGABRT", "mesh not found"]),
        ("WrongShape", ["observation has 14 numbers", "has 3"]),
        ("ReturnsItsSpace", ["in reset", "a space, not a member"]),
        ("NanSensor", ['NaN for observation["humidity"][1] at step 3 of the episode with seed 1']),
        ("Raises", ["KeyError: 'valve_3'", "in named", "at step 1 of the episode with seed"]),
        ("TextActions", ["action is a Text space"]),
        ("NothingLegal", ["mask allows nothing at step 2"]),
        ("Raise", ["did you mean `Raises`"]),
    ],
)
def test_a_broken_environment_is_refused_with_the_cause(command, kind, words):
    message = command.refusal("fit", f"faulty.py:{kind}", *QUICK)
    assert all(each in message for each in words), message
    assert "_bridge" not in message or kind == "AlwaysAborts"
    assert not Path("run").exists()


def test_output_goes_to_capped_logs(command):
    done = command("fit", "faulty.py:Floods", *QUICK, "--json")
    assert json.loads(done.stdout)["env_steps"] > 9000 and "converged" not in done.stderr
    sizes = [log.stat().st_size for log in Path("run/logs").iterdir()]
    assert 500_000 < sum(sizes) < 2_500_000


def test_a_leaking_worker_is_replaced_and_its_training_goes_on(command):
    result = command.json("train", "faulty.py:Leaks", "--steps", 1200, "--max-episode-steps", 5, "--set", "n_envs=1")
    assert result["env_steps"] == 1200 and len(marks("process-")) > 2


def test_one_licence_is_enough_even_with_held_out_arguments(command):
    result = command.json("fit", "faulty.py:OneLicence", "--max-envs", 1, "--validation-arg", "site=b", *QUICK)
    assert result["test"]["mean"] > 4 and not marks("violation")


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_every_environment_is_closed_and_no_process_stays(command, ending):
    if ending is None:
        command.json("fit", "faulty.py:StartsAServer", *QUICK)
    else:
        process = command.spawn("fit", "faulty.py:StartsAServer", "--budget", "30s", "--jobs", 2, "--out", "run")
        wait_for(Path("run/policy.safetensors").exists)
        os.kill(process.pid, ending)
        process.communicate()
        assert process.returncode == (130 if ending == signal.SIGINT else -ending)
    wait_for(lambda: not any(map(is_alive, marks("process-"))))
    assert marks("opened-") and marks("opened-") == marks("closed-")


def test_every_step_is_counted_and_the_limit_holds(command):
    result = command.json("fit", "faulty.py:CountsSteps", "--env-steps", "20k", "--jobs", 2)
    assert 17_000 < Path("steps").stat().st_size == result["env_steps"] <= 20_000


def test_a_port_is_held_against_its_original(command):
    def verdicts(*arguments):
        done = command("check", *arguments, "--budget", "4s", "--json")
        return done.returncode, [row["agrees"] for row in json.loads(done.stdout)["comparisons"]]

    assert verdicts("lamps.py:Graded", "--against", "lamps.py:Lamps") == (0, [True] * 4)
    assert verdicts("faulty.py:StingyPort", "--against", "lamps.py:Lamps") == (2, [True, False, False, False])
    assert verdicts("lamps.py:Bits", "--against", "lamps.py:Lamps") == (2, [False])


def test_a_training_that_fails_after_a_snapshot_does_not_pass_for_finished(command):
    message = command.refusal("train", "faulty.py:FailsLate", "--steps", 3000, "--set", "n_envs=1", "--out", "run")
    assert "the pump is dry" in message and Path("run/policy.safetensors").exists()


def test_instances_that_are_slow_to_build_are_kept_few(command):
    assert command.json("fit", "faulty.py:SlowToBuild", "--budget", "6s", "--algo", "ppo")["config"]["n_envs"] == 1
