"""ARLBench's JAX trainers on gymnax's environments, compiled ahead of time. Usage: run_arlbench.py WORKLOAD STEPS

Its training cannot be had without a closing evaluation, which is kept to eight episodes.
"""

import sys
from collections.abc import Callable
from typing import Any

import jax
from arlbench.core import algorithms
from arlbench.core.environments import make_env
from timing import serve

PPO = {"n_steps": 128, "minibatch_size": 256, "update_epochs": 4}
SAC = {"buffer_batch_size": 256, "buffer_size": 5000, "learning_starts": 100, "tau": 0.005, "target_update_interval": 1}
DQN = {"buffer_batch_size": 64, "buffer_size": 30_000, "learning_starts": 100, "train_freq": 4, "gradient_steps": 1}
WORKLOADS: dict[str, Any] = {
    "W1": (algorithms.PPO, "CartPole-v1", 8, 64, "tanh", PPO),
    "W2": (algorithms.SAC, "Pendulum-v1", 1, 64, "relu", SAC),
    "W2big": (algorithms.SAC, "Pendulum-v1", 1, 256, "relu", SAC),
    "W3": (algorithms.DQN, "CartPole-v1", 1, 64, "relu", DQN),
}

(algorithm, env, n_envs, width, activation, settings), steps = WORKLOADS[sys.argv[1]], int(sys.argv[2])
trainer = algorithm(
    {**algorithm.get_default_hpo_config(), **settings},
    make_env("gymnax", env, n_envs=n_envs),
    eval_env=make_env("gymnax", env, n_envs=8),
    nas_config={"activation": activation, "hidden_size": width},
)
first_leaves, tree = jax.tree.flatten(trainer.init(jax.random.key(0)))


def train_from(leaves: Any) -> Any:
    state = jax.tree.unflatten(tree, leaves)
    return trainer.train(*state, n_total_timesteps=steps, n_eval_steps=1, n_eval_episodes=8)[1].eval_rewards.mean()


def prepare(seed: int) -> Callable[[], float]:
    leaves = jax.block_until_ready(jax.tree.leaves(trainer.init(jax.random.key(seed))))
    return lambda: float(train(leaves))


train = jax.jit(train_from).lower(first_leaves).compile()
serve(prepare)
