"""The process that runs a user's checker. It answers each line of samples with a line of scores, or of an error."""

import asyncio
import inspect
import json
import math
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from rlsmith._bridge.faults import MAX_CHARACTERS, PACKAGE
from rlsmith._bridge.importing import did_you_mean, import_place
from rlsmith.errors import Error, InputError


def find(name: str, folder: Path) -> Callable[..., Any]:
    place, _, own_name = name.rpartition(":")
    module = import_place(place, folder)
    thing: Any = module
    for part in own_name.split("."):
        thing = getattr(thing, part, None)
    if not callable(thing):
        raise InputError(f"{place} has no function `{own_name}`{did_you_mean(own_name, vars(module))}; check the name")
    function: Callable[..., Any] = thing
    return function


def arguments_for(function: Callable[..., Any], samples: list[dict[str, Any]]) -> dict[str, Any]:
    """As TRL gives them, but only those that the function takes."""
    rows = [sample["row"] for sample in samples]
    names = dict.fromkeys(name for row in rows for name in row if name != "prompt")
    offered = {name: [row.get(name) for row in rows] for name in names}
    offered["prompts"] = [row["prompt"] for row in rows]
    offered["completion_ids"] = [sample["tokens"] for sample in samples]
    offered["completions"] = [
        sample["text"] if isinstance(prompt, str) else [{"role": "assistant", "content": sample["text"]}]
        for sample, prompt in zip(samples, offered["prompts"], strict=True)
    ]
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if name not in offered and parameter.default is parameter.empty and not is_variadic:
            raise InputError(
                f"it takes `{name}`, which is not a column{did_you_mean(name, offered)}; it can take "
                f"{', '.join(offered)}"
            )
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: values for name, values in offered.items() if takes_all or name in parameters}


def score(
    function: Callable[..., Any], samples: list[dict[str, Any]], loop: asyncio.AbstractEventLoop
) -> list[float | None]:
    if not samples:
        return []
    returned = function(**arguments_for(function, samples))
    if inspect.isawaitable(returned):
        returned = loop.run_until_complete(returned)
    try:
        scores = [None if value is None else float(value) for value in returned]
    except (TypeError, ValueError):
        scores = []
    if len(scores) != len(samples) or isinstance(returned, str | dict):
        raise InputError(f"it returned {returned!r:.200}; return a list with a number or None for each completion")
    if any(value is not None and abs(value) > 1e15 for value in scores):
        raise InputError(f"it returned {returned!r:.200}; keep scores within 1e15 of zero")
    # TRL turns None into NaN, so checkers return either.
    return [None if value is None or math.isnan(value) else value for value in scores]


def explain(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith((PACKAGE, "<frozen"))]
    summary = "".join(report.format_exception_only()).strip().splitlines()[-1][:300]
    text = f"it raised {summary}\n{''.join(report.format()).rstrip()[-MAX_CHARACTERS:]}"
    return text.encode(errors="replace").decode()


def load(opening: dict[str, Any], payload: bytes) -> Callable[..., Any]:
    os.chdir(opening["folder"])
    if not payload:
        return find(opening["check"], Path(opening["folder"]))
    import cloudpickle

    function: Callable[..., Any] = cloudpickle.loads(payload).factory
    return function


def serve(questions: IO[bytes], answers: IO[bytes]) -> None:
    def answer(**line: object) -> None:
        answers.write(f"\n{json.dumps(line)}\n".encode())
        answers.flush()

    opening = json.loads(questions.readline())
    try:
        function = load(opening, questions.read(opening["payload"]))
    except (Exception, SystemExit) as error:
        return answer(error=explain(error))
    answer(scores=[])
    # One loop for all calls, since a client that the function keeps is bound to it.
    loop = asyncio.new_event_loop()
    for line in questions:
        try:
            answer(scores=score(function, json.loads(line), loop))
        except (Exception, SystemExit) as error:
            answer(error=explain(error))
