"""Gymnasium's CartPole-v1 as numba functions. Copy it to start your own."""

import math
from typing import Any

import numpy as np
import rlsmith
from gymnasium import spaces
from numpy.typing import NDArray

TRACK, MOST_ANGLE = 2.4, math.radians(12)
POLE_MASS, MASS, SECONDS = 0.1, 1.1, 0.02
BOUNDS = np.array([2 * TRACK, np.inf, 2 * MOST_ANGLE, np.inf], np.float32)


def reset(state: NDArray[np.float64]) -> None:
    for index in range(4):
        state[index] = np.random.uniform(-0.05, 0.05)


def step(state: NDArray[np.float64], action: NDArray[np.float64], args: Any, info: Any) -> tuple[float, bool]:
    _, speed, angle, spin = state
    sine, cosine, moment = math.sin(angle), math.cos(angle), POLE_MASS * args.half_length
    push = ((args.force if action[0] == 1 else -args.force) + moment * spin**2 * sine) / MASS
    turning = (args.gravity * sine - cosine * push) / (args.half_length * (4 / 3 - POLE_MASS * cosine**2 / MASS))
    state[0] += SECONDS * speed
    state[1] += SECONDS * (push - moment * turning * cosine / MASS)
    state[2] += SECONDS * spin
    state[3] += SECONDS * turning
    info.off_centre = abs(state[0])
    return 1.0, abs(state[0]) > TRACK or abs(state[2]) > MOST_ANGLE


CartPole = rlsmith.numba_env(
    reset,
    step,
    observation_space=spaces.Box(-BOUNDS, BOUNDS),
    action_space=spaces.Discrete(2),
    max_episode_steps=500,
    args={"gravity": 9.8, "half_length": 0.5, "force": 10},
    info=["off_centre"],
)
