"""The simulators and controllers of `controllers.py`."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]
Step = tuple[Any, float, bool, bool, dict[str, Any]]


def fetch_reach() -> gym.Env[Any, Any]:
    import gymnasium_robotics

    gym.register_envs(gymnasium_robotics)
    return gym.make("FetchReach-v4")


def reach(observation: dict[str, Floats]) -> Floats:
    return np.append(10 * (observation["desired_goal"] - observation["achieved_goal"]), 0)


def swing(observation: Floats) -> Floats:
    """A mediocre controller for Pendulum: it pumps energy in weakly, and catches the pole near the top."""
    cos, sin, speed = observation
    if cos > 0.9:
        return np.array([-8 * math.atan2(sin, cos) - 1.5 * speed])
    return np.array([0.7 * math.copysign(1, speed) * math.copysign(1, 15 * (1 - cos) - speed**2 / 2)])


class SpeedCost(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), terminated, truncated, {"cost": float(info["x_velocity"] > 0.74)}


def slow_hopper() -> gym.Env[Any, Any]:
    return SpeedCost(gym.make("Hopper-v5"))


class Speeding(gym.Env[Floats, Floats]):
    """Speed pays, and above 0.6 it costs 1 a step."""

    observation_space = gym.spaces.Box(0, 10, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action: Floats) -> Step:
        self.steps += 1
        speed = float(action[0] + self.np_random.normal(0, 0.01))
        return np.array([self.steps], np.float32), speed, False, self.steps == 10, {"cost": float(speed > 0.6)}


class Planted(gym.Env[Floats, Floats]):
    """It fails in a box that is a thousandth of the unit cube, and its noisy score sags on the way there.

    Each episode adds a character to the file `tally`: 1 for a failure, and otherwise 0.
    """

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(0, 1, (1,))

    def __init__(self, place: int, tally: str, a: float = 0, b: float = 0, c: float = 0, d: float = 0) -> None:
        self.offsets = np.array([a, b, c, d]) - np.random.default_rng(place).uniform(0.1, 0.9, 4)
        self.tally = tally

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action: Floats) -> Step:
        fails = bool(np.abs(self.offsets).max() < 0.001**0.25 / 2)
        with open(self.tally, "a") as file:
            file.write(str(int(fails)))
        sag = math.exp(-float(self.offsets @ self.offsets) / 0.2)
        return np.zeros(1, np.float32), self.np_random.normal(1 - 0.3 * sag - fails, 0.05), True, False, {}


def idle(observation: Floats) -> Floats:
    return np.zeros(1)


class Pendulum(gym.Env[Floats, Floats]):
    """Gymnasium's, with friction, and a reset that takes an observation."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-2, 2, (1,))

    def __init__(self, gravity: float = 10, friction: float = 0.1) -> None:
        self.gravity, self.friction = gravity, friction

    def observe(self) -> Floats:
        return np.array([math.cos(self.angle), math.sin(self.angle), self.speed], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.angle, self.speed, self.steps = self.np_random.uniform(-math.pi, math.pi), 0.0, 0
        if options:
            cos, sin, self.speed = options["observation"].tolist()
            self.angle = math.atan2(sin, cos)
        return self.observe(), {}

    def step(self, action: Floats) -> Step:
        push = 1.5 * self.gravity * math.sin(self.angle) + 3 * float(action[0])
        self.speed += 0.05 * (push - self.friction * self.speed)
        self.angle += 0.05 * self.speed
        self.steps += 1
        return self.observe(), math.cos(self.angle), False, self.steps == 200, {}
