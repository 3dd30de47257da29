"""Cash, holding, and a momentum rule chosen on validation, each on the test period. Usage: momentum.py [PRICES.csv]"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from trading import LOOKBACKS, Trading


def gains(act: Callable[[Any], Any], split: str) -> Any:
    env, totals = Trading(sys.argv[1] if sys.argv[1:] else None, split), []
    for episode in range(env.distinct_episodes or 0):
        (observation, _), terminated, total = env.reset(seed=episode), False, 0.0
        while not terminated:
            observation, reward, terminated, _, _ = env.step(act(observation))
            total += reward
        totals.append(total)
    return np.array(totals)


def momentum(lookback: int) -> Callable[[Any], Any]:
    return lambda observation: np.sign(observation[LOOKBACKS.index(lookback)])


def main() -> None:
    best = max(LOOKBACKS, key=lambda lookback: gains(momentum(lookback), "validation").mean())
    rules: dict[str, Callable[[Any], Any]] = {
        "Cash": lambda _: 0,
        "Holding": lambda _: 1,
        f"{best}-day momentum": momentum(best),
    }
    print("Percent for an episode, on", sys.argv[1] if sys.argv[1:] else "synthetic prices")
    for name, act in rules.items():
        own = gains(act, "test")
        print(f"{name}: {own.mean():.2f}, with a standard error of {own.std(ddof=1) / len(own) ** 0.5:.2f}")


if __name__ == "__main__":
    main()
