"""Environments that cost next to nothing, so that only the trainer is timed."""

from typing import Any

import gymnasium
import numpy as np


class Slides(gymnasium.Env[Any, Any]):
    """Shows observations that were drawn in advance, in episodes of 100 steps."""

    def __init__(self, space: gymnasium.spaces.Box) -> None:
        self.observation_space, self.action_space = space, gymnasium.spaces.Discrete(4)
        space.seed(0)
        self.slides = [space.sample() for _ in range(101)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.time = 0
        return self.slides[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.time += 1
        return self.slides[self.time], float(action == self.time % 4), self.time == 100, False, {}


def small_pictures() -> Slides:
    return Slides(gymnasium.spaces.Box(0, 255, (3, 32, 32), np.uint8))


def large_pictures() -> Slides:
    return Slides(gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8))


def numbers() -> Slides:
    return Slides(gymnasium.spaces.Box(-1, 1, (8,), np.float32))
