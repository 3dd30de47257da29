"""Stable-Baselines3 under Optuna, in the best form that we know. It prints its test score as JSON.

Usage: sb3_search.py TASK SECONDS SEED EPISODES

Optuna picks the algorithm and its settings, starting from the defaults. Observations are normalised, trials that fall
behind are pruned, and the best policy of any trial is kept. The test is on new seeds, and outside the budget.
"""

import copy
import json
import sys
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import optuna
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

sys.path.insert(0, str(Path(__file__).parents[1]))
from tasks import make

TASK, SECS, SEED, EPISODES = sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
# Fewer, longer trials would be no search, and shorter ones learn too little at this library's speed.
TRIAL_SECS, CHECKS, VALIDATION_EPISODES = SECS / 5, 4, 10
ACTIONS = make(TASK).action_space
ALGORITHMS = ["PPO", *{gymnasium.spaces.Box: ["SAC"], gymnasium.spaces.Discrete: ["DQN"]}.get(type(ACTIONS), [])]
DEFAULTS = {"learning_rate": 3e-4, "horizon": 100, "width": 64, "n_steps": 256, "n_epochs": 10, "ent_coef": 0.0}
best: dict[str, Any] = {"score": -np.inf}


def instances(count: int, seed: int) -> Any:
    return make_vec_env(lambda: gymnasium.wrappers.DtypeObservation(flat(), np.float32), count, seed)


def flat() -> Any:
    return gymnasium.wrappers.FlattenObservation(make(TASK))


def score(policy: Any, statistics: Any, episodes: int, seed: int) -> float:
    env = VecNormalize(instances(5, seed), training=False, norm_reward=False)
    env.obs_rms = statistics
    return float(evaluate_policy(policy, env, episodes)[0])


def build(trial: optuna.Trial) -> Any:
    algorithm, seed = trial.suggest_categorical("algorithm", ALGORITHMS), 1000 * SEED + 10 * trial.number
    settings: dict[str, Any] = {
        "learning_rate": trial.suggest_float("learning_rate", 1e-4, 3e-3, log=True),
        "gamma": 1 - 1 / trial.suggest_float("horizon", 10, 1000, log=True),
        "policy_kwargs": {"net_arch": [trial.suggest_categorical("width", [64, 128])] * 2},
        "batch_size": 256,
    }
    if algorithm == "PPO":
        settings["n_steps"] = trial.suggest_categorical("n_steps", [64, 128, 256])
        settings["n_epochs"] = trial.suggest_categorical("n_epochs", [4, 10])
        settings["ent_coef"] = trial.suggest_categorical("ent_coef", [0.0, 0.01])
        settings["policy_kwargs"]["log_std_init"] = -1.0
    elif algorithm == "DQN":
        settings |= {"target_update_interval": 1000, "exploration_fraction": 3e-5, "buffer_size": 100_000}
    env = VecNormalize(instances({"PPO": 8, "SAC": 2, "DQN": 2}[algorithm], seed), gamma=settings["gamma"])
    return getattr(sb3, algorithm)("MlpPolicy", env, seed=seed, **settings)


def objective(trial: optuna.Trial) -> float:
    model, scores, started = build(trial), list[float](), time.monotonic()

    def goes_on(*_: object) -> bool:
        if time.monotonic() < min(started + TRIAL_SECS * (len(scores) + 1) / CHECKS, end):
            return True
        scores.append(score(model.policy, model.env.obs_rms, VALIDATION_EPISODES, 10**6))
        if scores[-1] > best["score"]:
            best.update(score=scores[-1], policy=copy.deepcopy(model.policy), seen=copy.deepcopy(model.env.obs_rms))
            best["algorithm"] = trial.params["algorithm"]
        trial.report(max(scores), len(scores))
        if trial.should_prune():
            raise optuna.TrialPruned
        return len(scores) < CHECKS and time.monotonic() < end

    model.learn(10**9, callback=ConvertCallback(goes_on))
    return max(scores)


torch.set_num_threads(1)
optuna.logging.set_verbosity(optuna.logging.ERROR)
study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=SEED, n_startup_trials=3),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=1),
)
for name in ALGORITHMS:
    study.enqueue_trial({**DEFAULTS, "algorithm": name})
end = time.monotonic() + SECS
study.optimize(objective, timeout=SECS, catch=(ValueError,))
test = score(best["policy"], best["seen"], EPISODES, 2 * 10**6)
print(json.dumps({"score": test, "algorithm": best["algorithm"], "trials": len(study.trials)}))
