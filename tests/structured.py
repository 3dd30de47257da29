"""Small environments with images, lists, things to remember and goals. The best score of each is in its docstring."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Rounds(gym.Env):
    """Ten rounds of naming one of three cues: 10."""

    action_space = spaces.Discrete(3)
    length = 10

    def draw(self):
        self.cue = int(self.np_random.integers(3))

    def pay(self, action):
        return float(action == self.cue)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.draw()
        return self.observe(), {}

    def step(self, action):
        reward = self.pay(action)
        self.time += 1
        self.draw()
        return self.observe(), reward, False, self.time == self.length, {}


class Stripe(Rounds):
    """The cue is the third of a noisy colour picture that holds a bright spot."""

    observation_space = spaces.Box(0, 255, (18, 24, 3), np.uint8)

    def observe(self):
        picture = self.np_random.integers(60, size=(18, 24, 3), dtype=np.uint8)
        row, column = self.np_random.integers(14), 8 * self.cue + self.np_random.integers(5)
        picture[row : row + 4, column : column + 4] = 255
        return picture


class StripeFirst(Stripe):
    """With its channels first, in floats."""

    observation_space = spaces.Box(0, 1, (3, 18, 24), np.float32)

    def observe(self):
        return np.float32(super().observe().transpose(2, 0, 1) / 255)


class Dashboard(Rounds):
    """A camera that shows nothing of use, beside the cue."""

    observation_space = spaces.Dict(camera=spaces.Box(0, 255, (40, 40, 3), np.uint8), cue=spaces.Discrete(3))

    def observe(self):
        return {"camera": self.np_random.integers(256, size=(40, 40, 3), dtype=np.uint8), "cue": self.cue}


class Steering(Stripe):
    """The same picture within a dictionary, for a continuous action."""

    observation_space = spaces.Dict(camera=Stripe.observation_space, time=spaces.Box(0, 10, (1,)))
    action_space = spaces.Box(-1, 1, (1,))

    def observe(self):
        return {"camera": super().observe(), "time": np.float32([self.time])}

    def pay(self, action):
        return 1 - abs(float(action[0]) - (self.cue - 1) * 0.8)


class Jobs(Rounds):
    """The cue is the kind of the heaviest of up to six jobs."""

    job = spaces.Dict(kind=spaces.Discrete(3), weight=spaces.Box(0, 100, (1,)))
    observation_space = spaces.Sequence(job)

    def observe(self):
        kinds = [self.cue, *self.np_random.integers(3, size=self.np_random.integers(6))]
        jobs = [{"kind": kind, "weight": np.float32([20 if at else 90])} for at, kind in enumerate(kinds)]
        return tuple(jobs[at] for at in self.np_random.permutation(len(jobs)))


class StackedJobs(Jobs):
    observation_space = spaces.Sequence(Jobs.job, stack=True)

    def observe(self):
        jobs = super().observe()
        return {key: np.array([job[key] for job in jobs]) for key in self.job}


class Offers(Rounds):
    """Pick the dearest of two to eight offers if selling, and else the cheapest. A place beyond them is an error."""

    observation_space = spaces.Dict(offers=spaces.Sequence(spaces.Box(0, 9, (1,))), selling=spaces.Discrete(2))
    action_space = spaces.Discrete(8)

    def draw(self):
        self.offers = self.np_random.permutation(10)[: self.np_random.integers(2, 9)]
        self.selling = int(self.np_random.integers(2))

    def observe(self):
        return {"offers": tuple(np.float32(self.offers[:, None])), "selling": self.selling}

    def pay(self, action):
        return float(self.offers[action] == (max if self.selling else min)(self.offers))


class ResizingOffers(Offers):
    max_items = 9

    def draw(self):
        super().draw()
        self.action_space = spaces.Discrete(len(self.offers))


class OfferTable(Offers):
    """Always eight, as the rows of an array."""

    observation_space = spaces.Dict(offers=spaces.Box(0, 9, (8, 1)), selling=spaces.Discrete(2))

    def draw(self):
        super().draw()
        self.offers = self.np_random.permutation(10)[:8]

    def observe(self):
        return {"offers": np.float32(self.offers[:, None]), "selling": self.selling}


class Recall(Rounds):
    """The cue shows once, and is asked for on the last three of fifteen steps: 3."""

    observation_space = spaces.Discrete(4)
    length = 15

    def draw(self):
        if self.time == 0:
            super().draw()

    def observe(self):
        return 3 if self.time else self.cue

    def pay(self, action):
        return super().pay(action) * (self.time >= 12)


class Bandit(Recall):
    """The cue never shows, and only the rewards give it away: 14, where any policy without them gets 5."""

    def observe(self):
        return 3

    def pay(self, action):
        return float(action == self.cue)


class Switches(gym.Env):
    """Match nine switches to a pattern, one flip a step: about -3.5, where random play gets -11.8."""

    bank = spaces.MultiBinary(9)
    observation_space = spaces.Dict(observation=bank, achieved_goal=bank, desired_goal=bank)
    action_space = spaces.Discrete(9)

    def observe(self):
        return {"observation": self.now.copy(), "achieved_goal": self.now.copy(), "desired_goal": self.goal}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.now, self.goal = self.np_random.integers(2, size=(2, 9), dtype=np.int8)
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.now[action] ^= 1
        reward = float(Switches.compute_reward(self, self.now, self.goal, {}))
        return self.observe(), reward, reward == 0, self.time == 12, {}


class OneGoalAtATime(Switches):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal) - 1.0


class GoalsNeedInfo(Switches):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["is_success"] - 1.0
