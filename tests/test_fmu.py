"""FMUs of both versions, held against FMPy."""

import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
import rlsmith

TANK = Path(__file__).parents[1] / "examples/tank"
TASK = """
env = "tank.fmu"
max_episode_steps = 40

[args]
tank.area = 1.5

[fmu]
outputs = ["level", "inflow", "time", "overflows"]
reward = "-abs(level - 1) - 0.1 * valve"
inputs.valve = [0, 1]
start.level = [0.5, 1.5]
signals.draw = [[0, 0], [10, 0.05]]
"""
SPRING = """
from pythonfmu import Fmi2Causality as Causality, Fmi2Slave, Fmi2Variability, Integer, Real

class Spring(Fmi2Slave):
    def __init__(self, **given):
        super().__init__(**given)
        self.gear, self.x, self.v, self.k = 0, 1.0, 0.0, 2.0
        self.register_variable(Integer("gear", causality=Causality.input, variability=Fmi2Variability.discrete))
        self.register_variable(Real("k", causality=Causality.parameter, variability=Fmi2Variability.tunable))
        for name in "xv":
            self.register_variable(Real(name, causality=Causality.output))

    def do_step(self, time, size):
        self.v += size * (self.gear - self.k * self.x)
        self.x += size * self.v
        return True
"""


def build(version=3, task=TASK):
    subprocess.run([sys.executable, TANK / "build.py", "--fmi", str(version), "--out", "tank.fmu"], check=True)
    Path("task.toml").write_text(task)


def edit_description(old, new):
    with zipfile.ZipFile("tank.fmu") as fmu:
        files = {name: fmu.read(name) for name in fmu.namelist()}
    with zipfile.ZipFile("tank.fmu", "w") as fmu:
        for name, content in files.items():
            fmu.writestr(
                name.replace(old, new), content.replace(old.encode(), new.encode()) if ".xml" in name else content
            )


def recorded(command, rule):
    """Two episodes, so that the second follows a reset of the same instance."""
    Path("rule.py").write_text(f"import math\ndef rule(observation):\n    return {rule}")
    flags = ["--baseline", "rule.py:rule", "--episodes", 2, "--jobs", 1, "--record", "steps.npz"]
    command.json("eval", "--env", "task.toml", *flags)
    steps = np.load("steps.npz")
    return [
        {key: half for key in steps if steps[key].ndim and len(steps[key]) == 80 for half in [steps[key][part]]}
        for part in (slice(40), slice(40, 80))
    ]


def by_fmpy(file, start_values, outputs, inputs, step_size):
    """The outputs after each step. `inputs` has each variable's value for each step."""
    description, folder = fmpy.read_model_description(file), fmpy.extract(file, tempfile.mkdtemp(dir=Path.cwd()))
    fmu = fmpy.instantiate_fmu(folder, description)
    variables = {own.name: own for own in description.modelVariables}

    def access(verb, name, *values):
        return getattr(fmu, verb + variables[name].type)([variables[name].valueReference], *values)

    for name, value in start_values.items():
        access("set", name, [value])
    if description.fmiVersion.startswith("2"):
        fmu.setupExperiment(startTime=0.0)
    fmu.enterInitializationMode()
    fmu.exitInitializationMode()
    rows = []
    for step, values in enumerate(zip(*inputs.values(), strict=True)):
        for name, value in zip(inputs, values, strict=True):
            access("set", name, [value])
        fmu.doStep(step * step_size, step_size)
        rows.append([access("get", name)[0] for name in outputs])
    return np.array(rows, np.float64)


@pytest.mark.parametrize("version", [2, 3])
def test_our_fmu_gives_fmpys_trajectory(command, version):
    build(version)
    episodes = recorded(command, "[0.75 + 0.25 * math.sin(observation[2])]")
    assert episodes[0]["observations"][0, 0] != episodes[1]["observations"][0, 0]
    for episode in episodes:
        valve, seen = episode["actions"][:, 0], episode["next_observations"]
        inputs = {"valve": valve.tolist(), "draw": np.minimum(0.0025 * np.arange(40), 0.05).tolist()}
        start = {"level": episode["observations"][0, 0], "tank.area": 1.5}
        expected = by_fmpy("tank.fmu", start, ["level", "inflow", "time", "overflows"], inputs, 0.5)
        np.testing.assert_allclose(seen, expected, rtol=1e-6)
        np.testing.assert_allclose(episode["rewards"], -abs(expected[:, 0] - 1) - 0.1 * valve, rtol=1e-5)


