"""Optuna drives rlsmith's learners a segment at a time, and prunes the laggards. It needs `pip install optuna`."""

import tempfile
from pathlib import Path

import optuna
import rlsmith

ENV, SEGMENTS, SEGMENT_STEPS = "Acrobot-v1", 5, 20_000


def main(checkpoints: Path) -> None:
    def objective(trial: optuna.Trial) -> float:
        rate = trial.suggest_float("learning_rate", 1e-4, 1e-2, log=True)
        decay = trial.suggest_float("decay", 0.3, 1.0)
        with rlsmith.Trainer(
            ENV, "ppo", {"n_epochs": trial.suggest_int("n_epochs", 2, 10)}, seed=trial.number
        ) as trainer:
            for segment in range(SEGMENTS):
                trainer.set(learning_rate=rate * decay**segment)
                trainer.train(SEGMENT_STEPS)
                score = trainer.evaluate(episodes=20).mean
                trial.report(score, trainer.steps)
                if trial.should_prune():
                    raise optuna.TrialPruned
            trainer.save(checkpoints / str(trial.number))
        return score

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=12)

    # The best of many validation scores is flattering. The test seeds have played no part.
    with rlsmith.Trainer.load(checkpoints / str(study.best_trial.number), ENV) as winner:
        print(f"{study.best_params} validated at {study.best_value:.1f}; test: {winner.evaluate(200, test=True)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
