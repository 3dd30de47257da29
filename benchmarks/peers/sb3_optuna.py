"""examples/sb3's space under Optuna's TPE and median pruning, as people do it today. It prints the winner as JSON.

Usage: sb3_optuna.py SECONDS
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import tomllib
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV, INSTANCES, STEPS, STEPS_BETWEEN_SCORES = "Pendulum-v1", 8, 50_000, 10_000
SPACE = tomllib.loads((Path(__file__).parents[2] / "examples/sb3/study.toml").read_text())["space"]


def suggest(trial: optuna.Trial, name: str, values: Any) -> Any:
    if isinstance(values, list):
        return trial.suggest_categorical(name, values)
    return trial.suggest_int(name, **values) if isinstance(values["low"], int) else trial.suggest_float(name, **values)


def objective(trial: optuna.Trial) -> float:
    settings, seed = {name: suggest(trial, name, values) for name, values in SPACE.items()}, trial.number * INSTANCES
    model = PPO("MlpPolicy", make_vec_env(ENV, INSTANCES, seed), seed=seed, **settings)

    def score(step: int) -> float:
        return float(np.mean(evaluate_policy(model, make_vec_env(ENV, 5, 100 * trial.number + step), 5)[0]))

    class Pruning(BaseCallback):  # type: ignore[misc]
        def _on_step(self) -> bool:
            if self.num_timesteps % STEPS_BETWEEN_SCORES == 0 and self.num_timesteps < STEPS:
                trial.report(score(self.num_timesteps), self.num_timesteps)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return True

    model.learn(STEPS, callback=Pruning())
    return score(STEPS)


torch.set_num_threads(1)
study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=5),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=5, n_warmup_steps=STEPS // 3),
)
study.optimize(objective, timeout=float(sys.argv[1]), catch=(ValueError, AssertionError))
print(json.dumps({"config": study.best_params, "trials": len(study.trials), "test": {"mean": study.best_value}}))