def test_another_tools_fmu_gives_fmpys_trajectory(command):
    Path("spring.py").write_text(SPRING)
    subprocess.run([sys.executable, "-m", "pythonfmu", "build", "-f", "spring.py"], check=True)
    Path("task.toml").write_text(
        'env = "Spring.fmu"\nmax_episode_steps = 40\n'
        '[fmu]\nstep_size = 0.1\noutputs = ["x", "v", "k"]\nreward = "-x * x"\ninputs.gear = [-1, 1]\nstart.k = [2, 4]'
    )
    for episode in recorded(command, "1 if observation[1] > 0 else -1"):
        gears = {"gear": episode["actions"].ravel().astype(int).tolist()}
        start = {"k": float(episode["observations"][0, 2])}
        Path("oracle.json").write_text(json.dumps(["Spring.fmu", start, ["x", "v", "k"], gears, 0.1]))
        # In a process of its own, since such an FMU tears Python down as it is unloaded.
        script = f"import json, os, sys; sys.path.append({str(Path(__file__).parent)!r}); import test_fmu\n"
        script += "print(test_fmu.by_fmpy(*json.load(open('oracle.json'))).tolist(), flush=True); os._exit(0)"
        expected = json.loads(subprocess.check_output([sys.executable, "-c", script]))
        assert {*gears["gear"]} == {-1, 1}
        np.testing.assert_allclose(episode["next_observations"], expected, rtol=1e-6, atol=1e-7)


def test_check_lists_the_variables_and_prints_a_task_file_that_runs(command):
    build()
    edit_description('description="In m"', 'description="In m&#10;env = 1"')
    assert "rlsmith check tank.fmu" in command.refusal("fit", "tank.fmu")
    listing = command("check", "tank.fmu").stdout
    assert "valve" in listing and "tank.area" in listing
    Path("printed.toml").write_text(listing.replace("# tank", "tank").replace("# level =", "level ="))
    assert command.json("check", "printed.toml")["episode_steps"]["max"] == 200
    assert [own["causality"] for own in command.json("check", "tank.fmu")["variables"]].count("input") == 2


def test_an_fmu_that_allows_one_instance_gets_a_process_for_each(command):
    build(2)
    edit_description("<CoSimulation ", '<CoSimulation canBeInstantiatedOnlyOncePerProcess="true" ')
    result = command.json("train", "task.toml", "--set", "n_envs=2", "--steps", 500, "--out", "run")
    facts = json.loads(Path("run/run.json").read_text())["checkup"]["facts"]
    assert facts["is_isolated"] and result["failed_trials"] == 0


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"inflow"', '"inflw"', "did you mean `inflow`"),
        ("inputs.valve = [0, 1]", "inputs.valve = [1, 0]", "the lower first"),
        ("inputs.valve", "inputs.level", "cannot be set between steps"),
        ("abs(level - 1)", "abs(level - 1", "in `reward`"),
        ("[10, 0.05]", "[-1, 0.05]", "in order of time"),
        ("area = 1.5", "aera = 1.5", "did you mean `tank.area`"),
        ("area = 1.5", "area = -2", "fmi2ExitInitializationMode failed: the area is -2"),
    ],
)
def test_a_mistake_in_the_wiring_is_named(command, old, new, words):
    build(2, TASK.replace(old, new))
    assert words in command.refusal("fit", "task.toml")


def test_an_fmu_for_other_machines_names_them(command):
    build(3)
    edit_description("-linux", "-windows")
    assert "has only x86_64-windows" in command.refusal("fit", "task.toml").replace("aarch64", "x86_64")


def test_the_example_learns_with_a_baseline_a_limit_and_a_range():
    build(task=(TANK / "task.toml").read_text())
    shutil.copy(TANK / "pi.py", ".")
    options = {"baseline": "pi.py:PI", "limits": ["mean(info.valve) <= 0.9"], "vary": {"tank.hole": (0.08, 0.12)}}
    result = rlsmith.fit("task.toml", algo="ppo", trials=1, trial_steps=8000, progress=False, **options)
    assert result.learned and result.baseline.mean > 150
