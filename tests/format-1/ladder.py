import gymnasium as gym
import numpy as np


class Ladder(gym.Env):
    observation_space = gym.spaces.Box(-50, 50, (1,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, rungs=8):
        self.rungs = rungs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height = int(self.np_random.integers(-2, 1))
        self.steps = 0
        return np.array([self.height], np.float32), {"left": self.rungs - self.height}

    def step(self, action):
        self.height += int(action) - 1
        self.steps += 1
        top = self.height == self.rungs
        info = {"left": self.rungs - self.height}
        return np.array([self.height], np.float32), float(top), top, self.steps >= 20, info
