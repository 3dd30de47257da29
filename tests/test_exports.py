"""onnxruntime and the compiled header against `policy.act`, over whole episodes."""

import copy
import ctypes
import json
import re
import subprocess
from pathlib import Path

import games
import gymnasium as gym
import lamps
import numpy as np
import onnx
import onnxruntime
import pytest
import rlsmith
import structured
from rlsmith import _codec
from rlsmith._bridge.batch import Context
from rlsmith._bridge.games import Game
from rlsmith._bridge.spaces import Spaces

MEMORY = {"frame_stack": 3, "action_repeat": 2, "clock": 5}
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O1", "-fPIC", "-shared", "-nostdlib"]
CALLER = """#include "my policy.h"
void act(size_t n, double *o, unsigned char *m, float *z, double *s, double *a) { my_policy_act(n, o, m, z, s, a); }
int state_len(void) { return MY_POLICY_STATE_LEN; }
"""


class Header:
    def __init__(self, command, batch, action_len):
        self.usage = command.json("export", "policy", "--format", "c", "--out", "my policy.h")["usage"]
        Path("caller.c").write_text(CALLER)
        subprocess.run(["cc", *STRICT, "-fno-stack-protector", "caller.c", "-o", "caller.so"], check=True)
        self.library = ctypes.CDLL(str(Path("caller.so").absolute()))
        self.state, self.action_len = np.zeros((batch, self.library.state_len())), action_len

    def __call__(self, observations, masks, noise=None):
        actions = np.zeros((len(observations), self.action_len))
        arrays = (None if each is None else each.ctypes for each in (observations, masks, noise, self.state, actions))
        self.library.act(ctypes.c_size_t(len(actions)), *arrays)
        return actions


class Onnx:
    def __init__(self, command, batch, _):
        self.usage = command.json("export", "policy", "--format", "onnx", "--out", "policy.onnx")["usage"]
        onnx.checker.check_model("policy.onnx", full_check=True)
        self.session = onnxruntime.InferenceSession("policy.onnx")
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.state = np.zeros((batch, self.inputs["state"].shape[1] if "state" in self.inputs else 0))

    def __call__(self, observations, masks, noise=None):
        dtype = np.float32 if self.inputs["observation"].type == "tensor(float)" else np.float64
        given = {"observation": observations.astype(dtype), "mask": masks, "state": self.state}
        feed = {name: given[name] for name in self.inputs} | ({} if noise is None else {"noise": noise})
        actions, *state = self.session.run(None, feed)
        self.state = state[0] if state else self.state
        return actions


def flat(space, value):
    row = np.zeros(_codec.flat_len(space))
    _codec.observation_writer(space, row)(value)
    return row


class Counts(lamps.Lamps):
    observation_space = gym.spaces.Dict({"*/ #error \\\n": lamps.Lamps.observation_space})
    action_space = gym.spaces.Box(-1000, 1000, (2,), np.int32)

    def observe(self):
        return {"*/ #error \\\n": super().observe()}

    def named(self, action):
        return int(action[0] > 0)


def pendulum():
    return gym.make("Pendulum-v1", max_episode_steps=15)


@pytest.mark.parametrize("export", [Header, Onnx])
@pytest.mark.parametrize(
    ("make", "algo", "settings"),
    [
        (lamps.Grid, "ppo", {}),
        (lamps.Offsets, "ppo", MEMORY),
        (lamps.Bits, "ppo", {"activation_fn": "elu"}),
        (lamps.Nested, "ppo", MEMORY),
        (lamps.Unbounded, "ppo", {"net_arch": []}),
        (lamps.RawUnits, "dqn", {"layer_norm": True}),
        (lamps.MaskInInfo, "dqn", {"action_repeat": 3}),
        (lamps.MaskMethod, "ppo", MEMORY),
        (Counts, "ppo", {}),
        (lambda: gym.make("Taxi-v4", max_episode_steps=15), "tabular", {}),
        (pendulum, "ars", {"n_delta": 2}),
        (pendulum, "cmaes", {"pop_size": 4, "net_arch": [4]}),
        (lamps.MaskInInfo, "pqn", {"n_envs": 2}),
        (pendulum, "tqc", {"train_freq": 8}),
        (pendulum, "sac", MEMORY),
        (pendulum, "td3", {"norm_obs": False}),
        (pendulum, "sac", {"policy": "experts", "frame_stack": 2}),
        (structured.Stripe, "ppo", {"image_encoder": "conv", "image_size": 12}),
        (structured.StripeFirst, "dqn", {"image_encoder": "conv", "frame_stack": 2, "train_freq": 16}),
        (structured.Steering, "ppo", {"image_encoder": "points", "greyscale": True, "memory": 5, **MEMORY}),
        (structured.Dashboard, "ppo", {"leave_out": "camera"}),
        (structured.Jobs, "pqn", {"frame_stack": 2}),
        (structured.Offers, "ppo", {"pointer": True}),
        (structured.OfferTable, "ppo", {"pointer": True, "memory": 4}),
        (lamps.MaskMethod, "ppo", {"memory": 8}),
        (lamps.Nested, "ppo", {"memory": 8, "memory_sees_reward": True, **MEMORY}),
    ],
)
def test_an_export_acts_as_the_policy_does(command, export, make, algo, settings):
    with rlsmith.Trainer(make, algo, settings) as trainer:
        trainer.train(1100)
        trainer.policy.save("policy")
    envs, spaces = [make() for _ in range(3)], Spaces.of(make())
    policies = [copy.copy(rlsmith.load("policy")) for _ in envs]
    exported = export(command, len(envs), _codec.flat_len(spaces.action))
    latest = [env.reset(seed=seed) for seed, env in enumerate(envs)]
    # One episode runs ahead, so that the rows of the batch are out of step.
    latest[0] = envs[0].step(policies[0].act(latest[0][0], mask_of(envs[0], latest[0][1])))[::4]
    policies[0].reset()
    seen, rng = set(), np.random.default_rng(0)
    for _ in range(40):
        masks = [mask_of(env, info) for env, (_, info) in zip(envs, latest, strict=True)]
        flat_masks = None if masks[0] is None else np.array([np.hstack(mask) for mask in masks], bool)
        rows = np.array([flat(spaces.observation, observation) for observation, _ in latest])
        rewards = rng.choice([-1, 2, np.nan], (3, 1))
        found = exported(np.hstack([rows, rewards]) if "reward" in exported.usage else rows, flat_masks)
        for row, (env, policy) in enumerate(zip(envs, policies, strict=True)):
            action = policy.act(latest[row][0], masks[row], reward=rewards[row, 0])
            expected = flat(spaces.action, action)
            assert found[row] == pytest.approx(expected, rel=1e-5, abs=2e-5)
            seen.add(tuple(expected))
            observation, _, terminated, truncated, info = env.step(action)
            latest[row] = observation, info
            if terminated or truncated:
                latest[row], exported.state[row] = env.reset(), 0
                policy.reset()
    assert len(seen) > 1


