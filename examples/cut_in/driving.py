"""A slower car cuts in ahead and brakes. The ego car has a cruise controller with emergency braking."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

TICK = 0.05
STEPS = 160
# Seconds: until the other car is far enough into the lane to be seen, for which it brakes, and of the brakes' lag.
UNSEEN, BRAKING, LAG = 0.3, 2.5, 0.2


class CutIn(gym.Env[NDArray[Any], NDArray[Any]]):
    """Speeds are in m/s, the gap in metres, and decelerations in m/s². The reward is comfort."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-8, 2, (1,))

    def __init__(self, speed: float = 25, gap: float = 35, closing: float = 3, braking: float = 1) -> None:
        self.start, self.braking = (speed, gap, speed - closing), braking

    def observe(self) -> NDArray[Any]:
        gap, closing = (self.gap, self.speed - self.other) if self.time >= UNSEEN else (150, 0)
        return np.array(self.np_random.normal([gap, closing, self.speed], [0.2, 0.1, 0.05]), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NDArray[Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.speed, self.gap, self.other = self.start
        self.time = self.acceleration = 0.0
        return self.observe(), {}

    def step(self, action: NDArray[Any]) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        self.acceleration += TICK / LAG * (float(action[0]) - self.acceleration)
        self.speed = max(self.speed + TICK * self.acceleration, 0)
        self.other = max(self.other - TICK * self.braking * (self.time < BRAKING), 0)
        self.gap += TICK * (self.other - self.speed)
        self.time += TICK
        crashes = self.gap <= 0
        # The gap, or in a crash minus the speed of impact, so that a worse crash scores lower.
        margin = self.other - self.speed if crashes else self.gap
        return self.observe(), -TICK * self.acceleration**2, crashes, self.time >= STEPS * TICK, {"margin": margin}


class Cruise:
    """It keeps a time gap gently, and brakes fully when a collision is near. tune_cruise.py sets its defaults."""

    def __init__(self, gap_gain: float = 0.05, closing_gain: float = 0.25, emergency_secs: float = 2.0) -> None:
        self.gap_gain, self.closing_gain, self.emergency_secs = gap_gain, closing_gain, emergency_secs

    def act(self, observation: NDArray[Any]) -> list[float]:
        gap, closing, speed = observation.tolist()
        if gap < self.emergency_secs * closing:
            return [-8.0]
        return [min(max(self.gap_gain * (gap - 3 - 1.2 * speed) - self.closing_gain * closing, -3.5), 0)]


def full_braking(observation: NDArray[Any]) -> list[float]:
    """The best that anything could do once the other car is seen."""
    return [-8.0 if observation[0] < 100 else 0.0]
