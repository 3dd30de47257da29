"""Tuning a trainer that is not ours, as a function and as a command."""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import rlsmith

# A shell script, so that dozens of trials take a second. It keeps what it was given.
SCRIPT = """
printf '%s\\n' "$@" > "$RLSMITH_FOLDER/arguments"
case $1 in
  crash) echo "out of memory" >&2; kill -SEGV $$;;
  hang) sleep 600 & echo $! > "$RLSMITH_FOLDER/child"; wait;;
  mute) exit 0;;
  nan) echo "rlsmith score=nan"; exit 0;;
esac
for step in 50 100; do
  echo "rlsmith score=$(( ($2 - 70) * ($2 - 70) + RLSMITH_SEED % 7 )) step=$step"
  sleep ${PAUSE:-0.02}
done
"""
HOSTILE = "a b'; touch hacked; $(touch hacked) {seed}"
STUDY = f"""
command = ["sh", "train.sh", "{{mood}}", "{{x}}", "{{note}}", "--extra", "{{extra}}"]
minimize = true
length = 100
trial_timeout = "10m"
[space]
mood = ["fine", "crash", "mute", "nan"]
x = {{ low = 0, high = 100, default = 10 }}
note = {json.dumps(HOSTILE)}
extra = {{ choices = [1], when = {{ mood = "crash" }} }}
"""


@pytest.fixture
def study():
    Path("study").mkdir()
    Path("study/train.sh").write_text(SCRIPT)
    Path("study/study.toml").write_text(STUDY)
    return Path("study/study.toml")


def trials_of(run):
    return json.loads(rlsmith._native.read_trials(run))


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split()[2] != "Z"


def wait_until_dead(pid):
    deadline = time.monotonic() + 60
    while is_alive(pid):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_command_is_tuned_and_each_fault_fails_its_own_trial_only(command, study):
    result = command.json("tune", study, "--trials", 70, "--jobs", 1, "--out", "run")
    trials = trials_of("run")
    assert abs(result["config"]["x"] - 70) <= 4 and "extra" not in result["config"] and result["trials"] == 70
    assert Path("run/trials/0/arguments").read_text().splitlines() == ["fine", "10", HOSTILE]
    assert not list(Path().rglob("hacked")) and "pruned" in {trial["status"] for trial in trials}

    causes = {"crash": "SIGSEGV", "mute": "gave no score", "nan": "no finite score"}
    failed = {trial["config"]["mood"]: trial for trial in trials if trial["status"] == "failed"}
    assert {mood: words in failed[mood]["error"] for mood, words in causes.items()} == dict.fromkeys(causes, True)
    assert "out of memory" in Path(f"run/trials/{failed['crash']['trial']}/output.log").read_text()

    searched, tests = trials[:70], trials[70:]
    assert [trial["score"] for trial in tests] == result["test_scores"] and len(result["seed_scores"]) >= 3
    assert not {trial["seed"] for trial in searched} & {trial["seed"] for trial in tests}
    page = Path("run/report.html").read_text()
    assert "unseen seeds" in page and "A crash in" in page


def test_a_trainer_that_hangs_is_stopped_and_its_trial_fails(command, study):
    """Only hanging trials ever meet the short time-out, so the machine's pace decides nothing."""
    study.write_text('command = ["sh", "train.sh"]\ntrial_timeout = "0.2s"\n[space]\nx = [1, 2]')
    Path("study/train.sh").write_text("sleep 600 & echo $! >> children; wait")
    Path("study/children").touch()
    message = command.refusal("tune", study, "--trials", 12, "--jobs", 4, "--out", "run")
    assert "stopped after 1s" in message and "A hang in" in Path("run/report.html").read_text()
    hung = trials_of("run")
    assert len(hung) >= 8 and {trial["status"] for trial in hung} == {"failed"}
    for child in Path("study/children").read_text().split():
        wait_until_dead(child)


def test_a_pruned_trainer_is_killed_with_all_that_it_started(command, study):
    study.write_text('command = ["sh", "train.sh"]\nlength = 100\n[space]\nx = { low = 0.0, high = 1.0 }')
    # Trial 7 falls behind, and would then wait for ten minutes.
    Path("study/train.sh").write_text("""
        case $RLSMITH_FOLDER in */7) sleep 600 & echo $! > child; echo "rlsmith score=0 step=50"; wait;; esac
        echo "rlsmith score=5 step=100"
    """)
    command.json("tune", study, "--trials", 12, "--jobs", 1, "--out", "run")
    assert trials_of("run")[7]["status"] == "pruned"
    wait_until_dead(Path("study/child").read_text().strip())


def test_a_killed_study_resumes_and_an_extended_one_is_tested_on_new_seeds(command, study, monkeypatch):
    unbroken = command.json("tune", study, "--trials", 12, "--jobs", 1, "--out", "unbroken")
    monkeypatch.setenv("PAUSE", "0.1")
    running = command.spawn("tune", study, "--trials", 12, "--jobs", 1, "--out", "run")
    while not Path("run/trials/4/arguments").exists():
        assert running.poll() is None
        time.sleep(0.01)
    running.send_signal(signal.SIGKILL)
    running.communicate()
    monkeypatch.delenv("PAUSE")
    resumed = command.json("resume", "run")
    assert (resumed["config"], resumed["test"]) == (unbroken["config"], unbroken["test"])

    extended = command.json("resume", "run", "--budget", "2s")
    seeds = [trial["seed"] for trial in trials_of("run")]
    assert extended["trials"] > 12 and len(set(seeds)) == len(seeds) and Path("run/result-1.json").exists()
    Path("study/train.sh").write_text(SCRIPT + "# edited")
    assert "has changed" in command.refusal("resume", "run", "--budget", "2s")


