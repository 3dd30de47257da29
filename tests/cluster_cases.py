"""A real scheduler and workers on the loopback interface. test_cluster.py runs these."""

import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import distributed
import pytest
import rlsmith
from test_compiled import build
from test_language_tasks import write_task
from test_stored_runs import records

ADDRESS = "tcp://127.0.0.1:8786"
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SIMULATOR = """
import os, signal, time
from pathlib import Path
from parts.lamps import Lamps

class Slow(Lamps):
    steps = 0

    def __init__(self, rounds_file, crashes=False):
        self.rounds, self.crashes = int(Path(rounds_file).read_text()), crashes

    def step(self, action):
        Slow.steps += 1
        if self.crashes and Slow.steps == 2500:
            os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(1e-4)
        return super().step(action)
"""
COUNTED = """
import os, time
from parts.lamps import Lamps

class Counted(Lamps):
    def __init__(self, tally, hurry):
        self.tally, self.hurry = open(f"{tally}-{os.environ['WORKER']}", "ab", buffering=0), hurry

    def step(self, action):
        self.tally.write(b".")
        time.sleep(0 if os.path.exists(self.hurry) or self.tally.tell() < 4000 else 0.01)
        return super().step(action)
"""
PLANT = """
from pathlib import Path
import gearbox
from parts.lamps import Lamps

class Geared(Lamps):
    rounds = gearbox.ratio() * int((Path(__file__).parent / "data" / "laps.csv").read_text())
"""


def wait_until(is_done, secs=60):
    deadline = time.monotonic() + secs
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Cluster:
    """Its processes see an empty folder where the driver's is, so nothing can be shared through the file system."""

    def __init__(self, folder, hidden):
        self.folder, self.hidden, self.processes = folder, hidden, []
        self.start("scheduler", *LOCAL, "--port", 8786)
        self.client = distributed.Client(ADDRESS, timeout=60)

    def start(self, *words, **variables):
        home = self.folder / str(len(self.processes))
        home.mkdir()
        hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.hidden]
        words = [*hiding, sys.executable, "-m", "dask", *map(str, words)]
        self.processes.append(subprocess.Popen(words, cwd=home, env=os.environ | variables, start_new_session=True))
        return self.processes[-1]

    def add_workers(self, count, **variables):
        before = len(self.client.nthreads())
        options = ["--nthreads", 1, "--no-nanny", "--local-directory", "scratch", *LOCAL]
        workers = [self.start("worker", ADDRESS, *options, **variables) for _ in range(count)]
        wait_until(lambda: len(self.client.nthreads()) == before + count)
        return workers


@pytest.fixture(autouse=True)
def closed_network():
    assert [name for _, name in socket.if_nameindex() if not name.startswith(("tunl", "sit", "ip6", "gre"))] == ["lo"]
    with socket.socket() as control:
        # SIOCSIFFLAGS with IFF_UP: a new namespace's loopback starts down.
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))


@pytest.fixture
def cluster(tmp_path, tmp_path_factory):
    Path("parts").mkdir()
    shutil.copy(Path(__file__).with_name("lamps.py"), "parts")
    Path("simulator.py").write_text(SIMULATOR)
    Path("rounds.txt").write_text("4")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), tmp_path)
    yield cluster
    cluster.client.close(timeout=2)
    for process in cluster.processes:
        process.kill()
        process.wait()


def trials(run):
    try:
        return json.loads(rlsmith._native.read_trials(run))
    except rlsmith.InputError:
        return []


def finished(run):
    return [trial for trial in trials(run) if trial["status"] == "finished"]


