"""Images, lists, memory and goals."""

import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import rlsmith
import structured

QUICK = {"learning_rate": 0.003, "n_steps": 32, "batch_size": 64, "n_epochs": 4, "gamma": 0.5}
POINTER = {"pointer": True, "learning_rate": 0.002}
MEMORY = {"memory": 16, "learning_rate": 0.003, "n_steps": 30, "batch_size": 120, "gamma": 0.9}
EAGER = {"train_freq": 2, "batch_size": 32, "gamma": 0.5, "learning_starts": 100, "n_steps": 1}
HINDSIGHT = {"net_arch": [128, 128], "gamma": 0.9, "n_steps": 1, "train_freq": 2, "target_update_interval": 200}


def trained(make, algo, settings, steps):
    with rlsmith.Trainer(make, algo, settings, planned_steps=steps) as trainer:
        trainer.train(steps)
        trainer.policy.save("policy")
    return rlsmith.load("policy")


def score(policy, make, tells_rewards=False):
    env, total = make(), 0.0
    for seed in range(30):
        (observation, _), reward, is_over = env.reset(seed=seed), None, False
        policy.reset()
        while not is_over:
            action = policy.act(observation, reward=reward if tells_rewards else None)
            observation, reward, terminated, truncated, _ = env.step(action)
            total, is_over = total + reward, terminated or truncated
    return total / 30


@pytest.mark.parametrize(
    ("make", "algo", "settings", "steps"),
    [
        (structured.Stripe, "ppo", {**QUICK, "image_encoder": "conv"}, 4000),
        (structured.Stripe, "dqn", {**EAGER, "image_encoder": "conv", "greyscale": True, "image_size": 12}, 2500),
        (structured.StripeFirst, "pqn", {**QUICK, "image_encoder": "conv", "n_envs": 4, "frame_stack": 2}, 4000),
        (structured.StripeFirst, "ppo", {**QUICK, "image_encoder": "points", "reconstruction_coef": 1}, 5000),
        (structured.Steering, "td3", {**EAGER, "image_encoder": "conv", "greyscale": True, "gamma": 0}, 3000),
        (structured.Dashboard, "ppo", {**QUICK, "leave_out": "camera"}, 2500),
        (structured.Jobs, "ppo", QUICK, 8000),
        (structured.StackedJobs, "dqn", EAGER, 4000),
        (structured.Offers, "ppo", POINTER, 14_000),
        (structured.ResizingOffers, "ppo", POINTER, 14_000),
        (structured.OfferTable, "ppo", POINTER, 14_000),
    ],
)
def test_images_and_lists_are_learned(make, algo, settings, steps):
    assert score(trained(make, algo, settings, steps), make) > 8.5


def test_a_recurrent_policy_remembers():
    assert score(trained(structured.Recall, "ppo", MEMORY, 30_000), structured.Recall) > 2.7


def test_a_policy_that_sees_rewards_adapts_and_says_when_it_misses_them():
    policy = trained(structured.Bandit, "ppo", {**MEMORY, "memory_sees_reward": True}, 50_000)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert score(policy, structured.Bandit, tells_rewards=True) > 11
    with pytest.warns(RuntimeWarning, match="each step's `reward`"):
        assert score(policy, structured.Bandit) < 8


@pytest.mark.parametrize("make", [structured.Switches, structured.OneGoalAtATime])
def test_hindsight_learns_from_goals_that_were_missed(make):
    assert score(trained(make, "dqn", {**HINDSIGHT, "hindsight": 4}, 12_000), make) > -6
    assert score(trained(make, "dqn", HINDSIGHT, 12_000), make) < -9


@pytest.mark.parametrize(
    ("name", "setting", "value"),
    [
        ("Dashboard", "leave_out", ["camera"]),
        ("Stripe", "image_encoder", "conv"),
        ("Offers", "pointer", True),
        ("Recall", "memory", 32),
        ("Bandit", "memory_sees_reward", True),
        ("Switches", "hindsight", 4),
    ],
)
def test_the_search_tries_early_what_the_environment_calls_for(name, setting, value):
    result = rlsmith.fit(getattr(structured, name), trials=10, trial_steps=300, jobs=0, progress=False)
    assert value in [trial["config"].get(setting) for trial in result.trials]
    assert Path(result.run, "report.html").exists()


def test_a_plain_task_gets_none_of_it():
    result = rlsmith.fit("CartPole-v1", trials=14, trial_steps=600, jobs=1, progress=False)
    unused = {"memory": 0, "hindsight": 0, "image_encoder": "flat", "pointer": False, "leave_out": []}
    assert all(trial["config"].get(name, value) == value for trial in result.trials for name, value in unused.items())


