"""Simulators in C and in numba, and slow ones that step side by side."""

import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import rlsmith

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
NUMBA_CARTPOLE = f"{EXAMPLES}/native/cartpole.py:CartPole"
QUICK = ["--algo", "ppo", "--set", "n_envs=4", "--set", "n_steps=32", "--set", "learning_rate=0.01"]


def build(source=ROOT / "tests/unreliable.c", *flags, out="plant.so"):
    words = ["cc", "-O1", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{ROOT}/include", *flags, source, "-o", out, "-lm"]
    subprocess.run(words, check=True)
    return out


def verdicts(checked):
    return {row["aspect"]: row["agrees"] for row in checked["comparisons"]}


def test_the_command_prints_the_header(command):
    assert command("header").stdout == (ROOT / "include/rlsmith_env.h").read_text()


@pytest.mark.parametrize("kind", ["c", "numba"])
def test_a_port_of_cartpole_agrees_with_gymnasiums_step_by_step(command, kind):
    port = build(EXAMPLES / "native/cartpole.c") if kind == "c" else NUMBA_CARTPOLE
    budget = "2s" if kind == "c" else "15s"
    checked = command.json("check", port, "--against", "CartPole-v1", "--no-native", "--budget", budget)
    assert set(verdicts(checked).values()) == {True} and checked["problems"] == checked["advice"] == []


def test_a_port_that_is_slightly_wrong_is_told_apart(command):
    port = build(EXAMPLES / "native/cartpole.c")
    done = command("check", port, "--env-arg", "gravity=9.7", "--against", "CartPole-v1", "--budget", "2s", "--json")
    assert done.returncode == 2 and verdicts(json.loads(done.stdout))["single steps"] is False


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-DVERSION=7"], "built for version 7"),
        (["-DINCOMPLETE"], "no function `rlsmith_close`"),
        (["-DHIGH=-2"], "observation[0] has the bounds -1 and -2"),
        (["-Dgetpid=absent_function"], "absent_function"),
    ],
)
def test_a_library_that_breaks_the_interface_is_refused(command, flags, words):
    assert words in command.refusal("fit", build(ROOT / "tests/unreliable.c", *flags), "--out", "run")
    assert not Path("run").exists()


def test_mistakes_around_a_library_name_their_remedy(command):
    library = build()
    Path("text.so").write_text("not a library")
    for arguments, words in [
        (["absent.so"], "there is no file"),
        (["text.so"], "build it as a shared library"),
        ([EXAMPLES / "native/cartpole.c"], "is source code"),
        ([library, "--env-arg", "evry=3"], "did you mean `every`"),
        ([library, "--env-arg", "every=often"], "give a number"),
        ([library, "--env-arg", "every=0"], "rlsmith_reset refused: `every` is 0"),
        ([library, "--env-arg", "every=1", "--env-arg", "fault=zero"], "no status code"),
        ([library, "--metric", "info.is_rigt"], "did you mean `is_right`"),
    ]:
        assert words in command.refusal("fit", *arguments)


@pytest.mark.parametrize(
    ("fault", "words"), [("crash", "SIGKILL"), ("hang", "froze"), ("nan", "NaN"), ("fail", "the solver gave up")]
)
def test_a_library_that_fails_now_and_then_still_yields_a_policy(command, fault, words):
    flags = ["--env-arg", f"fault={fault}", "--env-arg", "every=60", "--step-timeout", "0.3s", "--steps", 2000]
    result = command.json("train", build(), *QUICK, *flags, "--env-arg", "sleep=0", "--out", "run")
    counted = [warning for warning in result["warnings"] if "episodes" in warning and "failed" in warning]
    assert result["test"]["mean"] > 9 and any(words in warning for warning in counted), result["warnings"]


@pytest.mark.parametrize("flag", ["-DSHARED", "-DFLAGS=RLSMITH_ONE_INSTANCE"])
def test_instances_that_cannot_share_a_process_get_their_own(command, flag):
    library = build(ROOT / "tests/unreliable.c", flag)
    assert "a process of its own" in str(command.json("check", library)["advice"])
    assert command.json("train", library, *QUICK, "--steps", 2000)["test"]["mean"] == 10


def test_baselines_limits_ranges_and_formulas_work_on_a_library(command):
    build(EXAMPLES / "native/cartpole.c", out="cart.so")
    Path("rule.py").write_text("def lean(observation):\n    return int(observation @ [0.1, 0.5, 10, 2] > 0)")
    Path("task.toml").write_text(
        'env = "cart.so"\nbaseline = "rule.py:lean"\nlimits = ["max(info.off_centre) <= 2"]\n[vary]\nforce = [8, 12]\n'
        '[[variation]]\nname = "short"\nargs = { half_length = 0.4 }\n'
        '[[variation]]\nname = "long"\nargs = { half_length = 0.6 }'
    )
    settings = ["--set", "reward=1 - info.off_centre", "--set", "curriculum=replay"]
    result = command.json("train", "task.toml", *settings, "--steps", 3000, "--out", "run")
    assert result["baseline"]["mean"] == 500 and result["test"]["mean"] > 400 and len(result["limits"]) == 1
    assert json.loads(Path("run/run.json").read_text())["format"] == 2

    stressed = rlsmith.stress(
        env="cart.so", baseline="rule.py:lean", vary={"force": (0.01, 10)}, budget="5s", progress=False
    )
    assert stressed.worst["arguments"]["force"] < 3

    flags = ["--baseline", "rule.py:lean", "--env-arg", "gravity=12", "--episodes", 4, "--record", "logs.npz"]
    command.json("eval", "--env", "cart.so", *flags)
    fitted = rlsmith.calibrate("cart.so", logs="logs.npz", vary={"gravity": (5, 20)}, budget="5s", progress=False)
    assert fitted.arguments["gravity"]["value"] == pytest.approx(12, rel=0.01)


