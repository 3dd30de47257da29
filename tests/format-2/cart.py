import gymnasium as gym
import numpy as np


class Cart(gym.Env):
    """A push moves a point, which should go to 0. The best push undoes the whole distance."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, strength=1.0):
        self.strength = strength

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-1, 1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += self.strength * float(action[0])
        self.t += 1
        return np.float32([self.x]), -abs(self.x), False, self.t == 10, {"strength": self.strength}


def timid(observation):
    return -0.2 * observation
