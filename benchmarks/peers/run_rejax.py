"""Rejax on gymnax's environments, compiled ahead of time. Usage: run_rejax.py WORKLOAD STEPS"""

import sys

import jax
import rejax
from timing import serve

PPO = {"num_envs": 8, "num_steps": 128, "num_minibatches": 4, "num_epochs": 4, "ent_coef": 0.0, "max_grad_norm": 0.5}
SAC = {"env": "Pendulum-v1", "batch_size": 256, "fill_buffer": 100, "buffer_size": 5000, "polyak": 0.995}
# Rejax has no train_freq; four environments with one update a step give the same ratio.
DQN = {"num_envs": 4, "batch_size": 64, "fill_buffer": 100, "buffer_size": 30_000, "ddqn": False}
WORKLOADS = {
    "W1": (rejax.PPO, {**PPO, "env": "CartPole-v1", "agent_kwargs": {"activation": "tanh"}}),
    "W2": (rejax.SAC, {**SAC, "hidden_layer_sizes": (64, 64)}),
    "W2big": (rejax.SAC, {**SAC, "hidden_layer_sizes": (256, 256)}),
    "W3": (rejax.DQN, {**DQN, "env": "CartPole-v1", "agent_kwargs": {"activation": "relu"}}),
}

(algorithm, config), steps = WORKLOADS[sys.argv[1]], int(sys.argv[2])
trainer = algorithm.create(total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **config)
train = jax.jit(trainer.replace(eval_callback=lambda *_: ()).train).lower(jax.random.PRNGKey(0)).compile()
serve(lambda seed: lambda: jax.block_until_ready(train(jax.random.PRNGKey(seed))))
