"""One learner in the caller's hands."""

import json
import os
from collections.abc import Mapping
from typing import Any

from rlsmith import _native
from rlsmith._arguments import Count, count, mapping, natural, to_json
from rlsmith._bridge.handover import hand_over
from rlsmith._bridge.host import Host
from rlsmith._policy import Policy
from rlsmith._result import Estimate


def _environment(env: Any, env_args: Mapping[str, Any] | None, max_episode_steps: Count | None) -> tuple[str, Host]:
    spec, given = hand_over(env, (mapping("env_args", env_args), {}, {}))
    return to_json(spec | {"max_episode_steps": count("max_episode_steps", max_episode_steps)}), Host(given)


class Trainer:
    """Trains one configuration a segment at a time, so that any outside optimiser can drive it.

    The environment runs in this process. Native training releases the interpreter's lock, so trainers in different
    threads run side by side.

    Args:
        env: Anything that `fit` takes.
        algo: `"ppo"`, `"dqn"`, `"pqn"`, `"sac"`, `"tqc"`, `"td3"`, `"ars"`, `"cmaes"` or `"tabular"`.
        settings: Values in place of the defaults; `rlsmith settings` lists them.
        seed: The seed of the weights, the exploration and the training episodes.
        planned_steps: The length over which schedules and DQN's exploration run. Training may go on beyond it.
        env_args: Arguments for the environment's constructor.
        max_episode_steps: Cuts episodes off at this length; by default at the declared limit, or else 10,000.
    """

    def __init__(
        self,
        env: Any,
        algo: str = "ppo",
        settings: Mapping[str, Any] | None = None,
        *,
        seed: int = 0,
        planned_steps: Count = 100_000,
        env_args: Mapping[str, Any] | None = None,
        max_episode_steps: Count | None = None,
    ) -> None:
        self._native = _native.Trainer(
            *_environment(env, env_args, max_episode_steps),
            algo,
            to_json(mapping("settings", settings)),
            natural("seed", seed) or 0,
            count("planned_steps", planned_steps) or 1,
        )

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        env: Any,
        *,
        env_args: Mapping[str, Any] | None = None,
        max_episode_steps: Count | None = None,
    ) -> "Trainer":
        """Goes on from a checkpoint that `save` wrote. A Python environment's episodes start afresh."""
        trainer = cls.__new__(cls)
        trainer._native = _native.Trainer.load(path, *_environment(env, env_args, max_episode_steps))
        return trainer

    @property
    def steps(self) -> int:
        """Steps of the environment that it has trained on."""
        return self._native.steps()

    @property
    def config(self) -> dict[str, Any]:
        """The value of every setting."""
        return dict(json.loads(self._native.config())["values"])

    @property
    def policy(self) -> Policy:
        """A copy of the policy as it stands."""
        return Policy(self._native.policy())

    def train(self, steps: Count) -> None:
        """Trains for this many more steps, rounded up to a multiple of `n_envs`.

        Raises `InputError` if the learner diverges.
        """
        self._native.train(count("steps", steps) or 0)

    def evaluate(self, episodes: int = 20, *, seed: int = 0, test: bool = False) -> Estimate:
        """Scores the policy on validation episodes, which are the same for every trainer given the same `seed`.

        With `test` it uses a set of seeds apart from those; keep that for the final winner.
        """
        played = self._native.evaluate(count("episodes", episodes) or 0, natural("seed", seed) or 0, test)
        return Estimate(**json.loads(played))

    def set(self, **settings: Any) -> None:
        """Changes settings between segments. Those that shape the learner's state, such as `net_arch`, are refused."""
        self._native.set(to_json(settings))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint with the weights, optimisers, normalisers, stored experience and generator."""
        self._native.save(path)

    def close(self) -> None:
        """Closes the environments."""
        self._native.close()

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
