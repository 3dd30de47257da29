"""A simulator that waits 20 ms for each step, as one behind a network or a licence server does."""

import time
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv


class Sleeper(CartPoleEnv):
    def step(self, action: Any) -> Any:
        time.sleep(0.02)
        return super().step(action)  # type: ignore[no-untyped-call]