def test_a_worker_and_then_the_driver_are_killed_and_no_trial_is_lost(command, cluster):
    doomed, _ = cluster.add_workers(2)
    limits = ["--trials", 14, "--trial-steps", 2000, "--algo", "ppo", "--env-arg", "rounds_file=rounds.txt"]
    driver = command.spawn("fit", "simulator.py:Slow", *limits, "--cluster", ADDRESS, "--out", "run")
    wait_until(lambda: len(finished("run")) >= 2 and all(cluster.client.processing().values()))
    doomed.send_signal(signal.SIGKILL)
    count = len(finished("run"))
    wait_until(lambda: len(finished("run")) >= count + 3)
    assert driver.poll() is None
    driver.kill()
    driver.communicate()
    before = finished("run")

    resumed = command.spawn("resume", "run", "--cluster", ADDRESS, "--json")
    cluster.add_workers(1)
    result = json.loads(resumed.communicate()[0])
    after = finished("run")
    assert all(trial in after for trial in before) and len(after) == result["trials"] == 14
    assert all(2000 <= trial["train_steps"] < 2010 for trial in after) and result["test"]["mean"] == 4

    Path("simulator.py").write_text(SIMULATOR + "# edited")
    assert "has changed" in command.refusal("resume", "run", "--budget", "5s")


def test_checkpoints_objects_and_studies_travel_and_a_crash_spares_the_worker(command, cluster, monkeypatch):
    workers = cluster.add_workers(2)
    options = {"cluster": cluster.client, "progress": False}
    bred = rlsmith.fit("CartPole-v1", strategy="pbt", population=4, algo="ppo", trials=8, trial_steps="20k", **options)
    assert len(bred.trials) > 4 and bred.learned and not any(trial["error"] for trial in bred.trials)

    monkeypatch.syspath_prepend(os.getcwd())
    simulator = __import__("simulator")
    arguments = {"rounds_file": os.path.abspath("rounds.txt"), "crashes": True}
    # However they are shared out, one worker gets three trials, and so reaches the crash while training.
    crashed = rlsmith.fit(
        lambda **own: simulator.Slow(**own), env_args=arguments, trials=5, trial_steps=1000, **options
    )
    assert any("SIGSEGV" in warning for warning in crashed.warnings) and crashed.learned
    assert [worker.poll() for worker in workers] == [None, None]

    def saver(trial):
        (trial.folder / "model").write_text(os.getcwd())
        return simulator.Slow.rounds * trial.settings["x"]

    study = rlsmith.tune(saver, {"x": [1, 2]}, trials=4, test_seeds=2, **options)
    assert study.test.mean == 10 and (study.test_folders[0] / "model").read_text().startswith(str(cluster.folder))
    Path("train").write_text('#!/bin/sh\necho "rlsmith score=$(($1 * $(cat rounds.txt)))"')
    Path("train").chmod(0o755)
    Path("study.toml").write_text('command = ["./train", "{x}"]\nfiles = ["rounds.txt"]\n[space]\nx = [1, 2]')
    assert command.json("tune", "study.toml", "--trials", 4, "--cluster", ADDRESS)["test"]["mean"] == 8


def test_a_trial_on_a_lost_worker_goes_on_from_its_snapshot(command, cluster):
    [doomed] = cluster.add_workers(1, WORKER="first")
    Path("counted.py").write_text(COUNTED)
    tally, hurry = cluster.folder / "tally", cluster.folder / "hurry"
    flags = ["--env-arg", f"tally={tally}", "--env-arg", f"hurry={hurry}", "--set", "n_envs=1", "--steps", 40_000]
    driver = command.spawn("train", "counted.py:Counted", *flags, "--cluster", ADDRESS, "--out", "run", "--json")

    def snapshot():
        stints = [record["stint"] for record in records("run") if record["stint"]] if trials("run") else []
        return next((own["progress"] for own in stints if own["progress"]["train_steps"]), None)

    wait_until(snapshot)
    saved = snapshot()
    os.killpg(doomed.pid, signal.SIGKILL)
    wait_until(lambda: not cluster.client.nthreads())
    hurry.touch()
    cluster.add_workers(1, WORKER="second")
    result = json.loads(driver.communicate()[0])
    assert result["train_steps"] == 40_000 and result["test"]["mean"] == 5 and result["failed_trials"] == 0
    tested = 5 * (result["test"]["episodes"] + result["random"]["episodes"])
    # A trial that began again would have other times. Dask's own second try adds a few steps, until it is broken off.
    before, after = ([point["secs"] for point in own["curve"]] for own in (saved, records("run")[0]))
    assert before and after[: len(before)] == before
    assert Path(f"{tally}-second").stat().st_size - tested >= 40_000 - saved["train_steps"]


