"""Stable-Baselines3's PPO on Pendulum, as anyone might write it. Only the line that prints the score is for rlsmith."""

import argparse
import json
from pathlib import Path

from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

ENV, INSTANCES, STEPS_BETWEEN_SCORES = "Pendulum-v1", 8, 10_000


def report(model: PPO, seed: int, episodes: int) -> None:
    score, _ = evaluate_policy(model, make_vec_env(ENV, 10, seed + INSTANCES), episodes)
    print(f"rlsmith score={score} step={model.num_timesteps}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", type=Path, help="a JSON file of PPO's arguments")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path())
    args = parser.parse_args()
    model = PPO(
        "MlpPolicy", make_vec_env(ENV, INSTANCES, args.seed), seed=args.seed, **json.loads(args.settings.read_text())
    )

    class Scores(BaseCallback):  # type: ignore[misc]
        def _on_step(self) -> bool:
            if self.num_timesteps % STEPS_BETWEEN_SCORES == 0 and self.num_timesteps < args.steps:
                report(model, args.seed, episodes=10)
            return True

    model.learn(args.steps, callback=Scores())
    model.save(args.out / "model")
    report(model, args.seed, episodes=50)


if __name__ == "__main__":
    main()
