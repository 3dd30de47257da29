"""What an environment raised, in words for its author."""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from rlsmith.errors import Error

PACKAGE = str(Path(__file__).parents[1]) + os.sep
MAX_CHARACTERS = 6000

# Set in a worker, to close its environments. There an environment that calls `sys.exit` gets its wish, and the driver
# starts another worker.
before_exit: Callable[[], None] | None = None


class Remote(Exception):
    """What happened to an environment in a process of its own. `{when}` in it is still to be filled in."""


def mark(error: BaseException, when: str) -> None:
    """Notes what the environment was doing."""
    vars(error).setdefault("rlsmith_when", when)


def explain(error: BaseException, culprit: str = "the environment") -> str:
    when = vars(error).get("rlsmith_when", "while it was being built")
    if isinstance(error, Error):
        return str(error)
    if isinstance(error, Remote):
        return str(error).replace("{when}", when, 1)
    report = traceback.TracebackException.from_exception(error)
    theirs = [frame for frame in report.stack if not frame.filename.startswith((PACKAGE, "<frozen importlib"))]
    report.stack[:] = theirs or report.stack
    text = "".join(report.format()).rstrip()[-MAX_CHARACTERS:]
    if isinstance(error, SystemExit) and before_exit:
        print(text, file=sys.stderr)
        before_exit()
        os._exit(error.code if isinstance(error.code, int) else 1)
    return f"{culprit} raised {type(error).__name__} {when}. To debug it, run with --jobs 0.\n{text}"
