"""Language tasks: what is asked, what is found, and the model that comes of it."""

import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rlsmith import _native
from rlsmith._arguments import mapping, natural
from rlsmith._bridge.handover import importable_name
from rlsmith._bridge.host import OBJECT, Given, Host
from rlsmith._result import Estimate, Finished, as_html, described
from rlsmith.errors import InputError

# Rows are stored in the run's own JSON, which has a limit.
MAX_ROW_BYTES = 16 << 20

Data = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Function = str | Callable[..., Any]
Check = Function | Mapping[str, Any] | Sequence[Function | Mapping[str, Any]]


@dataclass(frozen=True)
class LanguageTask:
    """A model, some prompts and a checker, for `fit`. The fields are those of a task file."""

    model: str | os.PathLike[str] | Mapping[str, str]
    """A hub id, a folder, or `{"url": ..., "name": ...}` for a server."""
    data: Data | None = field(default=None, repr=False)
    """A JSONL, JSON, CSV or Parquet file, or the rows themselves. Each has a `prompt`, and perhaps an `answer`."""
    check: Check = "exact"
    """A built-in's name, `"file.py:name"`, a function `f(completions, **columns)`, a table, or a list of those."""
    _: KW_ONLY
    test_data: Data | None = field(default=None, repr=False)
    second_check: Check | None = None
    false_positive_rate: float = 0.0
    false_negative_rate: float = 0.0
    tools: Sequence[Function] = ()
    env: Function | None = None
    """A game with Text spaces, in place of `data` and `check`: an id, `"file.py:Name"`, a class or a factory."""
    args: Mapping[str, Any] | None = None
    max_turns: int | None = None
    write: Mapping[str, Any] | None = None
    """Training rows for a model to write, such as `{"rows": 200}`."""
    max_tokens: int | None = None
    min_tokens: int = 0
    system: str | None = None
    chat: bool = True
    backend: str = "native"
    """`"trl"` for GPUs, images and other families of models. It needs the `trl` extra."""
    processor: Mapping[str, Any] | None = None
    """Settings of a vision model's processor, such as `{"do_image_splitting": False}`."""


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


class Names:
    """Gives each function a name for the stored task, and keeps the function for the processes that will run it."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}

    def of(self, argument: str, function: Any) -> str:
        if isinstance(function, str):
            return function
        if not callable(function):
            raise InputError(f"{argument} holds {function!r}; give a name, or a function")
        label = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        name = importable_name(function) or f"{OBJECT}:{label}"
        if self.functions.get(name, function) is not function:
            name = f"{OBJECT}{len(self.functions)}:{label}"
        self.functions[name] = function
        return name

    def of_check(self, argument: str, check: Any) -> Any:
        if isinstance(check, list | tuple):
            return [self.of_check(argument, part) for part in check]
        if isinstance(check, Mapping):
            return {key: self.of(argument, value) if key == "kind" else value for key, value in check.items()}
        return self.of(argument, check)

    def given(self) -> Given | None:
        return Given(None, None, functions=self.functions) if self.functions else None


class LanguageModel:
    """A run's winner. It is safe to share between threads."""

    def __init__(self, path: str | os.PathLike[str], tools: Sequence[Function] = ()) -> None:
        names = Names()
        for tool in tools:
            names.of("tools", tool)
        self._native = _native.LanguageModel(path, Host(names.given()))

    def generate(self, prompt: str | Sequence[Mapping[str, str]], image: str | os.PathLike[str] | None = None) -> str:
        """The greedy reply to text or to chat messages, with the prompt, examples and tools that were scored."""
        try:
            given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
            messages = [{key: str.__str__(message[key]) for key in ("role", "content")} for message in given]
        except (KeyError, TypeError):
            messages = []
        if not messages:
            raise InputError('the prompt must be text, or a list of messages like {"role": "user", "content": "..."}')
        return self._native.generate(json.dumps(messages), os.path.abspath(image) if image else None)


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
    constant: dict[str, Any] | None
    """The `reply` that scores best when it is given to every prompt, and its `score`."""
    checks: list[dict[str, Any]] = field(repr=False)
    """Each of several checkers apart, with its `name`, `test`, `baseline` and `gain`."""
    sources: list[dict[str, Any]] = field(repr=False)
    """The same for each of several sources."""
    second_check: dict[str, Any] | None = field(repr=False)
    """The same for the checker that training never saw."""
    prompt: list[dict[str, str]] = field(repr=False)
    """The messages that go before each row's, if the winner's are not the task's own."""
    llm_tokens: int = field(repr=False)
    """What was spent on servers, and on models that rewrote prompts or wrote rows."""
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
    _tools: Sequence[Function] = field(default=(), repr=False, compare=False)

    @functools.cached_property
    def model(self) -> LanguageModel:
        """The winner, loaded on first use."""
        return LanguageModel(self.run, self._tools)

    def _repr_html_(self) -> str:
        rows = {
            "Test score": described(self.test, "rows"),
            "Before": described(self.baseline, "rows"),
            "Gain": described(self.gain, "rows"),
            "Report": str(self.report),
        }
        return as_html(f"Against the original model: {self.verdict}", rows, self._summary)