@pytest.mark.parametrize("export", [Header, Onnx])
@pytest.mark.parametrize("settings", [{}, {"separate_policies": True, "memory": 4}])
def test_an_export_acts_for_each_agent_as_the_policy_does(command, export, settings):
    with rlsmith.Trainer(games.Crew, "ppo", settings) as trainer:
        trainer.train(4500)
        trainer.policy.save("policy")
    policy, game = rlsmith.load("policy"), Game(games.Crew(), Context(None, [], lambda: None))
    spaces, exported = Spaces.of(game), export(command, 1, 2)
    assert '0 "pilot", 1 "engineer"' in exported.usage
    states = np.zeros((2, *exported.state.shape))
    observation, info = game.reset(seed=0)
    for _ in range(6):
        agent, mask = observation["agent"], info["action_mask"]
        exported.state = states[agent]
        [found] = exported(flat(spaces.observation, observation)[None], mask[None])
        states[agent] = exported.state
        action = policy.act(observation["observation"][agent], mask if agent == 0 else None, agent=policy.agents[agent])
        assert found[agent] == pytest.approx(action, abs=2e-5)
        observation, *_, info = game.step((action, action))


def mask_of(env, info):
    if type(env) is structured.Offers:
        return np.arange(8) < len(env.offers)
    return env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")


@pytest.mark.parametrize("export", [Header, Onnx])
@pytest.mark.parametrize(("make", "algo", "scores"), [(lamps.Nested, "ppo", 2), (pendulum, "sac", 0)])
def test_a_sampling_policy_says_how_to_sample_and_then_has_the_same_distribution(command, export, make, algo, scores):
    with rlsmith.Trainer(make, algo) as trainer:
        trainer.train(1100)
        trainer.policy.save("policy")
    Path("policy").write_bytes(Path("policy").read_bytes().replace(b'samples\\":false', b'samples\\": true'))
    policy, spaces, observation = rlsmith.load("policy"), Spaces.of(make()), make().reset(seed=0)[0]
    exported = export(command, 4000, _codec.flat_len(spaces.action))
    normals = int(re.search(r"(\d+) standard normal draws", exported.usage)[1])
    assert (f"{scores} Gumbel draws" in exported.usage) == bool(scores)

    rng = np.random.default_rng(0)
    noise = np.hstack([rng.normal(size=(4000, normals)), rng.gumbel(size=(4000, scores))]).astype(np.float32)
    found = exported(np.tile(flat(spaces.observation, observation), (4000, 1)), None, noise)
    expected = np.array([flat(spaces.action, policy.act(observation)) for _ in range(4000)])
    tolerance = 0.1 * expected.std(axis=0)
    assert tolerance.max() > 0
    for statistic in (np.mean, np.std):
        assert np.all(np.abs(statistic(found, axis=0) - statistic(expected, axis=0)) <= tolerance)


def test_only_an_earlier_export_is_replaced(command):
    run = command.json("train", "CartPole-v1", "--steps", 100)["run"]
    for _ in range(2):
        assert json.loads(command("export", run, "--format", "c", "--out", "a.h", "--json").stdout)["file"] == "a.h"
    assert "not an earlier export" in command.refusal("export", run, "--format", "c", "--out", f"{run}/run.json")
