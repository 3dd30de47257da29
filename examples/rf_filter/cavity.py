"""Tuning the four screws of a cavity band-pass filter until it meets its specification."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A Chebyshev design with 20 dB of return loss, as a coupling matrix. Frequencies are in half-bandwidths.
PORT_COUPLING, COUPLINGS = 1.0352, (0.9106, 0.6999, 0.9106)
LOSS = 0.01
# The solver's sweep, which is what makes a step slow, and the few points of it that the tuner looks at.
SWEEP = np.linspace(-2, 2, 2001)
SHOWN = np.linspace(375, 1625, 8).astype(int)
WANTED_DB = 14.0
MOST_DETUNING, MOST_TURN, MOST_TURNS = 0.8, 0.25, 20


def reflection(detunings: Floats) -> NDArray[np.complex128]:
    """S11 over the sweep."""
    couplings = np.diag(COUPLINGS, 1) + np.diag(COUPLINGS, -1) + np.diag(detunings)
    loads = np.diag([PORT_COUPLING**2, 0, 0, PORT_COUPLING**2]) + LOSS * np.eye(4)
    currents = np.linalg.inv(SWEEP[:, None, None] * np.eye(4) + couplings - 1j * loads)[:, 0, 0]
    return np.asarray(1 + 2j * PORT_COUPLING**2 * currents, np.complex128)


class Filter(gymnasium.Env[Floats, Floats]):
    """Each resonator starts off tune by an unknown amount. An action turns all four screws."""

    observation_space = spaces.Box(-1, 1, (2 * len(SHOWN) + 1,), np.float64)
    action_space = spaces.Box(-1, 1, (4,), np.float64)

    def _measure(self) -> tuple[Floats, float]:
        """What the tuner sees, and the worst return loss in the pass band."""
        s11 = reflection(self.detunings)
        worst = np.abs(s11[np.abs(SWEEP) <= 1]).max()
        return np.concatenate([s11[SHOWN].real, s11[SHOWN].imag, [worst]]), float(-20 * np.log10(worst))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self.detunings, self.turns = self.np_random.uniform(-MOST_DETUNING, MOST_DETUNING, 4), 0
        return self._measure()[0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self.detunings = np.clip(self.detunings + MOST_TURN * np.clip(action, -1, 1), -1.5, 1.5)
        self.turns += 1
        observation, return_loss = self._measure()
        is_tuned = return_loss >= WANTED_DB
        reward = min(return_loss / WANTED_DB - 1, 0.0)
        return observation, reward, is_tuned, self.turns >= MOST_TURNS, {"is_tuned": is_tuned}


class ScrewByScrew:
    """Turns one screw while the worst reflection falls. Otherwise it takes the turn back, and tries the next."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.best, self.screw, self.turns, self.last = np.inf, 0, np.full(4, 0.8), np.zeros(4)

    def act(self, observation: Floats) -> Floats:
        back = np.zeros(4)
        if observation[-1] < self.best:
            self.best = observation[-1]
        else:
            back = -self.last
            self.turns[self.screw] *= -0.8
            self.screw = (self.screw + 1) % 4
        self.last = np.eye(4)[self.screw] * self.turns[self.screw]
        return np.asarray(back + self.last, np.float64)
