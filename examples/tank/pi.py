"""What a control engineer would try first. Its gains are the best of a grid of fifteen pairs."""

from collections.abc import Sequence


class PI:
    def __init__(self) -> None:
        self.integral = 0.5

    def reset(self) -> None:
        self.integral = 0.5

    def act(self, observation: Sequence[float]) -> list[float]:
        level, _, target = observation
        wanted = self.integral + 8.0 * (target - level)
        # The integral rests while the valve is at a stop.
        if 0 < wanted < 1:
            self.integral += 0.15 * (target - level)
        return [min(max(wanted, 0.0), 1.0)]
