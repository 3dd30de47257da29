"""The tank's task as a careful user would wrap it with FMPy: one instance, with references looked up once."""

from typing import Any

import fmpy
import gymnasium
import numpy as np


class Tank(gymnasium.Env[Any, Any]):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,), np.float64)
    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float64)
    next_target: float
    next_draw: float

    def __init__(self, folder: str) -> None:
        description = fmpy.read_model_description(folder)
        references = {own.name: own.valueReference for own in description.modelVariables}
        self.level, self.inputs = [references["level"]], [references["valve"], references["draw"]]
        self.outputs = [references["level"], references["inflow"]]
        self.overflows = [references["overflows"]]
        self.fmu = fmpy.instantiate_fmu(folder, description)

    def _observe(self) -> Any:
        time, draw = 0.5 * self.steps, self.np_random.uniform
        if time >= self.next_target:
            self.target, self.next_target = draw(0.5, 1.7), time + draw(20, 40)
        if time >= self.next_draw:
            self.draw, self.next_draw = draw(0, 0.1), time + draw(5, 20)
        return [*self.fmu.getFloat64(self.outputs), self.target]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps, self.next_target, self.next_draw = 0, 0.0, 0.0
        self.fmu.reset()
        self.fmu.setFloat64(self.level, [self.np_random.uniform(0.2, 1.5)])
        self.fmu.enterInitializationMode()
        self.fmu.exitInitializationMode()
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.fmu.setFloat64(self.inputs, [float(action[0]), self.draw])
        self.fmu.doStep(0.5 * self.steps, 0.5)
        self.steps += 1
        seen = self._observe()
        reward = 1 - min(2 * abs(seen[0] - seen[2]), 1)
        return seen, reward, self.fmu.getBoolean(self.overflows)[0], self.steps >= 200, {}
