"""A Gymnasium environment whose observations and actions are text."""

from typing import Any

import gymnasium

from rlsmith._bridge import loading
from rlsmith._helper import Code
from rlsmith._helper.checker import number
from rlsmith.errors import EnvError

MAX_OBSERVATION = 100_000


def as_text(observation: Any) -> str:
    if not isinstance(observation, str) or len(observation) > MAX_OBSERVATION:
        raise EnvError(f"its observation is {observation!r:.100}; give text of at most {MAX_OBSERVATION} characters")
    return observation


class Helper:
    description = None

    def __init__(self, subject: dict[str, Any], code: Code) -> None:
        name, self.arguments = subject["name"], subject["args"]
        self.make = code.objects.get(name) or loading.find(name, code.folder)[0]
        self.instances = {0: self.make(**self.arguments)}
        self.under_way = set[int]()
        for kind in ("observation_space", "action_space"):
            if not isinstance(space := getattr(self.instances[0], kind, None), gymnasium.spaces.Text):
                raise EnvError(f"its {kind} is {space}; a language model needs Text spaces, so leave out `model`")

    def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        instance = question["instance"]
        if "seed" in question:
            if instance not in self.instances:
                self.instances[instance] = self.make(**self.arguments)
            self.under_way.add(instance)
            return {"observation": as_text(self.instances[instance].reset(seed=question["seed"])[0])}
        if instance not in self.under_way:
            raise EnvError("its process ended during another episode")
        observation, reward, terminated, truncated, _ = self.instances[instance].step(question["action"])
        return {"observation": as_text(observation), "reward": number(reward), "is_over": bool(terminated or truncated)}
