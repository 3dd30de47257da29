"""The ways of naming an environment, the result, and the policy."""

import copy
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import lamps
import numpy as np
import pytest
import rlsmith

QUICK = {"trials": 2, "trial_steps": 3000, "jobs": 2}


def test_a_result_holds_what_was_found(capsys):
    result = rlsmith.fit("CartPole-v1", trials=3, trial_steps="20k", seed=1)
    assert result.test.ci_low <= result.test.mean <= result.test.ci_high and result.test.mean > 5 * result.random.mean
    assert [trial["status"] for trial in result.trials] == ["finished"] * 3
    assert any(trial["config"] == result.config for trial in result.trials)
    assert "95% interval" in str(result) and "leads" in capsys.readouterr().err

    env, steps = gym.make("CartPole-v1"), 0
    observation, _ = env.reset(seed=0)
    while not any((step := env.step(result.policy.act(observation)))[2:4]):
        observation, steps = step[0], steps + 1
    assert steps > 100


def test_a_local_class_a_changed_instance_and_an_id_registered_here_reach_the_workers():
    class Local(lamps.Lamps):
        rounds = 2

    changed = lamps.Lamps()
    changed.rounds = 3
    gym.register("LampsHere-v0", Local, max_episode_steps=1)
    for env, best in [(Local, 2), (changed, 3), ("LampsHere-v0", 1)]:
        assert rlsmith.fit(env, **QUICK).test.mean == best


def test_an_instance_that_cannot_be_copied_needs_a_spec():
    with_spec, without = gym.make("FrozenLake-v1"), lamps.Lamps()
    with_spec.lock = without.lock = threading.Lock()
    assert len(rlsmith.fit(with_spec, **QUICK).trials) == 2
    with pytest.raises(rlsmith.InputError, match="pass its class"):
        rlsmith.fit(without, **QUICK)


def test_an_unguarded_script_runs_once():
    script = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\nimport lamps, rlsmith\nprint('start')\n"
    script += f"class Mine(lamps.Lamps): pass\nprint(rlsmith.fit(Mine, progress=False, **{QUICK}).test.mean)"
    Path("script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("start\n5.0\n", "")


def test_a_file_finds_its_neighbours_and_its_run_finds_it_again(command):
    Path("my sim").mkdir()
    Path("my sim/parts.py").write_text(Path(lamps.__file__).read_text())
    Path("my sim/env.py").write_text("import gymnasium, parts\ngymnasium.register('Own-v0', parts.Lamps)\n")
    command.json("train", "my sim/env.py:Own-v0", "--algo", "dqn", "--steps", "3k", "--out", "run")
    assert "5.000  (95% interval" in command("eval", Path("run").absolute(), cwd="/").stdout


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"env": "LunarLandr-v3"}, rlsmith.EnvError, "did you mean `LunarLander-v3`"),
        ({"env": 5}, rlsmith.InputError, "not an environment"),
        ({"budget": "0s"}, rlsmith.InputError, "budget"),
        ({"settings": {"gamma": 1.5}}, rlsmith.InputError, "from 0 to 1"),
        ({"algo": "sac"}, rlsmith.InputError, "continuous actions"),
        ({"seed": -1}, rlsmith.InputError, "seed"),
    ],
)
def test_mistakes_raise_our_own_errors(arguments, error, words):
    with pytest.raises(error, match=words):
        rlsmith.fit(**{"env": "CartPole-v1", **arguments})


def test_predict_follows_several_episodes_as_act_follows_each():
    settings = {"frame_stack": 3, "action_repeat": 2}
    policy = rlsmith.fit("Pendulum-v1", trials=1, trial_steps=2000, algo="td3", settings=settings).policy
    copies, state, rng = [copy.copy(policy) for _ in range(3)], None, np.random.default_rng(0)
    for step in range(12):
        observations, starts = rng.normal(size=(3, 3)).astype(np.float32), np.array([step % 5 == 0, step == 0, False])
        actions, state = policy.predict(observations, state, starts, deterministic=True)
        for own, start in zip(copies, starts, strict=True):
            own.reset() if start else None
        assert actions.dtype == np.float32
        assert np.array_equal(actions, [own.act(row) for own, row in zip(copies, observations, strict=True)])
    assert policy.predict(observations[0])[0].shape == (1,)


def test_bad_observations_and_files_are_refused():
    policy = rlsmith.fit("CartPole-v1", trials=1, trial_steps=500).policy
    for observation, words in [
        ([0, 0], "has 2 numbers"),
        ([0, 0, np.inf, 0], r"observation\[2\] is inf"),
        (None, "None"),
    ]:
        with pytest.raises(rlsmith.InputError, match=words):
            policy.act(observation)
    policy.save("whole")
    Path("cut").write_bytes(Path("whole").read_bytes()[:-1])
    assert rlsmith.load("whole").act([0] * 4) == policy.act([0] * 4)
    with pytest.raises(rlsmith.InputError, match="not an intact"):
        rlsmith.load("cut")