def test_an_adaptive_cluster_grows_from_no_workers():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "local_directory": "scratch"}
    with distributed.LocalCluster(n_workers=0, **options) as local, distributed.Client(local) as client:
        local.adapt(minimum=0, maximum=2, interval="200ms", wait_count=100, target_duration="100ms")
        result = rlsmith.fit("CartPole-v1", algo="ppo", trials=8, trial_steps="60k", cluster=client, progress=False)
        assert result.learned and len(result.trials) == 8 and len(client.nthreads()) == 2


def test_data_files_compiled_packages_and_libraries_travel(command, cluster, monkeypatch):
    cluster.add_workers(1)
    Path("data").mkdir()
    Path("data/laps.csv").write_text("2")
    Path("modules/gearbox").mkdir(parents=True)
    Path("modules/gearbox/__init__.py").write_text(
        "import ctypes\nratio = ctypes.CDLL(__path__[0] + '/lib' + 'gears.so').ratio"
    )
    Path("gears.c").write_text("int ratio(void) { return 3; }")
    build("gears.c", out="modules/gearbox/libgears.so")
    Path("plant.py").write_text(PLANT)
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("modules"), prepend=os.pathsep)
    flags = ["--steps", 3000, "--set", "n_steps=32", "--set", "learning_rate=0.01", "--cluster", ADDRESS]
    geared = command.json("train", "plant.py:Geared", *flags, "--max-envs", 2)
    assert geared["test"]["mean"] == 6 and geared["config"]["n_envs"] <= 2
    assert command.json("train", build(), *flags)["test"]["mean"] == 10


def test_a_baseline_and_logs_travel(command, cluster):
    cluster.add_workers(1)
    Path("rule.py").write_text("def lean(observation):\n    return int(observation @ [0.1, 0.5, 10, 2] > 0)")
    command.json("eval", "--env", "CartPole-v1", "--baseline", "rule.py:lean", "--episodes", 2, "--record", "logs.npz")
    flags = ["--baseline", "rule.py:lean", "--logs", "logs.npz", "--steps", 1000, "--cluster", ADDRESS]
    result = command.json("train", "CartPole-v1", *flags)
    assert result["baseline"]["mean"] == 500 and result["test"]["mean"] > 400


def test_a_cluster_that_cannot_work_is_refused_at_the_start(command, cluster):
    def refusal(address=ADDRESS):
        message = command.refusal("fit", "simulator.py:Slow", "--cluster", address, "--out", "run")
        assert not Path("run").exists()
        return message

    assert "no Dask scheduler answers" in refusal("tcp://127.0.0.1:9")
    cluster.add_workers(1)
    Path("simulator.py").write_text("import absent_physics")
    assert "No module named 'absent_physics'" in refusal()
    for source, words in [("__version__ = '0.0.1'", "it has rlsmith 0.0.1"), ("import absent", "is not installed")]:
        (cluster.folder / "rlsmith.py").write_text(source)
        cluster.processes[-1].kill()
        wait_until(lambda: not cluster.client.nthreads())
        cluster.add_workers(1, PYTHONPATH=str(cluster.folder), PYTHONDONTWRITEBYTECODE="1")
        assert words in refusal()


def test_losing_the_scheduler_ends_the_run_so_that_it_can_go_on(command, cluster):
    cluster.add_workers(1)
    driver = command.spawn(
        "fit", "CartPole-v1", "--trials", 30, "--trial-steps", "10k", "--cluster", ADDRESS, "--out", "run"
    )
    wait_until(lambda: finished("run"))
    cluster.processes[0].kill()
    assert "scheduler was lost" in driver.communicate(timeout=90)[1] and driver.returncode == 1
    assert command.json("resume", "run")["failed_trials"] == 0


def test_a_language_task_takes_its_data_and_checker_along(command, cluster):
    cluster.add_workers(2)
    task = write_task([{"prompt": f"say {n}"} for n in range(200)], check="checks.py:has_a_vowel", max_tokens=2)
    options = ["--algo", "grpo", "--set", "learning_rate=0.01", "--trials", 3]
    result = command.json("fit", task, *options, "--cluster", ADDRESS, "--out", "run")
    assert result["verdict"] == "better" and result["failed_trials"] == 0
    assert command.json("eval", "run")["test"] == result["test"]
