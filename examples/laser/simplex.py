"""The usual way to compress a pulse: a black-box optimiser that climbs the second harmonic's energy."""

from collections.abc import Generator

import numpy as np
from numpy.typing import NDArray

Point = NDArray[np.float64]
Corner = tuple[float, Point]
MOST_MOVE, SHOTS = 0.4, 30


def climb(first: Corner, size: float) -> Generator[Point, Corner, None]:
    """Nelder and Mead's method. It asks for a point, and is told the value and the point that was really reached."""
    corners = [first]
    for step in size * np.eye(3):
        corners.append((yield max(corners, key=lambda corner: corner[0])[1] + step))
    while True:
        corners.sort(key=lambda corner: -corner[0])
        centre = np.mean([point for _, point in corners[:-1]], axis=0)
        away = centre - corners[-1][1]
        mirrored = yield centre + away
        if mirrored[0] > corners[0][0]:
            corners[-1] = max(mirrored, (yield centre + 2 * away), key=lambda corner: corner[0])
        elif mirrored[0] > corners[-2][0]:
            corners[-1] = mirrored
        else:
            corners[-1] = yield centre + (0.5 if mirrored[0] > corners[-1][0] else -0.5) * away


class NelderMead:
    """It spends its last two shots going back to the best point that it has seen."""

    def __init__(self, size: float = 0.3, shots: int = SHOTS) -> None:
        self.size, self.shots = size, shots
        self.seen: list[Corner] = []

    def reset(self) -> None:
        self.seen = []

    def act(self, observation: Point) -> Point:
        here = float(observation[0]), np.array(observation[-3:], np.float64)
        self.seen.append(here)
        if len(self.seen) == 1:
            self.search = climb(here, self.size)
            wanted = next(self.search)
        elif len(self.seen) < self.shots - 1:
            wanted = self.search.send(here)
        else:
            wanted = max(self.seen, key=lambda corner: corner[0])[1]
        move: Point = np.clip((wanted - here[1]) / MOST_MOVE, -1, 1)
        return move


class Patient(NelderMead):
    """For episodes ten times as long."""

    def __init__(self) -> None:
        super().__init__(shots=10 * SHOTS)
