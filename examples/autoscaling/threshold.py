"""A threshold rule, tuned on the training loads and scored on the held-out one. Usage: threshold.py [RUN...]

Each run's policy plays the same held-out days, and the difference is given with its interval.
"""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import rlsmith
from autoscaling import CHANGES, Autoscaling

# As in task.toml: the range of the peak, and the bursts in a day.
TRAINING, HELD_OUT = [(15, 25, 1.0), (25, 40, 2.0)], [(40, 46, 3.0)]


def threshold_rule(
    up_at: float, panic_at: float, down_at: float, up: int, panic: int, down: int
) -> Callable[[Any], int]:
    """It counts the servers that are starting, so it does not order the same ones twice."""

    def act(observation: Any) -> int:
        busy, busy_soon = observation[:2].tolist()
        if busy_soon > up_at:
            return CHANGES.index(panic if busy_soon > panic_at else up)
        return CHANGES.index(down if busy < down_at else 0)

    return act


def costs(
    act: Callable[[Any], Any],
    loads: list[tuple[int, int, float]],
    days: range,
    reset: Callable[[], None] = lambda: None,
) -> Any:
    env, totals = Autoscaling(), np.zeros(len(days))
    for index, day in enumerate(days):
        low, high, bursts = loads[day % len(loads)]
        options = {"peak": np.random.default_rng(day).uniform(low, high), "bursts": bursts}
        (observation, _), terminated = env.reset(seed=day, options=options), False
        reset()
        while not terminated:
            observation, reward, terminated, _, _ = env.step(act(observation))
            totals[index] -= reward
    return totals


def described(values: Any) -> str:
    margin = 1.97 * values.std(ddof=1) / len(values) ** 0.5
    return f"{values.mean():.1f} ({values.mean() - margin:.1f} to {values.mean() + margin:.1f})"


def main() -> None:
    grid = itertools.product(
        (0.6, 0.65, 0.7, 0.75, 0.8), (0.03, 0.08, 0.15), (0.02, 0.06, 0.12), (1, 3), (3, 6), (-1, -3)
    )
    rules: list[tuple[Any, ...]]
    rules = [(up_at, up_at + above, up_at - below, *sizes) for up_at, above, below, *sizes in grid]
    for days, kept in ((10, 30), (100, 1)):
        rules = sorted(rules, key=lambda rule: costs(threshold_rule(*rule), TRAINING, range(days)).mean())[:kept]
    days_held_out = range(1000, 1500)
    by_rule = costs(threshold_rule(*rules[0]), HELD_OUT, days_held_out)
    print(f"The rule {np.round(rules[0], 2).tolist()} costs {described(by_rule)} dollars a day")
    for run in sys.argv[1:]:
        policy = rlsmith.load(run)
        by_policy = costs(policy.act, HELD_OUT, days_held_out, policy.reset)
        print(f"{run} costs {described(by_policy)}, and saves {described(by_rule - by_policy)}")


if __name__ == "__main__":
    main()
