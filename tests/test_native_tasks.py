"""The built-in tasks against Gymnasium's, step by step from the same states."""

import json

import gymnasium as gym
import numpy as np
import pytest
from rlsmith import _native
from rlsmith._bridge.spaces import Spaces

TASKS = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"]


def pumping(env, observation):
    """Pushes along with the motion, which reaches the goals, walls and speed limits that random play does not."""
    forward = observation[-2 if env.spec.id == "Acrobot-v1" else -1] > 0
    if env.spec.id == "Acrobot-v1":
        return 0 if forward else 2
    if isinstance(env.action_space, gym.spaces.Discrete):
        return env.action_space.n - 1 if forward else 0
    return env.action_space.high if forward else env.action_space.low


@pytest.mark.parametrize("task", TASKS)
def test_every_step_matches(task):
    env, endings = gym.make(task), set()
    env.action_space.seed(0)
    for seed in range(10):
        observation, _ = env.reset(seed=seed)
        for steps in range(env.spec.max_episode_steps):
            action = pumping(env, observation) if seed % 2 else env.action_space.sample()
            state = np.pad(np.asarray(env.unwrapped.state, float), (0, 4))[:4]
            spaces, *ours = _native.native_step(task, [*state, steps], float(np.sum(action)))
            observation, reward, terminated, truncated, _ = env.step(action)
            assert ours == [
                pytest.approx(observation, abs=2e-6),
                pytest.approx(reward, abs=1e-6),
                terminated,
                truncated,
            ]
            if terminated or truncated:
                endings.add(terminated)
                break
    assert (True in endings) == (task != "Pendulum-v1")
    assert json.loads(spaces) | {"agents": None} == json.loads(Spaces.of(env).to_json(masked=False))


@pytest.mark.parametrize("task", TASKS)
def test_start_states_have_the_same_distribution(task):
    env = gym.make(task)
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(3000)])
    ours = np.array([_native.native_step(task, [], seed)[1] for seed in range(3000)])
    levels, spread = [0, 0.25, 0.5, 0.75, 1], np.ptp(theirs, axis=0)
    assert np.all(np.abs(np.quantile(ours, levels, axis=0) - np.quantile(theirs, levels, axis=0)) <= 0.08 * spread)