def test_killing_the_driver_kills_what_its_trainer_started(command, study):
    study.write_text(STUDY.replace('"fine"', '"hang"'))
    running, child = command.spawn("tune", study, "--jobs", 1, "--out", "run"), Path("run/trials/0/child")
    while not (child.exists() and child.read_text()):
        assert running.poll() is None
        time.sleep(0.05)
    running.kill()
    running.communicate()
    wait_until_dead(child.read_text().strip())


def test_a_trainer_that_failed_in_the_search_and_then_in_the_test_goes_on_once_it_is_mended(command, study):
    study.write_text('command = ["sh", "train.sh"]\ntest_seeds = 2\n[space]\nx = [1, 2]')
    Path("study/train.sh").write_text("exit 3")
    assert "none of 8 trials" in command.refusal("tune", study, "--trials", 12, "--jobs", 1, "--out", "run")
    Path("study/train.sh").write_text("test $RLSMITH_SEED -ge 1000000000 && echo rlsmith score=1")
    assert "too few to trust it" in command.refusal("resume", "run", "--force")
    Path("study/train.sh").write_text("echo rlsmith score=2")
    assert command.json("resume", "run", "--force")["test_scores"] == [2, 2]


def test_the_reported_score_is_not_the_luckiest_of_many():
    def lottery(trial):
        (trial.folder / "model").write_text(str(trial.seed))
        print("no line end", end="")
        trial.report(-5, trial.length // 2)
        return random.Random(trial.seed).gauss(0, 1)

    study = rlsmith.tune(lottery, {"x": {"low": 0.0, "high": 1.0}}, trials=24, length=10, test_seeds=10, jobs=1)
    assert study.test.ci_low < 0 < study.test.ci_high < max(trial["score"] for trial in study.trials[:24])
    assert [
        random.Random(int((folder / "model").read_text())).gauss(0, 1) for folder in study.test_folders
    ] == study.test_scores
    assert rlsmith.resume(study.run, progress=False).config == study.config and "seeds" in study._repr_html_()


def test_a_reused_worker_outlives_pruning_and_is_replaced_after_a_fault():
    def train(trial):
        (trial.folder / "pid").write_text(str(os.getpid()))
        print("this is", trial.folder.name)
        assert "LEFT_OVER" not in os.environ
        os.environ["LEFT_OVER"] = "1"
        os.chdir(trial.folder)
        if trial.folder.name == "2":
            raise KeyError("once")
        if trial.folder.name == "4":
            (trial.folder / "child").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        for step in range(1, 11):
            # Each trial is behind all earlier ones.
            trial.report(-int(trial.folder.name), step)
            time.sleep(0.02)

    space = {"x": {"low": 0.0, "high": 1.0}}
    rlsmith.tune(train, space, trials=14, length=10, reuse_workers=True, test_seeds=2, jobs=1, out="run")
    statuses = [trial["status"] for trial in trials_of("run")]
    pids = [Path(f"run/trials/{number}/pid").read_text() for number in range(len(statuses))]
    assert [len(list(same)) for _, same in itertools.groupby(pids)] == [3, 2, len(pids) - 5]
    assert [number for number, status in enumerate(statuses) if status == "failed"] == [2] and "pruned" in statuses
    assert Path("run/trials/1/output.log").read_text().count("this is") == 1
    for pid in [pids[-1], Path("run/trials/4/child").read_text()]:
        wait_until_dead(pid)


def test_a_trainer_whose_package_is_missing_fails_once(command):
    Path("train.py").write_text("open('starts', 'a').write('.')\nimport absent_learner")
    Path("study.toml").write_text(f"command = {json.dumps([sys.executable, 'train.py', '{x}'])}\n[space]\nx = [1, 2]")
    assert "needs the Python module 'absent_learner'" in command.refusal("tune", "study.toml", "--jobs", 1)
    assert Path("starts").read_text() == "."


def test_a_function_that_always_fails_gives_its_traceback():
    def broken(trial):
        raise KeyError(trial.settings["kind"])

    with pytest.raises(rlsmith.EnvError, match="KeyError: 'only'"):
        rlsmith.tune(broken, {"kind": "only", "x": [1, 2]}, "1m", progress=False)
    with pytest.raises(rlsmith.InputError, match="tuple"):
        rlsmith.tune(broken, {"x": (1, 2)})


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"{x}"', '"{y}"', "line 2, column 40: the command has {y}, which is no setting"),
        ("low = 0,", "low = 200,", "line 8, column 5: in the space, `x` runs from 200"),
        (STUDY.splitlines()[1], 'command = "sh train.sh"', "never given to a shell"),
        ('"sh"', '"no-such-program"', "cannot start `no-such-program`"),
    ],
)
def test_mistakes_in_a_study_are_named(command, study, old, new, words):
    study.write_text(STUDY.replace(old, new))
    assert words in command.refusal("tune", study)