@pytest.mark.parametrize(
    ("make", "algo", "settings"),
    [
        (structured.Steering, "sac", {"image_encoder": "points", "reconstruction_coef": 1, "frame_stack": 2, **EAGER}),
        (structured.Offers, "ppo", {**MEMORY, "pointer": True, "memory_sees_reward": True}),
        (structured.Switches, "dqn", {"hindsight": 2, "clock": 12, **EAGER}),
    ],
)
def test_a_checkpoint_holds_everything(make, algo, settings):
    with rlsmith.Trainer(make, algo, settings) as trainer:
        trainer.train(500)
        trainer.save("first")
    with rlsmith.Trainer.load("first", make) as trainer:
        before = trainer.policy
        trainer.train(500)
        trainer.policy.save("after")
    before.save("before")
    with rlsmith.Trainer(make, algo, settings) as trainer:
        trainer.train(500)
        trainer.policy.save("original")
        # This goes through a checkpoint too.
        trainer.set(learning_rate=0.001)
        trainer.train(100)
    ends = [Path(name).read_bytes()[-2000:] for name in ("original", "before", "after")]
    assert ends[0] == ends[1] != ends[2]
    assert b'\\"format\\":2' in Path("first").read_bytes()


def test_a_replay_buffer_takes_one_byte_for_each_pixel():
    with rlsmith.Trainer(structured.Stripe, "dqn", {"frame_stack": 4, "learning_starts": 10**6, "net_arch": []}) as own:
        own.train(2000)
        own.save("checkpoint")
    assert 1.0 < Path("checkpoint").stat().st_size / (2000 * 18 * 24 * 3) < 1.4


def test_goals_that_need_info_are_learned_without_hindsight_and_the_check_says_so(command):
    assert "hindsight replay is not tried" in command("check", "structured.py:GoalsNeedInfo").stdout
    with pytest.raises(rlsmith.InputError, match="compute_reward"):
        trained(structured.GoalsNeedInfo, "dqn", {"hindsight": 4}, 100)


class LongQueue(structured.Rounds):
    observation_space = gym.spaces.Dict(queue=gym.spaces.Sequence(gym.spaces.Discrete(3)))

    def observe(self):
        return {"queue": (self.cue,) * 70}


@pytest.mark.filterwarnings("ignore:.*more than 64 items")
def test_a_list_that_is_too_long_is_reported():
    result = rlsmith.fit(LongQueue, trials=1, trial_steps=200, jobs=0, progress=False)
    assert any('observation["queue"] filled all' in own and "max_items" in own for own in result.warnings)
    with pytest.warns(RuntimeWarning, match="more than 64 items"):
        result.policy.act({"queue": [0] * 65})
    assert result.policy.act({"queue": ()}) in range(3)
    with pytest.raises(rlsmith.InputError, match="not a list"):
        result.policy.act({"queue": 1})


def test_a_baseline_sees_lists_as_the_environment_gives_them_and_is_cloned_through_the_encoder():
    def heaviest(jobs):
        assert isinstance(jobs, tuple)
        return max(jobs, key=lambda job: job["weight"])["kind"]

    result = rlsmith.fit(
        structured.Jobs, algo="ppo", trials=2, trial_steps=3000, baseline=heaviest, jobs=0, progress=False
    )
    assert result.baseline.mean == 10 and result.test.mean > 9


def test_a_vector_environment_may_have_lists():
    def make():
        return gym.vector.SyncVectorEnv([structured.Jobs] * 3)

    policy = trained(make, "ppo", {"n_steps": 340}, 8000)
    assert score(policy, structured.Jobs) > 8.5


@pytest.mark.parametrize(
    ("make", "settings", "words"),
    [
        (structured.Dashboard, {"leave_out": ["camra"]}, "did you mean `camera`"),
        (structured.Stripe, {"image_encoder": "conv", "conv_arch": [[8, 20, 1]]}, "do not fit in the 18 by 24"),
        (structured.Stripe, {"conv_arch": [[8, 3]]}, r"\[filters,side,stride\]"),
        (structured.Jobs, {"list_arch": []}, "1 to 16 layers"),
    ],
)
def test_settings_that_do_not_fit_are_refused(make, settings, words):
    with pytest.raises(rlsmith.InputError, match=words):
        rlsmith.Trainer(make, "ppo", settings)


def test_a_batch_with_states_acts_as_single_episodes_do():
    policy = trained(structured.Bandit, "ppo", {**MEMORY, "memory_sees_reward": True}, 3000)
    rewards, state, together = np.random.default_rng(0).integers(2, size=(12, 2)), None, []
    for paid in rewards:
        actions, state = policy.predict(np.array([3, 3]), state, rewards=paid)
        together.append(actions)
    for column in range(2):
        policy.reset()
        assert [policy.act(3, reward=reward) for reward in rewards[:, column]] == [own[column] for own in together]
    assert not np.array_equal(*state[0])
