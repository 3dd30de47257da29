"""Language tasks: what is asked, what is found, and the model that comes of it."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rlsmith import _native
from rlsmith._arguments import natural
from rlsmith._bridge.handover import importable_name
from rlsmith._bridge.host import Given, Host
from rlsmith._result import Estimate, Finished, as_html, described
from rlsmith.errors import InputError

# Rows are stored in the run's own JSON, which has a limit.
MAX_ROW_BYTES = 16 << 20

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class LanguageTask:
    """A model, some prompts and a checker, for `fit`. The fields are those of a task file."""

    model: str | os.PathLike[str]
    """A hub id, or a folder."""
    data: Data = field(repr=False)
    """A JSONL, JSON, CSV or Parquet file, or the rows themselves. Each has a `prompt`, and perhaps an `answer`."""
    check: str | Callable[..., Any] = "exact"
    """`"exact"`, `"number"`, `"file.py:name"`, or a function `f(completions, **columns)` that returns the scores."""
    _: KW_ONLY
    test_data: Data | None = field(default=None, repr=False)
    max_tokens: int | None = None
    min_tokens: int = 0
    system: str | None = None
    chat: bool = True


class LanguageModel:
    """A run's winner. It is safe to share between threads."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._native = _native.LanguageModel(path, Host())

    def generate(self, prompt: str | Sequence[Mapping[str, str]]) -> str:
        """The greedy reply to text or to chat messages, with the system prompt and examples that were scored."""
        try:
            given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            messages = [{key: str.__str__(message[key]) for key in ("role", "content")} for message in given]
        except (KeyError, TypeError):
            messages = []
        if not messages:
            raise InputError('the prompt must be text, or a list of messages like {"role": "user", "content": "..."}')
        return self._native.generate(json.dumps(messages))


@dataclass(frozen=True, kw_only=True)
class LanguageResult(Finished):
    """A finished run of a language task. Printing it gives the command's summary."""

    test: Estimate
    """The checker's mean over greedy replies, on rows that played no part in training or choosing the model."""
    baseline: Estimate
    """The original model's, on the same rows."""
    gain: Estimate
    """Their difference, row by row."""
    verdict: str
    """`"better"`, `"worse"` or `"too close to tell"`."""
    learned: bool
    constant: dict[str, Any]
    """The `reply` that scores best when it is given to every prompt, and its `score`."""
    cut_off: float
    """The share of test replies that reached `max_tokens`."""
    algorithm: str
    """The winner's last method, or `"none"` if the original model stays."""
    config: dict[str, Any] = field(repr=False)
    methods: list[dict[str, Any]] = field(repr=False)
    """The chain that made the winner, each with its `algorithm`, `config` and `updates`."""
    trials: list[dict[str, Any]] = field(repr=False)
    wall_secs: float
    warnings: list[str] = field(repr=False)

    @functools.cached_property
    def model(self) -> LanguageModel:
        """The winner, loaded on first use."""
        return LanguageModel(self.run)

    def _repr_html_(self) -> str:
        rows = {
            "Test score": described(self.test, "rows"),
            "Before": described(self.baseline, "rows"),
            "Gain": described(self.gain, "rows"),
            "Report": str(self.report),
        }
        return as_html(f"Against the original model: {self.verdict}", rows, self._summary)


def result_from(outcome_json: str) -> LanguageResult:
    outcome = json.loads(outcome_json)
    plain = ("verdict", "learned", "constant", "cut_off", "algorithm", "config", "methods", "wall_secs", "warnings")
    fields: dict[str, Any] = {name: Estimate(**outcome[name]) for name in ("test", "baseline", "gain")}
    fields |= {name: outcome[name] for name in plain}
    trials = json.loads(_native.read_trials(outcome["run"]))
    return LanguageResult(
        run=Path(outcome["run"]), trials=trials, _summary=_native.describe_language(outcome_json), **fields
    )


class HandedOver(NamedTuple):
    spec: dict[str, Any]
    given: Given | None


def _data(name: str, data: Any) -> Any:
    if data is None or isinstance(data, str | os.PathLike):
        return data and os.path.abspath(data)

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else dict(value) if isinstance(value, Mapping) else str(value)

    try:
        # A pandas table iterates over the names of its columns.
        text = json.dumps(data.to_dict("records") if hasattr(data, "iloc") else list(data), default=plain)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be read ({error}); give a file, or a list of dictionaries") from None
    if len(text) > MAX_ROW_BYTES:
        raise InputError(f"{name} is over {MAX_ROW_BYTES >> 20} MB; save its rows as JSONL, and give that file")
    # pandas marks a missing value with NaN.
    return json.loads(text, parse_constant=lambda _: None)


def hand_over(task: Any) -> HandedOver | None:
    """`None` unless it is a language task, or the name of one's file."""
    if isinstance(task, str | os.PathLike):
        read = _native.read_language_task(os.fspath(task))
        return None if read is None else HandedOver(json.loads(read), None)
    if not isinstance(task, LanguageTask):
        return None
    check = task.check
    if not isinstance(check, str) and not callable(check):
        raise InputError(f"check is {check!r}; give a built-in's name, or one function")
    found_as = check if isinstance(check, str) else importable_name(check)
    label = check if isinstance(check, str) else getattr(check, "__name__", "checker").strip("<>")
    spec = {
        "name": Path(task.data).stem if isinstance(task.data, str | os.PathLike) else label,
        "folder": os.getcwd(),
        "model": os.fspath(task.model),
        "data": _data("data", task.data),
        "test_data": _data("test_data", task.test_data),
        "check": found_as or label,
        "is_object": found_as is None,
        "max_tokens": natural("max_tokens", task.max_tokens),
        "min_tokens": natural("min_tokens", task.min_tokens),
        "system": task.system,
        "chat": task.chat,
    }
    return HandedOver(spec, None if isinstance(check, str) else Given(check, None))


def refuse_given(**arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            raise InputError(f"{name} does not apply to a language task; leave it out")
