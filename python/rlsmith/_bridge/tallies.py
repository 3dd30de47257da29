"""Every numeric entry of info, over one episode."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_ENTRIES = 50
MAX_DEPTH = 3
NUMBERS = (float, int, np.floating, np.integer, np.bool_)


@dataclass(slots=True)
class Tally:
    total: float
    last: float
    lowest: float
    rose: bool = False
    fell: bool = False


class Tallies:
    def __init__(self) -> None:
        self.entries: dict[str, Tally] = {}

    def add(self, info: Any, prefix: str = "") -> None:
        for key, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, NUMBERS):
                self._add(f"{prefix}{key}", float(value))
            elif isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "biuf":
                self._add(f"{prefix}{key}", float(value.item()))
            elif isinstance(value, Mapping) and prefix.count(".") < MAX_DEPTH:
                self.add(value, f"{prefix}{key}.")

    def _add(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            return
        if tally := self.entries.get(name):
            tally.total += value
            if value > tally.last:
                tally.rose = True
            elif value < tally.last:
                tally.fell = True
                tally.lowest = min(tally.lowest, value)
            tally.last = value
        elif len(self.entries) < MAX_ENTRIES:
            self.entries[name] = Tally(value, value, value)

    def rows(self) -> list[tuple[Any, ...]]:
        return [(name, own.total, own.last, own.lowest, own.rose, own.fell) for name, own in self.entries.items()]
