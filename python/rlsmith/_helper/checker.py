"""A Python checker, in TRL's form or verl's."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

from rlsmith._bridge.importing import did_you_mean
from rlsmith._helper import Code
from rlsmith.errors import InputError

MAX_SCORE = 1e15
MAX_FEEDBACK = 2000

Sample = dict[str, Any]


def as_trl_offers(samples: list[Sample]) -> dict[str, Any]:
    rows = [sample["row"] for sample in samples]
    names = dict.fromkeys(name for row in rows for name in row if name != "prompt")
    offered = {name: [row.get(name) for row in rows] for name in names}
    offered["prompts"] = [row["prompt"] for row in rows]
    offered["completion_ids"] = [sample["tokens"] for sample in samples]
    offered["transcripts"] = [[*own["earlier"], {"role": "assistant", "content": own["text"]}] for own in samples]
    offered["completions"] = [
        sample["text"] if isinstance(prompt, str) else transcript
        for sample, prompt, transcript in zip(samples, offered["prompts"], offered["transcripts"], strict=True)
    ]
    return offered


def as_verl_offers(sample: Sample) -> dict[str, Any]:
    row = sample["row"]
    return {
        "data_source": row.get("data_source", row.get("source")),
        "solution_str": sample["text"],
        "ground_truth": (row.get("reward_model") or {}).get("ground_truth", row.get("answer")),
        "extra_info": row.get("extra_info") or {},
    }


def number(value: Any) -> float:
    if abs(float(value)) > MAX_SCORE:
        raise InputError(f"it returned {value!r:.200}; keep scores within 1e15 of zero")
    return float(value)


def grade(returned: Any) -> dict[str, Any]:
    try:
        if isinstance(returned, tuple):
            returned = dict(zip(("score", "feedback"), returned, strict=True))
        parts = returned if isinstance(returned, Mapping) else {"score": returned}
        # TRL turns None into NaN, so checkers return either.
        score = math.nan if parts["score"] is None else number(parts["score"])
        steps = [] if parts.get("steps") is None else [number(step) for step in parts["steps"]]
        if any(map(math.isnan, steps)):
            raise ValueError
    except InputError:
        raise
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"it returned {returned!r:.200} for a reply; return a list with a number, None, or a dictionary with "
            "`score` and perhaps `feedback` and `steps`, for each completion"
        ) from None
    feedback = str(parts.get("feedback") or "")[:MAX_FEEDBACK]
    return {"score": None if math.isnan(score) else score, "feedback": feedback, "steps": steps}


class Helper:
    description = None

    def __init__(self, name: str, code: Code) -> None:
        self.code = code
        self.function = code.find(name)
        self.parameters = inspect.signature(self.function).parameters

    def call(self, offered: dict[str, Any]) -> Any:
        """With only the arguments that the function takes."""
        for name, parameter in self.parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
            if name not in offered and parameter.default is parameter.empty and not is_variadic:
                raise InputError(
                    f"it takes `{name}`, which is not a column{did_you_mean(name, offered)}; it can take "
                    f"{', '.join(offered)}"
                )
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in self.parameters.values())
        arguments = {name: value for name, value in offered.items() if takes_all or name in self.parameters}
        return self.code.awaited(self.function(**arguments))

    def answer(self, samples: list[Sample]) -> list[dict[str, Any]]:
        if "solution_str" in self.parameters:
            return [grade(self.call(as_verl_offers(sample))) for sample in samples]
        returned = self.call(as_trl_offers(samples))
        is_several = hasattr(returned, "__iter__") and not isinstance(returned, str | Mapping)
        grades = [grade(own) for own in returned] if is_several else []
        if len(grades) != len(samples):
            raise InputError(f"it returned {returned!r:.200}; return a list with a number or None for each completion")
        return grades
