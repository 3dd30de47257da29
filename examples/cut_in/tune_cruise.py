"""Finds the most comfortable controller that keeps two metres clear in 300 everyday cut-ins."""

import itertools

import numpy as np
from driving import Cruise, CutIn

# The lowest and the highest speed, gap, closing speed and braking.
EVERYDAY = np.random.default_rng(0).uniform([15, 20, 0, 0], [35, 60, 7, 3], (300, 4))


def comfort(controller: Cruise) -> float:
    total = 0.0
    for seed, case in enumerate(EVERYDAY.tolist()):
        env = CutIn(*case)
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            observation, reward, _, is_over, info = env.step(np.array(controller.act(observation)))
            total += reward
            if info["margin"] < 2:
                return -np.inf
    return total


def main() -> None:
    grid = itertools.product((0.025, 0.05, 0.1, 0.2), (0.25, 0.5, 1.0), (1.0, 1.5, 2.0, 2.5))
    print(f"Cruise{max(grid, key=lambda settings: comfort(Cruise(*settings)))}")


if __name__ == "__main__":
    main()
