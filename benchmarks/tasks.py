"""The tasks that shape the portfolio, and those that are kept apart to report on.

They need `pip install 'gymnasium[mujoco,box2d]' minatar minigrid popgym`.
"""

import importlib
from typing import Any

import gymnasium
import numpy as np

# Each with the seconds that a candidate for the portfolio gets, where time is scarce.
SHAPING: dict[str, dict[str, float]] = {
    "discrete": {
        "CartPole-v1": 0.15,
        "blind CartPole-v1": 1.5,
        "CliffWalking-v1": 0.5,
        "FrozenLake-v1": 0.5,
        "Blackjack-v1": 0.5,
        "stepped MountainCarContinuous-v0": 1.5,
        "stepped Pendulum-v1": 2,
        "stepped InvertedDoublePendulum-v5": 2,
        "MinAtar/Breakout-v1": 4,
        "MinAtar/Seaquest-v1": 4,
        "MiniGrid-DoorKey-5x5-v0": 3,
        "popgym-RepeatPreviousEasy-v0": 1.5,
        "popgym-HigherLowerEasy-v0": 0.5,
    },
    "continuous": {
        "MountainCarContinuous-v0": 0.5,
        "InvertedPendulum-v5": 0.5,
        "blind InvertedPendulum-v5": 2,
        "InvertedDoublePendulum-v5": 3,
        "Reacher-v5": 3,
        "LunarLanderContinuous-v3": 4,
        "Walker2d-v5": 7,
        "HalfCheetah-v5": 7,
    },
}
# These shape neither the portfolio nor the search's ranges.
UNSEEN = [
    "Ant-v5",
    "Pusher-v5",
    "Humanoid-v5",
    "BipedalWalker-v3",
    "MinAtar/Asterix-v1",
    "MinAtar/SpaceInvaders-v1",
    "MiniGrid-Unlock-v0",
    "popgym-MineSweeperEasy-v0",
]
# The entries that are left when a task's speeds are hidden, so that it needs memory.
POSITIONS = {"CartPole-v1": [0, 2], "InvertedPendulum-v5": [0, 1]}


def make(task: str) -> "gymnasium.Env[Any, Any]":
    """A Gymnasium id, perhaps after `blind` (no speeds) or `stepped` (three levels of each action)."""
    form, _, name = task.rpartition(" ")
    if name.startswith("MinAtar") and name not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()
    elif name.startswith(("MiniGrid", "popgym")):
        importlib.import_module(name.split("-")[0].lower())
    # MinAtar's games have no end if they are played well, and CliffWalking has none if it is played badly.
    env = gymnasium.make(name, max_episode_steps=2500 if name.startswith(("MinAtar", "Cliff")) else None)
    if name.startswith("MiniGrid"):
        env = importlib.import_module("minigrid.wrappers").ImgObsWrapper(env)
    if form == "blind":
        space = gymnasium.spaces.Box(-np.inf, np.inf, (len(POSITIONS[name]),))
        env = gymnasium.wrappers.TransformObservation(env, lambda seen: seen[POSITIONS[name]], space)
    elif form == "stepped":
        env = gymnasium.wrappers.DiscretizeAction(env, 3)
    return env
