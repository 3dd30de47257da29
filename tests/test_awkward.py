"""Simulators that bend Gymnasium's rules are learned, or refused with the way out."""

import os
import shutil
import sys
from pathlib import Path

import awkward
import lamps
import pytest
import rlsmith

QUICK = ("--steps", 8000, "--set", "learning_rate=0.003", "--out", "run")


def mean_return(env, policy, episodes=40):
    total = 0
    for seed in range(1, episodes + 1):
        observation, _ = env.reset(seed=20 * seed + 1)
        policy.reset()
        for _ in range(env.rounds):
            observation, reward, *_ = env.step(policy.act(observation))
            total += reward
    return total / episodes


@pytest.mark.parametrize(
    "kind",
    ["MaskInObservation", "SharesItsWorld", "OneConnection", "NoLastObservation", "NothingInRange", "FinishesFirst"],
)
@pytest.mark.filterwarnings("error")
def test_it_is_learned_without_a_failed_episode(command, kind):
    result = command.json("train", f"awkward.py:{kind}", *QUICK, "--jobs", 1)
    assert result["warnings"] == [] and mean_return(getattr(awkward, kind)(), rlsmith.load("run")) > 4.8


@pytest.mark.parametrize(
    ("kind", "flags", "best"),
    [
        ("normalised_vector", ["--max-episode-steps", 3], 3),
        ("vector_with_a_list_of_infos", [], 5),
        ("vector_with_masks_in_observations", [], 5),
        ("vector_that_fails_at_times", [], 5),
        ("SometimesCannotStart", [], 5),
        ("NeedsItsConfig", ["--env-arg", "env_config={}"], 5),
    ],
)
def test_it_gets_nearly_the_best_score(command, kind, flags, best):
    assert 0.93 * best < command.json("train", f"awkward.py:{kind}", *QUICK, *flags)["test"]["mean"] <= best


def test_the_search_gives_a_clock_to_a_task_that_needs_one(command):
    result = command.json("fit", "awkward.py:NeedsAClock", "--trials", 2, "--trial-steps", "40k", "--out", "run")
    assert result["config"]["clock"] == 30 and mean_return(awkward.NeedsAClock(), rlsmith.load("run")) > 26


def test_only_instances_that_need_it_get_processes_of_their_own(command):
    for kind, is_isolated in [("SharesItsWorld", True), ("SeedsNumPy", False)]:
        command.json("train", f"awkward.py:{kind}", "--steps", 100, "--out", kind)
        assert ('"is_isolated": true' in Path(kind, "run.json").read_text()) == is_isolated


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("NeedsItsConfig", "--env-arg env_config={}"),
        ("ShrinkingActions", "with a mask"),
        ("SharesAFile", "--max-envs 1"),
    ],
)
def test_a_refusal_says_what_to_do(command, kind, words):
    assert words in command.refusal("fit", f"awkward.py:{kind}", "--trials", 1)


def test_check_tells_rounding_from_a_value_outside_its_space(command):
    assert command.json("check", "awkward.py:JustOutside")["problems"] == []
    [problem] = command.json("check", "awkward.py:JustOutside", "--env-arg", "excess=1e-6")["problems"]
    assert "was 0.100001" in problem


def test_check_finds_an_action_range_that_is_far_too_wide(command):
    def problems(strongest):
        return " ".join(command.json("check", "awkward.py:Pushed", "--env-arg", f"strongest={strongest}")["problems"])

    assert "no more effect beyond about 1.56" in problems(1) and "range" not in problems(40)


def test_an_environment_may_change_the_folder_of_the_callers_process():
    os.mkdir("elsewhere")
    result = rlsmith.fit(awkward.ChangesFolder, trials=1, trial_steps=500, jobs=0, tensorboard=True, out="run")
    assert result.report.exists() and os.listdir("elsewhere") == []


def test_an_old_gym_id_finds_the_names_that_numpy_has_dropped(command):
    shutil.copy(lamps.__file__, ".")
    Path("gym.py").write_text(
        "import types, numpy, lamps\n"
        "envs = types.SimpleNamespace(registry={'Lamps-v0': None})\n"
        "def make(name):\n"
        "    return numpy.bool8(True) and numpy.float_(1) and lamps.Lamps()\n"
    )
    assert "gym" not in sys.modules and command.json("check", "gym:Lamps-v0")["problems"] == []
