"""A pallet carrier that crosses a warehouse, through the aisles in each row of racks, to a loading dock.

It drives at a steady speed and only steers. It is rewarded for reaching the dock and for nothing else, and touching a
rack or a wall ends the run. Lengths are in metres.
"""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

LENGTH, WIDTH = 36.0, 12.0
RACK_DEPTH = 2.5
ROW_SPACING = 7.0
CARRIER_RADIUS = 0.3
DOCK_RADIUS = 1.5
STRIDE = 0.4  # in each step
TIGHTEST_TURN = 0.3  # radians in each step
TIME_LIMIT = 140

Floats = NDArray[np.float32]


class Warehouse(gym.Env[Floats, Floats]):
    """`rows` is the number of rows of racks, up to 4, and `aisle` the width of the way through each.

    Both can also be given to `reset` as options, for one episode.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space = gym.spaces.Box(-1, 1, (1,))
    observation_space = gym.spaces.Box(-40, 40, (6,))

    def __init__(self, rows: int = 4, aisle: float = 0.8, render_mode: str | None = None) -> None:
        self.usual_layout: dict[str, Any] = {"rows": rows, "aisle": aisle}
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        layout = self.usual_layout | (options or {})
        self.aisle = float(layout["aisle"])
        places = self.np_random.uniform(3, WIDTH - 3, 2 + layout["rows"]).tolist()
        # Each row's middle along the hall, and its aisle's middle across it.
        self.rows = [(ROW_SPACING * (row + 1), place) for row, place in enumerate(places[2:])]
        self.dock = (min(ROW_SPACING * (layout["rows"] + 1), LENGTH - 1), places[1])
        self.x, self.y, self.heading, self.steps = 1.0, places[0], 0.0, 0
        return self.observe(), {"distance": self.distance()}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self.heading += TIGHTEST_TURN * min(max(float(action[0]), -1.0), 1.0)
        self.x += STRIDE * math.cos(self.heading)
        self.y += STRIDE * math.sin(self.heading)
        self.steps += 1
        distance, crashed = self.distance(), self.is_touching(self.x, self.y, CARRIER_RADIUS)
        arrived = distance < DOCK_RADIUS and not crashed
        info = {"distance": distance, "arrived": float(arrived), "crashed": float(crashed)}
        return self.observe(), float(arrived), arrived or crashed, self.steps >= TIME_LIMIT, info

    def distance(self) -> float:
        return math.hypot(self.dock[0] - self.x, self.dock[1] - self.y)

    def is_touching(self, x: float, y: float, radius: float) -> bool:
        for middle, aisle_middle in self.rows:
            if abs(x - middle) < RACK_DEPTH / 2 + radius and abs(y - aisle_middle) > self.aisle / 2 - radius:
                return True
        return not (radius < x < LENGTH - radius and radius < y < WIDTH - radius)

    def observe(self) -> Floats:
        """The floor plan is known, so the carrier is told where the next aisle is; after the last, the dock."""
        (x, y), room = self.dock, 2 * DOCK_RADIUS
        for row in self.rows:
            if self.x < row[0] + RACK_DEPTH / 2 + CARRIER_RADIUS:
                (x, y), room = row, self.aisle
                break
        heading = (math.sin(self.heading), math.cos(self.heading))
        return np.array((x - self.x, y - self.y, room, *heading, self.y), np.float32)

    def render(self) -> Any:
        ys, xs = np.mgrid[0:WIDTH:240j, 0:LENGTH:720j]
        picture = np.full((*xs.shape, 3), 240, np.uint8)
        for middle, aisle_middle in self.rows:
            picture[(abs(xs - middle) < RACK_DEPTH / 2) & (abs(ys - aisle_middle) > self.aisle / 2)] = (120, 90, 60)
        picture[np.hypot(xs - self.dock[0], ys - self.dock[1]) < DOCK_RADIUS] = (120, 200, 140)
        picture[np.hypot(xs - self.x, ys - self.y) < CARRIER_RADIUS] = (40, 90, 180)
        return picture
