"""Interrupted runs that an earlier release stored go on from where they were."""

import json
import re
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import pytest
import rlsmith
import structured
from rlsmith._bridge import spaces
from scripted import serving
from test_language_model import server  # noqa: F401
from test_structured import score
from test_trl import needs_trl

FORMAT_2 = Path(__file__).parent / "format-2"

NEWER_DEFAULTS = {"clock": 0, "head_start": "auto", "anchor_updates": 3000, "lagrange_rate": 0.05, "limit_margin": 0.25}
NEWER_DEFAULTS |= {"leave_out": [], "image_size": 0, "greyscale": False, "image_encoder": "flat", "conv_arch": None}
NEWER_DEFAULTS |= {"image_features": 64, "reconstruction_coef": 0, "list_encoder": "pool", "list_arch": [32, 32]}
NEWER_DEFAULTS |= {"pointer": False, "memory": 0, "memory_sees_reward": False, "sequence_length": 64, "hindsight": 0}
NEWER_DEFAULTS |= {"separate_policies": False, "central_critic": False, "pool_share": 0.5, "weight_averaging": 0}
NEWER_DEFAULTS |= {"model_steps": 0, "model_share": 0.9}


@pytest.fixture(autouse=True)
def own_copy(in_scratch_folder):
    shutil.copytree(Path(__file__).parent / "format-1", ".", dirs_exist_ok=True)


def records(run):
    with closing(sqlite3.connect(Path(run, "trials.sqlite"))) as database:
        return [json.loads(record) for (record,) in database.execute("SELECT record FROM trials ORDER BY id")]


def resume_whole(command, run):
    """Resumes it, and checks that nothing was lost or done again. A curve's times would show that."""
    before = records(run)
    result = command.json("resume", run)
    after = records(run)
    assert sum(record["stint"] is not None for record in before) == 1
    assert result["failed_trials"] == 0 and all(record["stint"] is None for record in after)
    for old, new in zip(before, after, strict=False):
        assert (new["seed"], new["origin"]) == (old["seed"], old["origin"])
        # A setting that is newer than the run takes its default.
        added = {name: value for name, value in NEWER_DEFAULTS.items() if name in new["config"]["values"]}
        assert new["config"] == old["config"] | {"values": added | old["config"]["values"]}
        assert new.get("composition") == old.get("composition")
        under_way = old["stint"]["progress"]["curve"] if old["stint"] else []
        times = [point["secs"] for point in old["curve"]] + [old["secs"] + point["secs"] for point in under_way]
        assert [point["secs"] for point in new["curve"]][: len(times)] == times
    assert rlsmith.load(run).samples == result["samples"] and Path(run, "report.html").exists()
    return result, after


def test_a_population_goes_on(command):
    result, trials = resume_whole(command, "pbt")
    assert result["trials"] > 7 and max(trial["inherited_steps"] + trial["train_steps"] for trial in trials) == 60_000


def test_searl_goes_on(command):
    result, [trial] = resume_whole(command, "searl")
    assert trial["train_steps"] == 6000 and trial["evolved"] and result["config"]["population"] == 2


def test_a_curriculum_goes_on(command):
    result, trials = resume_whole(command, "curriculum")
    assert result["trials"] == 4 and all(len(point["practice"]) == 4 for point in trials[2]["curve"])


def test_a_search_for_a_reward_goes_on(command):
    result, trials = resume_whole(command, "reward-search")
    assert result["trials"] == 7 and trials[4]["composition"]["terms"]


def test_reward_design_goes_on_and_asks_only_for_new_formulas(command, server):  # noqa: F811
    manifest = Path("reward-llm/run.json")
    manifest.write_text(re.sub(r"http://127\.0\.0\.1:\d+", server.url, manifest.read_text()))
    result, trials = resume_whole(command, "reward-llm")
    assert result["trials"] == 7 and [trial["composition"]["candidate"] for trial in trials[1:5]] == [0, 1, 2, 3]
    assert len(server.seen) == 2


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (
            "study",
            {"config": {"kind": "plain", "x": 72}, "best_trial": 15, "env_steps": 2230, "test_scores": [7, 8, 9]},
        ),
        ("study-in-test", {"best_trial": 1, "test_trials": [6, 7, 8], "test_scores": [364, 365, 366]}),
    ],
)
def test_a_study_ends_as_its_release_would_have_ended_it(command, run, expected):
    result = command.json("resume", run)
    assert {key: result[key] for key in expected} == expected


