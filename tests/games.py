"""Small environments with several agents."""

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv


class Crew(ParallelEnv):
    """A pilot names its cue for six steps. An engineer matches a dial for three, and leaves. The best mean is 4.5."""

    metadata = {"name": "crew"}  # noqa: RUF012
    possible_agents = ("pilot", "engineer")

    def observation_space(self, agent):
        return spaces.Discrete(3, start=1) if agent == "pilot" else spaces.Box(2, 4, (1,))

    def action_space(self, agent):
        return spaces.Discrete(4) if agent == "pilot" else spaces.Box(-1, 1, (1,))

    def observe(self):
        self.cue, self.dial = int(self.rng.integers(3)), self.rng.uniform(-0.8, 0.8)
        seen = {"pilot": self.cue + 1, "engineer": np.float32([3 + self.dial])}
        return {agent: seen[agent] for agent in self.agents}

    def infos(self):
        return {agent: {"action_mask": np.int8([1, 1, 1, 0])} if agent == "pilot" else {} for agent in self.agents}

    def state(self):
        return np.array([self.cue, self.dial, self.time])

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, list(self.possible_agents)
        return self.observe(), self.infos()

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert actions["pilot"] != 3
        self.time += 1
        rewards = {"pilot": float(actions["pilot"] == self.cue)}
        if "engineer" in actions:
            rewards["engineer"] = 1 - abs(actions["engineer"][0] - self.dial)
        terminations = {agent: agent == "engineer" and self.time == 3 for agent in self.agents}
        truncations = dict.fromkeys(self.agents, self.time == 6)
        result = self.observe(), rewards, terminations, truncations, self.infos()
        self.agents = [agent for agent in self.agents if not (terminations[agent] or truncations[agent])]
        return result


class Nim(AECEnv):
    """Take one to three from a heap of 5 to 12, and win by taking the last. Leave a multiple of four, if you can."""

    metadata = {"name": "nim"}  # noqa: RUF012
    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Dict(heap=spaces.Discrete(13), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def observe(self, agent):
        return {"heap": self.heap, "action_mask": np.int8(np.arange(3) < self.heap)}

    def reset(self, seed=None, options=None):
        self.heap = int(np.random.default_rng(seed).integers(5, 13))
        self.agents, self.agent_selection = list(self.possible_agents), "first"
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.heap -= int(action) + 1
        assert self.heap >= 0
        self.agent_selection = "second" if mover == "first" else "first"
        if self.heap == 0:
            self.rewards = {mover: 1, self.agent_selection: -1}
            self.terminations = dict.fromkeys(self.agents, True)
            self._accumulate_rewards()
        return None


def perfect_nim(observation, agent):
    assert agent in Nim.possible_agents
    return max(observation["heap"] % 4, 1) - 1


class MultiAgentEnv:
    """Stands in for RLlib's base class."""


class Relay(MultiAgentEnv):
    """RLlib's form: two agents take turns at naming a cue, and both are paid for it. The best mean is 6."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def __init__(self, names=(0, 1)):
        self.agents = list(names)

    def observe(self):
        self.cue = int(self.rng.integers(3))
        return {self.time % 2: self.cue}

    def reset(self, *, seed=None, options=None):
        self.rng, self.time = np.random.default_rng(seed), 0
        return self.observe(), {}

    def step(self, actions):
        assert list(actions) == [self.time % 2]
        rewards = dict.fromkeys(self.agents, float(actions[self.time % 2] == self.cue))
        self.time += 1
        return self.observe(), rewards, {"__all__": self.time == 6}, {"__all__": False}, {}
