"""The process that runs a language task's checker, tools or game. It answers each line with a value or an error."""

import asyncio
import importlib
import inspect
import json
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from rlsmith._bridge.faults import MAX_CHARACTERS, PACKAGE
from rlsmith._bridge.host import OBJECT
from rlsmith._bridge.importing import did_you_mean, import_place
from rlsmith.errors import Error, InputError


class Code:
    """The user's functions, by their names in the task."""

    def __init__(self, folder: Path, payload: bytes) -> None:
        self.folder = folder
        self.objects: dict[str, Callable[..., Any]] = {}
        if payload:
            import cloudpickle

            self.objects = cloudpickle.loads(payload).functions
        # One loop for all calls, since a client that a function keeps is bound to it.
        self.loop = asyncio.new_event_loop()

    def find(self, name: str) -> Callable[..., Any]:
        place, _, own_name = name.rpartition(":")
        if given := self.objects.get(name):
            return given
        if place.startswith(OBJECT):
            raise InputError(f"`{own_name}` was passed as an object, which is never stored; pass it again")
        module = import_place(place, self.folder)
        thing: Any = module
        for part in own_name.split("."):
            thing = getattr(thing, part, None)
        if not callable(thing):
            raise InputError(
                f"{place} has no function `{own_name}`{did_you_mean(own_name, vars(module))}; check the name"
            )
        function: Callable[..., Any] = thing
        return function

    def awaited(self, returned: Any) -> Any:
        return self.loop.run_until_complete(returned) if inspect.isawaitable(returned) else returned


def explain(error: BaseException) -> str:
    if isinstance(error, Error):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith((PACKAGE, "<frozen"))]
    summary = "".join(report.format_exception_only()).strip().splitlines()[-1][:300]
    return f"it raised {summary}\n{''.join(report.format()).rstrip()[-MAX_CHARACTERS:]}"


def serve(questions: IO[bytes], answers: IO[bytes]) -> None:
    def answer(**line: object) -> None:
        answers.write(f"\n{json.dumps(line, ensure_ascii=False, allow_nan=False)}\n".encode(errors="replace"))
        answers.flush()

    opening = json.loads(questions.readline())
    try:
        payload = questions.read(opening["payload"])
        if os.path.isdir(opening["folder"]):
            os.chdir(opening["folder"])
        module = importlib.import_module(f"{__name__}.{opening['role']}")
        helper = module.Helper(opening["subject"], Code(Path(opening["folder"]), payload))
        answer(value=helper.description)
    except (Exception, SystemExit) as error:
        return answer(error=explain(error))
    for line in questions:
        try:
            answer(value=helper.answer(json.loads(line)))
        except (Exception, SystemExit) as error:
            answer(error=explain(error))
