"""Holds our DQN against Stable-Baselines3's, update by update, from equal weights. It needs both installed.

With room for one transition, each batch is the latest step, so both sides can be given the very same data. The other
settings are the zoo's for MountainCar, with target updates ten times as frequent.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rlsmith
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger

STEPS, TARGET_EVERY = 450, 60
SHARED: dict[str, Any] = {"learning_rate": 4e-3, "batch_size": 128, "gamma": 0.98, "buffer_size": 1}
PLAIN = {"norm_obs": False, "norm_reward": False, "double_q": False, "n_steps": 1, "net_arch": [256, 256]}


def state_of(trainer: rlsmith.Trainer) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        trainer.save(Path(folder, "checkpoint"))
        file = Path(folder, "checkpoint").read_bytes()
    size = int.from_bytes(file[:8], "little")
    header, data = json.loads(file[8 : 8 + size]), file[8 + size :]
    return {name: data[slice(*entry["data_offsets"])] for name, entry in header.items() if "data_offsets" in entry}


def load(network: Any, weights: bytes) -> None:
    torch.nn.utils.vector_to_parameters(torch.tensor(np.frombuffer(weights, np.float32).copy()), network.parameters())


def main() -> None:
    torch.set_num_threads(1)
    every_step = {"learning_starts": 0, "train_freq": 1, "target_update_interval": TARGET_EVERY}
    ours = rlsmith.Trainer("MountainCar-v0", "dqn", SHARED | PLAIN | every_step, seed=1)
    theirs = DQN("MlpPolicy", "MountainCar-v0", policy_kwargs={"net_arch": [256, 256]}, **SHARED)
    theirs.set_logger(Logger(None, []))
    state, gaps = state_of(ours), []
    load(theirs.q_net_target, state["target"])
    for step in range(1, STEPS + 1):
        # Rounding would grow from one update to the next, so the weights are made equal before each. Adam's moments
        # and the target network are each side's own throughout.
        before = np.frombuffer(state["online"], np.float32)
        load(theirs.q_net, state["online"])
        ours.train(1)
        state = state_of(ours)
        observation, following = np.frombuffer(state["replay.stacks"]).reshape(2, 1, 2)
        action = np.frombuffer(state["replay.decisions"], np.float32)
        theirs.replay_buffer.add(observation, following, action, np.array([-1.0]), np.array([False]), [{}])
        if step % TARGET_EVERY == 0:
            theirs.q_net_target.load_state_dict(theirs.q_net.state_dict())
        theirs.train(1, SHARED["batch_size"])
        our_move = np.frombuffer(state["online"], np.float32) - before
        their_move = torch.nn.utils.parameters_to_vector(theirs.q_net.parameters()).detach().numpy() - before
        gaps.append(np.linalg.norm(our_move - their_move) / np.linalg.norm(their_move))
    print(f"Over {STEPS} updates, ours differ by a median of {np.median(gaps):.1e} of theirs, at most {max(gaps):.1e}")


if __name__ == "__main__":
    main()
