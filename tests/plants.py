"""Small plants with known answers, and controllers for them."""

import math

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


def perfect(observation):
    return -observation


class Counting:
    """It is perfect only if it is reset, and has each episode to itself."""

    def reset(self):
        self.steps = 0

    def act(self, observation):
        self.steps += 1
        return -observation if self.steps <= 10 else np.ones(1)


class Predicting:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        return (-observation if deterministic else observation), None


predicting = Predicting()


def too_long(observation):
    return [0, 0]


def not_a_number(observation):
    return [math.nan]


def raising(observation):
    raise KeyError("gain")


def flat_out(observation):
    return [1.0]


class Pit(Cart):
    """Its score sags towards a small box of its arguments, and collapses inside it. Only `a` to `c` matter."""

    def __init__(self, a=0.0, b=0.0, c=0.0, d=0.0):
        super().__init__()
        if d > 0.95:
            raise ValueError("d is too large")
        offsets = np.abs(np.array([a, b, c]) - [0.8, 0.3, 0.6])
        self.loss = math.exp(-5 * offsets @ offsets) + 10 * (offsets.max() < 0.05)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward - self.loss, terminated, truncated, info


class Spring(gym.Env):
    """Only the ratio of `stiffness` to `mass` shows, and `colour` not at all."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, stiffness=1.0, damping=0.1, mass=1.0, colour=0.0, takes_start=True):
        self.rate, self.damping, self.takes_start = stiffness / mass, damping, takes_start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = options["observation"] if options and self.takes_start else self.np_random.uniform(-1, 1, 2)
        self.t = 0
        return np.float32([self.x, self.v]), {}

    def step(self, action):
        self.v += 0.1 * (float(action[0]) - self.rate * self.x - self.damping * self.v)
        self.x += 0.1 * self.v
        self.t += 1
        return np.float32([self.x, self.v]), -abs(float(self.x)), False, self.t == 100, {}


def logged(env, act, episodes, noise=0.0):
    """D4RL's arrays. `act` also gets a generator, and `noise` is that of the sensors."""
    random, rows = np.random.default_rng(0), []
    for seed in range(episodes):
        observation, is_over = env.reset(seed=seed)[0], False
        seen = observation + random.normal(0, noise, observation.shape)
        while not is_over:
            action, before = act(observation, random), seen
            observation, reward, terminated, truncated, _ = env.step(action)
            seen, is_over = observation + random.normal(0, noise, observation.shape), terminated or truncated
            rows.append((before, action, reward, seen, terminated, truncated, seed))
    names = ["observations", "actions", "rewards", "next_observations", "terminals", "timeouts", "seeds"]
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
