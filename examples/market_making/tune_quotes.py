"""Finds the most profitable quotes that keep task.toml's limit, on seeds that no test uses."""

import itertools

import numpy as np
from market import Market, Quotes

LIMIT = 3


def play(quotes: Quotes, days: int) -> tuple[float, float]:
    """The mean profit, and the upper end of the interval of the mean largest inventory."""
    market, profits, largest = Market(), np.zeros(days), np.zeros(days)
    for day in range(days):
        observation, is_over = market.reset(seed=day)[0], False
        while not is_over:
            observation, profit, is_over, _, _ = market.step(np.array(quotes.act(observation)))
            profits[day] += profit
            largest[day] = max(largest[day], abs(market.inventory))
    return profits.mean(), largest.mean() + 2 * largest.std() / days**0.5


def main() -> None:
    grid = list(itertools.product(np.arange(0.04, 0.2, 0.01).round(2).tolist(), (0, 0.5, 1), (-0.2, -0.1, 0, 0.1)))
    for days, slack, kept in ((50, 0.2, 20), (1000, 0, 1)):
        results = {settings: play(Quotes(*settings), days) for settings in grid}
        grid = sorted(grid, key=lambda own: (results[own][1] > LIMIT + slack, -results[own][0]))[:kept]
    print(f"Quotes{grid[0]} earn {results[grid[0]][0]:.2f} a day")


if __name__ == "__main__":
    main()
