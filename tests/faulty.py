"""Simulators that misbehave. They leave marks in the folder that MARKS names."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces
from lamps import Lamps


def mark(name):
    """True the first time, across processes."""
    try:
        Path(os.environ["MARKS"], name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Mishap(Lamps):
    """Goes wrong once in a run, after 1,500 good steps."""

    steps = 0

    def __init__(self, how):
        self.how = how

    def step(self, action):
        Mishap.steps += 1
        if Mishap.steps == 1500 and mark("happened"):
            print("solver: giving up")
            {
                "segfault": lambda: os.kill(os.getpid(), signal.SIGSEGV),
                "exit": lambda: sys.exit(3),
                "freeze": lambda: time.sleep(600),
            }[self.how]()
        return super().step(action)


class AlwaysAborts(Lamps):
    def step(self, action):
        os.write(2, b"fatal: mesh not found\n")
        os.abort()


class Floods(Lamps):
    def step(self, action):
        os.write(1, b"converged " * 100 + b"\n")
        return super().step(action)


class Leaks(Lamps):
    kept = []  # noqa: RUF012

    def __init__(self):
        mark(f"process-{os.getpid()}")

    def step(self, action):
        time.sleep(0.001)
        self.kept.append(os.open(os.devnull, os.O_RDONLY))
        return super().step(action)


class OneLicence(Lamps):
    def __init__(self, site=""):
        self.licence = Path(os.environ["MARKS"], "licence").open("w")  # noqa: SIM115
        try:
            fcntl.flock(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            mark("violation")
            raise

    def close(self):
        self.licence.close()


class StartsAServer(Lamps):
    """Never stops its server, but says when it is closed."""

    def __init__(self):
        self.server = subprocess.Popen(["sleep", "100"])
        mark(f"process-{os.getpid()}")
        mark(f"process-{self.server.pid}")
        mark(f"opened-{self.server.pid}")

    def close(self):
        mark(f"closed-{self.server.pid}")


class CountsSteps(Lamps):
    def __init__(self):
        self.log = os.open(Path(os.environ["MARKS"], "steps"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def step(self, action):
        os.write(self.log, b".")
        return super().step(action)


class WrongShape(Lamps):
    def observe(self):
        return np.zeros(14)


class ReturnsItsSpace(Lamps):
    def observe(self):
        return self.observation_space


class NanSensor(Lamps):
    observation_space = spaces.Dict(lit=spaces.Discrete(3), humidity=spaces.Box(0, 1, (2,)))

    def observe(self):
        return {"lit": self.lit, "humidity": [0.5, np.nan if self.round == 3 else 0.5]}


class Raises(Lamps):
    def named(self, action):
        return {}["valve_3"]


class TextActions(Lamps):
    action_space = spaces.Text(8)


class NothingLegal(Lamps):
    def action_masks(self):
        return [self.round < 2] * 3


class StingyPort(Lamps):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 0.5 * reward, *rest


class SlowToBuild(Lamps):
    def __init__(self):
        time.sleep(1)


class FailsLate(Lamps):
    """Its worker is replaced for leaking files, which takes a snapshot. In the second worker it raises."""

    def __init__(self):
        self.is_first = not any(Path("run/checkpoints").glob("*"))
        self.kept = []

    def step(self, action):
        if not self.is_first:
            raise RuntimeError("the pump is dry")
        time.sleep(0.001)
        self.kept.append(os.open(os.devnull, os.O_RDONLY))
        return super().step(action)


class Brittle(Lamps):
    """Gets through the check, and then raises for good."""

    steps = 0

    def step(self, action):
        Brittle.steps += 1
        if Brittle.steps > 1000:
            raise RuntimeError("</script><img src=//localhost/x> the solver diverged")
        return super().step(action)
