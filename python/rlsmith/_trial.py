"""Trials of a function that is being tuned, in a worker's process."""

import contextlib
import gc
import json
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from rlsmith import _platform


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What `tune` gives your function."""

    settings: dict[str, Any]
    """Those that apply; one whose condition does not hold is left out."""
    seed: int
    length: int | None
    """How long to train, as given to `tune`."""
    folder: Path
    """For what this trial saves."""

    def report(self, score: float, step: int | None = None) -> None:
        """Records a score, at `step` of `length`. The last one is the trial's, unless the function returns one."""
        line = f"\nrlsmith score={float(score)!r}{'' if step is None else f' step={int(step)}'}\n"
        sys.stdout.flush()
        # Straight to the descriptor, since training libraries like to replace `sys.stdout`.
        os.write(1, line.encode())


def run(payload: bytes) -> None:
    import cloudpickle

    trial = Trial(
        settings=json.loads(Path(os.environ["RLSMITH_SETTINGS"]).read_bytes()),
        seed=int(os.environ["RLSMITH_SEED"]),
        length=int(os.environ["RLSMITH_LENGTH"]) if os.environ["RLSMITH_LENGTH"] else None,
        folder=Path(os.environ["RLSMITH_FOLDER"]),
    )
    score = cloudpickle.loads(payload).factory(trial)
    if score is not None:
        trial.report(score)


class _Pruned(BaseException):
    """Not an Exception, so that it passes the function's own handlers."""


def _read(orders: BinaryIO) -> bytes:
    return orders.read(int(orders.readline() or 0))


def _has_left_work() -> bool:
    """Whether threads or processes are still there that the end of this process would have waited for or ended."""
    if any(not thread.daemon for thread in threading.enumerate() if thread is not threading.current_thread()):
        return True
    return _platform.has_children()


def serve() -> None:
    """Runs one trial after another. Each gets the function, the folder and the variables as the first did."""
    orders = os.fdopen(os.dup(0), "rb")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    payload, folder, variables = _read(orders), os.getcwd(), dict(os.environ)
    is_running = False

    def prune(*_: object) -> None:
        if is_running:
            raise _Pruned

    while True:
        _platform.handle_interruption(prune)
        with contextlib.suppress(_Pruned):
            is_running = True
            run(payload)
            is_running = False
        is_running = False
        # Files that the function left open are written out now.
        gc.collect()
        if _has_left_work():
            return
        sys.stdout.flush()
        os.write(1, b"\nrlsmith: the trial has ended\n")
        if not (order := _read(orders)):
            return
        words = [os.fsdecode(word) for word in order.split(b"\0")]
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(variables | dict(zip(words[::2], words[1::2], strict=True)))
