"""The market of Avellaneda and Stoikov (2008), with their numbers, and their quotes as the baseline."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

STEPS = 200
VOLATILITY = 2.0
# Orders reach a quote that is `d` from the mid price at the rate ARRIVALS * exp(-DECAY * d).
ARRIVALS, DECAY = 140.0, 1.5
FURTHEST = 4.0


class Market(gym.Env[NDArray[Any], NDArray[Any]]):
    """The action is how far below the mid price to bid, and how far above it to ask."""

    observation_space = gym.spaces.Box(np.array([-STEPS, 0], np.float32), np.array([STEPS, 1], np.float32))
    action_space = gym.spaces.Box(0, FURTHEST, (2,))

    def observe(self) -> NDArray[Any]:
        return np.array([self.inventory, 1 - self.steps / STEPS], np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[NDArray[Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.inventory = self.steps = 0
        self.moves = self.np_random.normal(0, VOLATILITY / math.sqrt(STEPS), STEPS).tolist()
        self.draws = self.np_random.random((STEPS, 2)).tolist()
        return self.observe(), {}

    def step(self, action: NDArray[Any]) -> tuple[NDArray[Any], float, bool, bool, dict[str, Any]]:
        profit = 0.0
        for side, distance, draw in zip((1, -1), action.tolist(), self.draws[self.steps], strict=True):
            if draw < ARRIVALS / STEPS * math.exp(-DECAY * distance):
                self.inventory += side
                profit += distance
        profit += self.inventory * self.moves[self.steps]
        self.steps += 1
        return self.observe(), profit, self.steps == STEPS, False, {}


class Quotes:
    """Its defaults are what tune_quotes.py finds. With a `horizon`, the time left counts as at least that."""

    def __init__(self, risk_aversion: float = 0.09, horizon: float = 0.5, widening: float = 0.0) -> None:
        self.risk_aversion, self.horizon, self.widening = risk_aversion, horizon, widening

    def act(self, observation: NDArray[Any]) -> list[float]:
        inventory, time_left = observation.tolist()
        risk = self.risk_aversion * VOLATILITY**2 * max(time_left, self.horizon)
        half_spread = risk / 2 + math.log1p(self.risk_aversion / DECAY) / self.risk_aversion + self.widening
        return [min(max(half_spread + side * inventory * risk, 0), FURTHEST) for side in (1, -1)]
