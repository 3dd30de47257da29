"""Eight instances of W4's environment, stepped with actions drawn beforehand. Usage: run_bare.py W4 STEPS"""

import sys
from collections.abc import Callable

import gymnasium
import numpy as np
from timing import serve

envs = [gymnasium.make("HalfCheetah-v5", disable_env_checker=True) for _ in range(8)]


def prepare(seed: int) -> Callable[[], None]:
    # About as spread out as PPO's own actions, since the physics costs more when the body thrashes.
    actions = np.random.default_rng(seed).normal(0, 1, (int(sys.argv[2]) // 8, 8, 6)).clip(-1, 1).astype(np.float32)
    for index, env in enumerate(envs):
        env.reset(seed=8 * seed + index)

    def step_all() -> None:
        for row in actions:
            for env, action in zip(envs, row, strict=True):
                if any(env.step(action)[2:4]):
                    env.reset()

    return step_all


serve(prepare)