def test_language_runs_open_and_go_on(command):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    assert rlsmith.load("finished").generate("say 7") == "yes"
    assert command.json("report", "finished")["verdict"] == "The model is better than before"
    [before] = records("interrupted")
    result = command.json("resume", "interrupted")
    assert before["stint"]["progress"]["train_steps"] == 109
    assert (result["train_steps"], result["test"]["mean"], result["failed_trials"]) == (400, 1, 0)
    assert records("interrupted")[0]["env_steps"] == 400 * 8


def test_a_policy_with_a_clock_opens():
    policy = rlsmith.load(FORMAT_2 / "clock.safetensors")
    assert [int(policy.act([0.5] * 3)) for _ in range(40)][4::10] == [0, 1, 2, 2]


def test_runs_with_logs_a_baseline_and_limits_open_and_go_on(command):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    assert rlsmith.load("logged").act([0.5]) == pytest.approx(-0.2686, abs=1e-3)
    assert command.json("resume", "logged", "--budget", "4s")["trials"] > 2
    assert records("taught")[0]["stint"]["progress"]["train_steps"] == 34196
    result, _ = resume_whole(command, "taught")
    assert (result["train_steps"], result["verdict"], result["limits"][0]["holds"]) == (60_000, "better", True)


@pytest.mark.parametrize(
    ("name", "make", "least"),
    [("conv", structured.Stripe, 8), ("memory", structured.Recall, 2.7), ("pointer", structured.Offers, 8)],
)
def test_policies_with_encoders_open(name, make, least):
    assert score(rlsmith.load(FORMAT_2 / f"{name}.safetensors"), make) > least


def test_a_players_policy_and_a_checkpoint_with_goals_open():
    policy = rlsmith.load(FORMAT_2 / "nim.safetensors")
    assert [policy.act({"heap": heap, "action_mask": [1, 1, 1]}, agent="first") for heap in (3, 5, 6)] == [2, 0, 1]
    with rlsmith.Trainer.load(FORMAT_2 / "hindsight.checkpoint", structured.Switches) as trainer:
        before = trainer.steps
        trainer.train(100)
        assert before == 200 and trainer.steps >= 300


class CueAndQueue(structured.Rounds):
    observation_space = gym.spaces.Dict(cue=gym.spaces.Discrete(3), queue=gym.spaces.Sequence(gym.spaces.Discrete(2)))

    def observe(self):
        return {"cue": self.cue, "queue": (0, 1)}


def test_a_run_that_left_a_list_out_as_the_first_release_did_goes_on_so(command, monkeypatch):
    with monkeypatch.context() as patch:
        describe = spaces.describe
        patch.setattr(spaces, "describe", lambda space, root, capacity=0, depth=0: describe(space, root, 0, depth))
        options = {"algo": "ppo", "settings": {"gamma": 0.5, "learning_rate": 0.003}, "trial_steps": 5000}
        rlsmith.fit(CueAndQueue, trials=1, jobs=0, out="old", progress=False, **options)
    assert json.loads(Path("old/run.json").read_text())["format"] == 1
    assert score(rlsmith.load("old"), CueAndQueue) == 10
    assert rlsmith.resume("old", "3s", jobs=1, progress=False).test.mean == 10


def test_searches_of_code_and_of_prompts_open_and_go_on(command):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    assert command.json("resume", "edited")["diff"].endswith("+size=10\n")
    assert command.json("report", "edited")["verdict"] == "The edited program is better than the original"
    with serving(lambda body: "yes" if body["messages"][0]["role"] == "system" else "Say yes.") as mock:
        for path in (Path("served/run.json"), Path("edited/run.json")):
            path.write_text(re.sub(r"http://127\.0\.0\.1:\d+", mock.url, path.read_text()))
        assert records("served")[0]["stint"]["progress"]["train_steps"] > 0
        result = command.json("resume", "served")
        assert command.json("resume", "edited", "--budget", "2s")["test"]["mean"] == 10
    assert result["test"]["mean"] == 1 and result["llm_tokens"] > 160


def test_a_run_on_an_fmu_and_a_checkpoint_with_a_learned_model_open(command):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    command.json("report", "tank")
    assert "155.5" in Path("tank/report.html").read_text() and rlsmith.load("tank").act([0.5, 0.1, 1.5]) == [1]
    with rlsmith.Trainer.load("modelled.checkpoint", runpy.run_path("cart.py")["Cart"]) as trainer:
        assert trainer.policy.act([0.5]) == pytest.approx(-0.0930, abs=1e-3)
        trainer.train(20)
        assert trainer.steps == 170


@needs_trl
def test_a_training_on_trl_goes_on(command):
    shutil.copytree(FORMAT_2, ".", dirs_exist_ok=True)
    result = command.json("resume", "on-trl")
    assert (result["train_steps"], result["test"]["mean"], result["failed_trials"]) == (400, 1, 0)
    assert records("on-trl")[0]["env_steps"] == 400 * 8