def result_from(outcome_json: str, task: Any = None) -> LanguageResult:
    outcome = json.loads(outcome_json)
    plain = ("verdict", "learned", "constant", "cut_off", "algorithm", "config", "methods", "wall_secs", "warnings")
    fields: dict[str, Any] = {name: Estimate(**outcome[name]) for name in ("test", "baseline", "gain")}
    fields |= {name: outcome[name] for name in plain}
    fields |= {name: outcome.get(name, []) for name in ("checks", "sources", "prompt")}
    fields |= {"llm_tokens": outcome.get("llm_tokens", 0)}
    fields |= {"second_check": outcome.get("second_check"), "_tools": listed(getattr(task, "tools", ()))}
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


def _source(model: Any) -> dict[str, Any]:
    if isinstance(model, str | os.PathLike):
        return {"model": os.fspath(model)}
    if not isinstance(model, Mapping) or {*model} != {"url", "name"}:
        raise InputError(f'model is {model!r}; give a hub id, a folder, or {{"url": ..., "name": ...}}')
    return {"model": model["name"], "url": model["url"]}


def hand_over(task: Any) -> HandedOver | None:
    """`None` unless it is a language task, or the name of one's file."""
    if isinstance(task, str | os.PathLike):
        read = _native.read_language_task(os.fspath(task))
        return None if read is None else HandedOver(json.loads(read), None)
    if not isinstance(task, LanguageTask):
        return None
    names = Names()
    # Tools are named first, as they are when a model is loaded.
    tools = [names.of("tools", tool) for tool in listed(task.tools)]
    check = names.of_check("check", task.check)
    second_check = None if task.second_check is None else names.of_check("second_check", task.second_check)
    env = None if task.env is None else names.of("env", task.env)
    label = (env or (check if isinstance(check, str) else "task")).rpartition(":")[2].strip("<>")
    spec = {
        "name": Path(task.data).stem if isinstance(task.data, str | os.PathLike) else label,
        "folder": os.getcwd(),
        **_source(task.model),
        "write": None if task.write is None else mapping("write", task.write),
        "data": _data("data", task.data),
        "test_data": _data("test_data", task.test_data),
        "check": check,
        "second_check": second_check,
        "false_positive_rate": task.false_positive_rate,
        "false_negative_rate": task.false_negative_rate,
        "tools": tools,
        "env": env,
        "args": mapping("args", task.args),
        "max_turns": natural("max_turns", task.max_turns),
        "is_object": any(name.startswith(OBJECT) for name in names.functions),
        "max_tokens": natural("max_tokens", task.max_tokens),
        "min_tokens": natural("min_tokens", task.min_tokens),
        "system": task.system,
        "chat": task.chat,
        "backend": json.loads(_native.parse_backend(str(task.backend))),
        "processor": mapping("processor", task.processor),
    }
    return HandedOver(spec, names.given())


def refuse_given(**arguments: object) -> None:
    for name, value in arguments.items():
        if value:
            raise InputError(f"{name} does not apply to a language task; leave it out")