def test_numba_functions_make_a_gymnasium_class_whose_errors_cost_an_episode():
    def reset(state, args):
        state[0], state[1] = np.random.randint(2), args.pay

    def step(state, action, args, info):
        if np.random.random() < 0.002:
            state[5] = 0
        info.is_right = action[0] == state[0]
        state[0] = np.random.randint(2)
        return state[1] * info.is_right, False

    spaces = {"observation_space": gymnasium.spaces.Discrete(2), "action_space": gymnasium.spaces.Discrete(2)}
    options = {"state_size": 2, "max_episode_steps": 5, "args": {"pay": 1}, "info": ["is_right"], **spaces}
    Cue = rlsmith.numba_env(reset, step, **options)
    env = Cue(pay=3)
    cue, _ = env.reset(seed=1)
    assert env.step(cue)[1:] == (3.0, False, False, {"is_right": 1.0}) and env.reset(seed=1)[0] == cue

    few = {"algo": "tabular", "trials": 1, "trial_steps": 3000, "jobs": 1, "progress": False}
    result = rlsmith.fit(Cue, env_args={"pay": 2}, metric="sum(info.is_right)", **few)
    assert result.test.mean > 4.8 and any("IndexError" in warning for warning in result.warnings)

    with pytest.raises(rlsmith.EnvError, match="did you mean `pay`"):
        Cue(pai=1)
    with pytest.raises(rlsmith.InputError, match="`step` must be a function of"):
        rlsmith.numba_env(reset, lambda state: (0.0, False), **spaces)
    with pytest.raises(rlsmith.EnvError, match="numba cannot compile"):
        rlsmith.numba_env(lambda state: None, lambda state, action: 1.0, **spaces)()


WAITING = """
import os, threading, time
from pathlib import Path
import gymnasium

class Waiting(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, has_thread=False):
        if has_thread:
            threading.Thread(target=time.sleep, args=(600,), daemon=True).start()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.cue = 0, int(self.np_random.integers(2))
        return self.cue, {}

    def step(self, action):
        mark = Path(f"stepping-{os.getpid()}")
        mark.touch()
        time.sleep(0.02)
        with open("company", "a") as log:
            print(len(list(Path().glob("stepping-*"))), file=log)
        time.sleep(0.01)
        mark.unlink()
        self.steps += 1
        return self.cue, float(action == self.cue), self.steps == 3, False, {}
"""


@pytest.mark.parametrize("has_thread", [False, True])
def test_a_simulator_that_waits_has_its_instances_in_a_step_at_the_same_time(command, has_thread):
    Path("waiting.py").write_text(WAITING)
    flags = ["--algo", "tabular", "--set", "n_envs=4", "--env-arg", f"has_thread={int(has_thread)}"]
    limits = ["--trials", 1, "--trial-steps", 120, "--env-steps", 260, "--jobs", 1]
    assert command.json("fit", "waiting.py:Waiting", *flags, *limits)["test"]["mean"] == 3
    assert max(map(int, Path("company").read_text().split())) == 4


def test_a_search_sizes_its_trials_for_instances_side_by_side(command):
    flags = ["--env-arg", "sleep=0.005", "--budget", "5s", "--jobs", 1, "--out", "run"]
    result = command.json("fit", build(), *flags)
    assert result["config"]["n_envs"] == 8 and result["test"]["episodes"] % 8 == 0


def test_check_says_which_route_would_help(command):
    Path("waiting.py").write_text(WAITING)
    slow, fast = command.json("check", "waiting.py:Waiting"), command.json("check", "CartPole-v1")
    assert slow["simulator_share"] > 0.9 > fast["simulator_share"] > 0
    assert "8 instances at once" in slow["advice"][0] and fast["advice"] == []


def test_the_laser_and_the_filter_reach_their_designs(command):
    build(EXAMPLES / "laser/laser.c", out="laser.so")
    flags = ["--env", "laser.so", "--baseline", f"{EXAMPLES}/laser/simplex.py:Patient", "--metric", "info.signal"]
    patient = command.json("eval", *flags, "--env-arg", "noise=0", "--max-episode-steps", 300, "--episodes", 10)
    assert 0.99 < patient["test"]["mean"] <= 1

    script = "import cavity, numpy as n; s = cavity.reflection(n.zeros(4)); print(abs(s[abs(cavity.SWEEP) <= 1]).max())"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(EXAMPLES / "rf_filter"), *sys.path])}
    worst = float(subprocess.check_output([sys.executable, "-c", script], env=variables))
    assert 20 * np.log10(worst) == pytest.approx(-20, abs=0.7)
