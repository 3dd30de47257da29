"""The options that steer a search, and the trainer that outside optimisers drive."""

from pathlib import Path

import lamps
import numpy as np
import pytest
import rlsmith
from test_stored_runs import records


class Delayed(lamps.Lamps):
    """The lamp to name is the one that was lit a round before."""

    def light(self):
        earlier = getattr(self, "shown", 0)
        self.shown = int(self.np_random.integers(3))
        self.lit = earlier if self.round else self.shown

    def observe(self):
        return np.eye(3, dtype="float32")[self.shown]


def test_the_search_finds_that_memory_is_needed():
    result = rlsmith.fit(Delayed, trials=8, trial_steps="32k", jobs=2)
    assert (result.config["frame_stack"] > 1 or result.config.get("memory")) and result.test.mean > 4.7


class Guess(lamps.Lamps):
    """Nothing is seen, and only changing one's answer pays, so no greedy policy without memory earns anything."""

    def observe(self):
        return np.zeros(3, "float32")

    def named(self, action):
        is_new, self.last = self.round and action != self.last, action
        return self.lit if is_new else None


class Steady(Guess):
    """An episode lasts until the answer changes, so a greedy policy's are far longer than random play's."""

    def step(self, action):
        is_over, self.last = self.round > 10 and action != self.last, action
        self.round += 1
        return self.observe(), 1.0, bool(is_over), self.round >= 150, {}


def test_episodes_that_grow_do_not_cost_the_first_trial_its_training():
    result = rlsmith.fit(Steady, env_steps="200k", trials=1, algo="ppo", jobs=0)
    first = records(result.run)[0]
    assert first["train_steps"] > 0.7 * first["env_steps"]


def test_sampled_actions_are_chosen_where_they_score_better():
    result = rlsmith.fit(Guess, trials=1, trial_steps="10k", algo="ppo", no_tune=True, jobs=0)
    assert result.policy.samples and result.test.mean > 2
    assert not result.learned and "Nothing was learned" in str(result)

    def actions(**how):
        return {int(result.policy.act(np.zeros(3, "float32"), **how)) for _ in range(200)}

    likeliest, _ = result.policy.predict(np.zeros(3, "float32"), deterministic=True)
    assert actions(deterministic=True) == {int(likeliest)} and actions() == actions(deterministic=False) == {0, 1, 2}


def test_a_space_bounds_every_trial_and_a_later_run_starts_from_the_winner():
    space = {"learning_rate": {"low": 0.02, "high": 0.03}, "dqn": {"batch_size": [7, 9]}}
    first = rlsmith.fit("CartPole-v1", trials=12, trial_steps=2000, space=space, jobs=1)
    assert all(0.02 <= trial["config"]["learning_rate"] <= 0.03 for trial in first.trials)
    assert {trial["config"]["batch_size"] for trial in first.trials if trial["algorithm"] == "dqn"} <= {7, 9}
    repeats = [trial["score"] for trial in first.trials if trial["config"] == first.config]
    assert first.seed_scores == repeats and len(repeats) > 1

    for no_tune in (False, True):
        later = rlsmith.fit("CartPole-v1", trials=1, trial_steps=2000, from_run=first.run, no_tune=no_tune)
        assert later.config == first.config


def test_the_schedule_that_pbt_found_is_replayed_by_train(command):
    words = "--strategy pbt --population 4 --algo ppo --trial-steps 30k --trials 60 --jobs 1"
    # A member of the first generation may win, and has no schedule.
    searches = (command.json("fit", "Acrobot-v1", *words.split(), "--seed", s, "--out", f"run{s}") for s in range(5))
    found = next(found for found in searches if "schedule" in found)
    run = Path(found["run"]).name
    assert found["trials"] > 4 and found["schedule"] and found["learned"]
    assert found["retrain"] == f"rlsmith train Acrobot-v1 --config {run}"

    replay = command.json("train", "Acrobot-v1", "--config", run, "--out", "replay")
    assert (replay["config"], replay["schedule"]) == (found["config"], found["schedule"])
    with rlsmith.Trainer("Acrobot-v1", "ppo", found["config"]) as trainer:
        for change in found["schedule"]:
            trainer.train(change["at_steps"] - trainer.steps)
            trainer.set(**change["settings"])
        trainer.train(replay["env_steps"] - trainer.steps)
        trainer.policy.save("by hand")
    assert Path("by hand").read_bytes() == Path("replay/policy.safetensors").read_bytes()


def test_searl_is_one_population_that_stays_within_its_steps():
    result = rlsmith.fit(lamps.Lamps, env_steps="12k", strategy="searl", population=3, jobs=0)
    assert (len(result.trials), result.config["population"], result.algorithm) == (1, 3, "dqn")
    assert result.test.mean > 4.7 and result.env_steps <= 12_000


def test_a_trainer_goes_on_from_its_checkpoint_with_changed_settings():
    trainer = rlsmith.Trainer("CartPole-v1", "ppo", {"n_steps": 32}, seed=3)
    untrained = trainer.evaluate()
    trainer.train("4k")
    trainer.save("checkpoint")
    twin, unchanged = (rlsmith.Trainer.load("checkpoint", "CartPole-v1") for _ in range(2))
    for each in (trainer, twin):
        each.set(learning_rate=0.003)
    for each in (trainer, twin, unchanged):
        each.train(4000)
    assert (twin.steps, twin.config["learning_rate"]) == (8000, 0.003)
    assert trainer.evaluate() == twin.evaluate() != unchanged.evaluate()
    assert trainer.evaluate().mean > untrained.mean

    with pytest.raises(rlsmith.InputError, match="`net_arch` cannot change"):
        trainer.set(net_arch=[8])
    with pytest.raises(rlsmith.InputError, match="environment now differs"):
        rlsmith.Trainer.load("checkpoint", "Acrobot-v1")


def test_a_small_discrete_problem_is_solved_by_a_table_that_survives_a_checkpoint():
    # The shortest way round the cliff takes 13 steps.
    result = rlsmith.fit("CliffWalking-v1", max_episode_steps=100, trials=1, trial_steps=3000)
    assert (result.algorithm, result.test.mean) == ("tabular", -13)
    with rlsmith.Trainer("FrozenLake-v1", "tabular") as trainer:
        trainer.train("30k")
        trainer.save("table.safetensors")
    with rlsmith.Trainer.load("table.safetensors", "FrozenLake-v1") as trainer:
        trainer.train(100)
        # The best that is possible within its time limit is 0.744.
        assert trainer.evaluate(500).mean > 0.65
