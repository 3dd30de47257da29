"""Tasks with pixels, hidden state, goals and several agents. Each is a factory that `rlsmith fit` takes by name.

They need `pip install minatar minigrid popgym pettingzoo mpe2`, and for `fetch_reach` `gymnasium-robotics` with
`mujoco==3.3.7`.
"""

import importlib
from typing import Any

import gymnasium
import numpy as np
from tasks import make

SIDE = 32
COLUMNS, ROWS = np.meshgrid(*[(np.arange(SIDE, dtype=np.float32) + 0.5) / SIDE * 2 - 1] * 2)


def rod(start: tuple[float, float], end: tuple[float, float], width: float) -> Any:
    """How much of each pixel a line with round ends covers."""
    x, y = end[0] - start[0], end[1] - start[1]
    along = np.clip(((COLUMNS - start[0]) * x + (ROWS - start[1]) * y) / (x * x + y * y + 1e-9), 0, 1)
    distance = np.hypot(COLUMNS - start[0] - along * x, ROWS - start[1] - along * y)
    return np.clip((width - distance) * SIDE / 2 + 0.5, 0, 1)


def filmed(env: Any, draw: Any) -> Any:
    space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: (255 * draw(seen)).astype("u1")[..., None], space)


def pendulum_frames() -> Any:
    """Pendulum-v1, seen only as a grey picture. Drawing it here takes a fiftieth of the time that pygame does."""
    return filmed(gymnasium.make("Pendulum-v1"), lambda seen: rod((0, 0), (-0.8 * seen[1], -0.8 * seen[0]), 0.1))


def pendulum_rendered() -> Any:
    """The same, as Gymnasium renders it and shrunk to 32 by 32 in colour."""
    env = gymnasium.wrappers.AddRenderObservation(gymnasium.make("Pendulum-v1", render_mode="rgb_array"))
    space = gymnasium.spaces.Box(0, 255, (SIDE, SIDE, 3), np.uint8)

    def shrink(picture: Any) -> Any:
        return np.uint8(picture[12:492:5, 12:492:5].reshape(SIDE, 3, SIDE, 3, 3).mean(axis=(1, 3)))

    return gymnasium.wrappers.TransformObservation(env, shrink, space)


def car_frames() -> Any:
    """MountainCarContinuous-v0 as a picture, paid for its energy. It shaped the starts for pictures."""

    def draw(seen: Any) -> Any:
        place = (seen[0] + 0.3, -0.6 * np.sin(3 * seen[0]))
        return rod(place, place, 0.15)

    env = gymnasium.make("MountainCarContinuous-v0", max_episode_steps=200)
    car: Any = env.unwrapped
    return filmed(gymnasium.wrappers.TransformReward(env, lambda reward: reward + 100 * car.state[1] ** 2), draw)


def breakout() -> Any:
    return make("MinAtar/Breakout-v0")


def blind_cart_pole() -> Any:
    return make("blind CartPole-v1")


def fetch_reach() -> Any:
    importlib.import_module("gymnasium_robotics")
    return gymnasium.make("FetchReach-v4")
