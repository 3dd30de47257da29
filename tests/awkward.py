"""The task of lamps.py, in simulators as people really write them."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from lamps import Lamps

PLANT = {}


class MaskInObservation(Lamps):
    """The action after the lit lamp's is illegal."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), lit=spaces.Discrete(3))

    def observe(self):
        return {"action_mask": np.int8(np.arange(3) != (self.lit + 1) % 3), "lit": self.lit}

    def named(self, action):
        assert action != (self.lit + 1) % 3
        return action


class SharesItsWorld(Lamps):
    lit = property(lambda _: PLANT["lit"], lambda _, lit: PLANT.update(lit=lit))


class SharesAFile(Lamps):
    lit = property(lambda _: int(Path("world").read_text()), lambda _, lit: Path("world").write_text(str(lit)))


class SeedsNumPy(Lamps):
    """Shares only the global generator."""

    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def light(self):
        self.lit = np.random.randint(3)


class OneConnection(Lamps):
    def __init__(self):
        assert not PLANT.get("is_connected"), "this process already has a connection"
        PLANT["is_connected"] = True

    def close(self):
        PLANT["is_connected"] = False


class NoLastObservation(Lamps):
    def step(self, action):
        observation, reward, _, is_over, info = super().step(action)
        return None if is_over else observation, reward, is_over, False, info


class NothingInRange(Lamps):
    """The lit lamp is the nearest, and another may be out of range."""

    observation_space = spaces.Box(0, 1e6, (3,), np.float32)

    def observe(self):
        others = np.where(self.np_random.random(3) < 0.2, 1e6, 3)
        return np.float32(np.where(np.arange(3) == self.lit, 1, others))


class NeedsAClock(Lamps):
    """The lamps take turns, unseen."""

    rounds = 30

    def light(self):
        self.lit = self.round // 10

    def observe(self):
        return self.np_random.random(3, np.float32)


class FinishesFirst(Lamps):
    round = Lamps.rounds

    def reset(self, *, seed=None, options=None):
        assert self.round == self.rounds, "the episode is not over"
        return super().reset(seed=seed)


class SometimesCannotStart(Lamps):
    def reset(self, *, seed=None, options=None):
        assert seed % 20, "no feasible layout"
        return super().reset(seed=seed)


class ChangesFolder(Lamps):
    def __init__(self):
        os.chdir(Path(os.environ["MARKS"], "elsewhere"))


class NeedsItsConfig(Lamps):
    def __init__(self, env_config):
        self.rounds = env_config.get("rounds", 5)


class ShrinkingActions(Lamps):
    def light(self):
        super().light()
        self.action_space = spaces.Discrete(8 - self.round)


class JustOutside(Lamps):
    observation_space = spaces.Box(0, 0.1, (3,), np.float64)

    def __init__(self, excess=0.0):
        self.excess = excess

    def observe(self):
        return np.float32(0.1 + self.excess) * super().observe()


class Pushed(Lamps):
    """A cart, whose motor gives no more than `strongest`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-50, 50, (1,), np.float32)

    def __init__(self, strongest):
        self.strongest = strongest

    def light(self):
        self.lit = self.lit if self.round else self.np_random.normal()

    def observe(self):
        return np.float32([self.lit])

    def named(self, action):
        self.lit += np.clip(action[0], -self.strongest, self.strongest)


def normalised_vector():
    return gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([Lamps] * 3))


def vector_with_a_list_of_infos():
    return gym.wrappers.vector.DictInfoToList(SyncVectorEnv([Lamps] * 3, autoreset_mode=AutoresetMode.SAME_STEP))


def vector_with_masks_in_observations():
    return SyncVectorEnv([MaskInObservation] * 3)


def vector_that_fails_at_times():
    class Brittle(Lamps):
        def named(self, action):
            assert self.np_random.random() > 0.001
            return action

    return SyncVectorEnv([Brittle] * 3)
