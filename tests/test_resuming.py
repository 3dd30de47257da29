"""Runs of Python environments that are interrupted. Native ones are tested with the command's own crate."""

import json
import resource
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import lamps
import pytest
import rlsmith
from rlsmith import _native

SEARCH = ("fit", "env.py:Lamps", "--trials", 6, "--trial-steps", "10k", "--jobs", 1, "--out", "run")


@pytest.fixture(autouse=True)
def own_copy(in_scratch_folder):
    Path("env.py").write_text(Path(lamps.__file__).read_text())


def finished():
    try:
        return [trial for trial in json.loads(_native.read_trials("run")) if trial["status"] == "finished"]
    except rlsmith.InputError:
        return []


def test_a_killed_run_loses_no_finished_trial_and_notices_an_edit(command):
    process = command.spawn(*SEARCH)
    while len(finished()) < 2:
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.communicate()
    before = finished()

    with Path("env.py").open("a") as file:
        file.write("# edited\n")
    assert "env.py has changed" in command.refusal("resume", "run")
    assert command.json("resume", "run", "--force")["trials"] == 6
    assert finished()[: len(before)] == before


def test_a_run_whose_writes_failed_goes_on_once_there_is_room(command):
    done = command(*SEARCH, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)))
    assert done.returncode == 1 and "make room" in done.stderr
    before = finished()
    assert before and command.json("resume", "run")["trials"] == 6
    assert finished()[: len(before)] == before


def test_a_run_on_an_object_is_extended_when_given_it_again():
    first = rlsmith.fit(lambda: lamps.Lamps(), trials=1, trial_steps=2000)
    with pytest.raises(rlsmith.InputError, match="env="):
        rlsmith.resume(first.run, "3s")
    assert len(rlsmith.resume(first.run, "4s", env=lamps.Lamps).trials) > 1


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads a library")
def test_a_run_is_killed_and_finished_on_a_file_system_without_locks(command, monkeypatch):
    subprocess.run(["cc", "-shared", "-fPIC", Path(__file__).with_name("no_locks.c"), "-o", "no_locks.so"], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(Path("no_locks.so").resolve()))
    plain = "import sqlite3; sqlite3.connect('plain.sqlite').execute('CREATE TABLE t (x)')"
    assert b"OperationalError" in subprocess.run([sys.executable, "-c", plain], capture_output=True).stderr

    process = command.spawn(*SEARCH)
    while len(finished()) < 2:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.kill()
    process.communicate()
    before = finished()
    assert command.json("resume", "run")["trials"] == 6 and all(trial in finished() for trial in before)
    assert command("report", "run").returncode == 0
    assert sqlite3.connect("run/trials.sqlite").execute("PRAGMA journal_mode").fetchone() == ("delete",)
