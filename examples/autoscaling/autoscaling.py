"""A web service over one day, in steps of five minutes. More servers cost money and fewer cost latency, and a new
server takes a quarter of an hour to start.

The load is synthetic: a rush when offices open, an evening peak, slow drift and short bursts.
Its unit is the work that one server can do.
"""

import math
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

STEPS_IN_A_DAY = 288
START_UP_STEPS = 3
MOST_SERVERS = 100
CHANGES = (-3, -1, 0, 1, 3, 6)
SERVER_PRICE = 0.01  # dollars for each step, also while it starts
IDLE_LATENCY, PROMISED_LATENCY, TIME_OUT = 20.0, 100.0, 1000.0  # milliseconds
LATENESS_PRICE = 0.01  # dollars for a server's worth of requests that take twice as long as promised

Floats = NDArray[np.float32]


def daily_shape(hour: float) -> float:
    """From about 0.2 at night to 1 in the evening."""
    awake = 1 / (1 + math.exp(-7.0 * (hour - 8))) - 1 / (1 + math.exp(-2.0 * (hour - 23)))
    return 0.2 + 0.45 * awake + 0.35 * math.exp(-(((hour - 19.5) / 0.7) ** 2))


class Autoscaling(gym.Env[Floats, np.int64]):
    """`reset` takes the options `peak`, the evening's usual load, and `bursts`, their usual number in a day."""

    action_space = gym.spaces.Discrete(len(CHANGES))
    observation_space = gym.spaces.Box(-np.inf, np.inf, (8,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        day = {"peak": 30.0, "bursts": 2.0} | (options or {})
        self.loads, drift, burst = [], 0.0, 0.0
        draws = zip(
            self.np_random.normal(size=STEPS_IN_A_DAY + 1).tolist(),
            self.np_random.random(STEPS_IN_A_DAY + 1).tolist(),
            strict=True,
        )
        for step, (shock, chance) in enumerate(draws):
            drift = 0.95 * drift + 0.02 * shock
            burst = 0.85 * burst + 0.2 * (chance < day["bursts"] / STEPS_IN_A_DAY)
            self.loads.append(day["peak"] * daily_shape(24 * step / STEPS_IN_A_DAY) * math.exp(drift + burst))
        self.step_count, self.running = 0, math.ceil(self.loads[0] / 0.7)
        self.starting = deque([0] * START_UP_STEPS)
        return self.observe(), {}

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        change = CHANGES[action]
        self.running = max(1, self.running + min(change, 0)) + self.starting.popleft()
        self.starting.append(min(max(change, 0), MOST_SERVERS - self.running - sum(self.starting)))
        self.step_count += 1
        load = self.loads[self.step_count]
        latency = IDLE_LATENCY / max(1 - load / self.running, IDLE_LATENCY / TIME_OUT)
        bill = SERVER_PRICE * (self.running + sum(self.starting))
        penalty = LATENESS_PRICE * load * max(0.0, latency / PROMISED_LATENCY - 1)
        return (
            self.observe(),
            -(bill + penalty),
            self.step_count == STEPS_IN_A_DAY,
            False,
            {"bill": bill, "latency": latency},
        )

    def observe(self) -> Floats:
        load, earlier = self.loads[self.step_count], self.loads[max(self.step_count - 2, 0)]
        starting, angle = sum(self.starting), math.tau * self.step_count / STEPS_IN_A_DAY
        busy = (min(load / self.running, 2), min(load / (self.running + starting), 2))
        return np.array(
            (*busy, load, load / earlier - 1, starting, self.step_count / 12, math.sin(2 * angle), math.cos(2 * angle)),
            np.float32,
        )
