"""One instrument, held long, short or not at all, with a cost for every trade.

This shows how to keep a test honest on recorded data. It is not advice, and makes no claim to profit.
"""

import functools
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

# The oldest prices are trained on, and the newest are kept for the test.
SPLITS = {"training": (0.0, 0.6), "validation": (0.6, 0.8), "test": (0.8, 1.0)}
LOOKBACKS = (1, 2, 5, 10, 20)
EPISODE_STEPS = 20
FEWEST_EPISODES = 5
SYNTHETIC_PRICES = 5000

Floats = NDArray[np.float32]


@functools.cache
def history(path: str | None, synthetic_seed: int, **how: Any) -> NDArray[np.float64]:
    if path is not None:
        import prices  # Only here, so that synthetic prices need no pandas.

        return np.array([price for _, price in prices.read(str(path), **how)])
    # Synthetic: a random walk in which every position has an expected gain of exactly nothing.
    return 100 * np.cumprod(1 + np.random.default_rng(synthetic_seed).normal(0, 0.01, SYNTHETIC_PRICES))


class Trading(gym.Env[Floats, np.int64]):
    """`prices` is a CSV file, and `column`, `day_first` and `decimal` say how to read it where it does not show.

    Without one the prices are synthetic. `cost` is the share of each trade's value that is lost. Rewards are in
    percent of the stake, and every episode ends with its position closed.
    """

    action_space = gym.spaces.Discrete(3, start=-1)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (len(LOOKBACKS) + 2,))

    def __init__(
        self,
        prices: str | None = None,
        split: str = "training",
        cost: float = 0.0005,
        synthetic_seed: int = 0,
        column: str | None = None,
        day_first: bool | None = None,
        decimal: str | None = None,
    ) -> None:
        closes = history(prices, synthetic_seed, column=column, day_first=day_first, decimal=decimal)
        reach = max(LOOKBACKS)
        fewest = reach + 5 * (FEWEST_EPISODES * EPISODE_STEPS + 2)
        if len(closes) < fewest:
            raise ValueError(
                f"{prices} has {len(closes)} prices, and an honest test needs {fewest}; give a longer history"
            )
        # Each day is described by itself and the days before it only.
        days = np.arange(reach, len(closes) - 1)
        first, last = (int(share * len(days)) for share in SPLITS[split])
        days = days[first:last]
        self.signals = np.stack([100 * np.log(closes[days] / closes[days - back]) for back in LOOKBACKS], 1).tolist()
        self.gains = (100 * (closes[days + 1] / closes[days] - 1)).tolist()
        self.cost, self.is_training = 100 * cost, split == "training"
        # Overlapping stretches would be the same evidence over again. rlsmith plays each of these once in a test.
        self.distinct_episodes = None if self.is_training else len(days) // EPISODE_STEPS

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        if self.distinct_episodes is None:
            self.day = int(self.np_random.integers(len(self.gains) - EPISODE_STEPS + 1))
        else:
            self.day = EPISODE_STEPS * ((seed or 0) % self.distinct_episodes)
        self.position, self.days_left = 0, EPISODE_STEPS
        return self.observe(), {}

    def step(self, action: np.int64) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        position = int(action)
        self.days_left -= 1
        traded = abs(position - self.position) + (abs(position) if self.days_left == 0 else 0)
        reward = position * self.gains[self.day] - self.cost * traded
        self.position, self.day = position, self.day + (self.days_left > 0)
        return self.observe(), reward, self.days_left == 0, False, {}

    def observe(self) -> Floats:
        return np.array((*self.signals[self.day], self.position, self.days_left), np.float32)
