"""One tiny task in many guises: a lamp out of three is lit, and naming it earns 1. Five rounds make an episode."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv


class Lamps(gym.Env):
    observation_space = spaces.Box(0, 1, (3,), np.float32)
    action_space = spaces.Discrete(3)
    rounds = 5

    def observe(self):
        return np.eye(3, dtype=np.float32)[self.lit]

    def named(self, action):
        return action

    def light(self):
        self.lit = int(self.np_random.integers(3))

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        self.light()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(self.named(action) == self.lit)
        self.round += 1
        self.light()
        return self.observe(), reward, False, self.round >= self.rounds, self.info()


class Grid(Lamps):
    observation_space = spaces.Box(0, 255, (3, 2), np.uint8)
    action_space = spaces.Box(-1, 1, (1, 1), np.int16)

    def observe(self):
        return (200 * np.eye(3, dtype=np.uint8)[self.lit]).repeat(2).reshape(3, 2)

    def named(self, action):
        return action[0, 0] + 1


class Offsets(Lamps):
    observation_space = spaces.MultiDiscrete([[2, 3]], start=[[-5, 100]])
    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 7])

    def observe(self):
        return np.array([[-4, 100 + self.lit]])

    def named(self, action):
        return action[0] + 1


class Bits(Lamps):
    observation_space = spaces.MultiBinary(3)
    action_space = spaces.MultiBinary(2)

    def observe(self):
        return np.eye(3, dtype=np.int8)[self.lit]

    def named(self, action):
        return action[0] + 2 * action[1]


class Nested(Lamps):
    observation_space = spaces.Dict(
        mission=spaces.Text(9),
        robot=spaces.Tuple((spaces.Dict({3: spaces.Discrete(3, start=10)}), spaces.Box(0, 9, ()))),
    )
    action_space = spaces.Dict(
        arm=spaces.Tuple((spaces.Discrete(2, start=5), spaces.Box(10, 2010, (1,), np.float64))),
        idle=spaces.Box(4, 4, (2,)),
    )

    def observe(self):
        return {"robot": ({3: self.lit + 10}, self.round), "mission": "name it"}

    def named(self, action):
        gear, speed = action["arm"]
        return 2 if gear == 6 else int(speed[0] > 1010)


class Unbounded(Lamps):
    action_space = spaces.Box(np.float32([-np.inf, 3, -3e38]), np.float32([np.inf, np.inf, 3e38]))

    def named(self, action):
        return 2 if action[2] > 0 else int(action[0] > 0)


class RawUnits(Lamps):
    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float64)

    def observe(self):
        return 1e12 + 0.01 * np.eye(3)[self.lit]


class Sloppy(Lamps):
    """One reused buffer that leaves its bounds, a reward in an array, and NumPy flags in a list."""

    def __init__(self):
        self.buffer = [0.0] * 3

    def observe(self):
        self.buffer[:] = super().observe() + 1
        return self.buffer

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        return [observation, np.array([int(reward)]), np.bool_(terminated), np.array([truncated]), None]


class OldGym:
    observation_space, action_space = Lamps.observation_space, Lamps.action_space

    def __init__(self):
        self.inner = Lamps()

    def reset(self):
        return self.inner.reset()[0]

    def step(self, action):
        observation, reward, _, truncated, _ = self.inner.step(action)
        return observation, reward, truncated, {"TimeLimit.truncated": truncated}


class MaskInInfo(Lamps):
    action_space = spaces.Discrete(5)

    def light(self):
        super().light()
        self.legal = self.np_random.random(5) < 0.5
        self.legal[self.lit] = True

    def named(self, action):
        assert self.legal[action], "an illegal action"
        return action

    def info(self):
        return {"action_mask": self.legal.astype(np.int8)}


class MaskMethod(MaskInInfo):
    action_space = spaces.MultiDiscrete([5, 2])

    def named(self, action):
        assert action[1] == 1, "an illegal action"
        return super().named(action[0])

    def info(self):
        return {}

    def action_masks(self):
        return self.legal, np.array([0, 1], np.int8)


def wrapped_mask():
    return gym.wrappers.RecordEpisodeStatistics(MaskMethod())


class Endless(Lamps):
    rounds = float("inf")


class Graded(Lamps):
    """Reports its `grade` beside the reward, which shows whose arguments an episode was played with."""

    def __init__(self, grade=1):
        self.grade = grade

    def info(self):
        return {"report": {"grade": self.grade * self.round / self.rounds}}


def vector(mode="NextStep", kind="Nested"):
    return SyncVectorEnv([globals()[kind]] * 4, autoreset_mode=AutoresetMode(mode))


class Fork(gym.Env):
    """Stopping pays 0. Going on pays 0.5, but is cut off in a state that is seen to cost 3."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        if self.state == 1:
            return 0, -3.0, True, False, {}
        return 1, 0.5 * action, action == 0, action == 1, {}


class Drawn(Lamps):
    metadata = {"render_modes": ["human", "rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def step(self, action):
        if self.render_mode == "human":
            with open("window", "a") as window:
                window.write(str(self.lit))
        return super().step(action)

    def render(self):
        return np.tile(255 * np.eye(3, dtype=np.uint8)[self.lit], (24, 32, 1))
