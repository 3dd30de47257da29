"""A worker process. The driver starts it as `python -m rlsmith._worker`, with `trial` for a tuned function."""

import atexit
import contextlib
import faulthandler
import json
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

from rlsmith import _native, _trial
from rlsmith._bridge.host import CALLER

if TYPE_CHECKING:
    from rlsmith._bridge.source import Source


def make_source(arguments: tuple[str, int | None, _native.Heartbeat], payload: bytes) -> "Source":
    # Not at the top: NumPy and Gymnasium may print as they load, and the streams must be moved first.
    import cloudpickle

    from rlsmith._bridge import faults
    from rlsmith._bridge.source import Source

    with contextlib.suppress(OSError):
        os.chdir(json.loads(arguments[0])["folder"])
    given: Any = cloudpickle.loads(payload) if payload else None
    source = Source(*arguments, given)
    faults.before_exit = source.close
    return source


def end_group() -> None:
    """Takes along whatever the environment started and left running."""
    sys.stdout.flush()
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    caller = json.loads(os.environ.pop(CALLER))
    sys.path[:] = caller["path"]
    for name, value in caller["variables"].items():
        os.environ.pop(name) if value is None else os.environ.update({name: value})
    faulthandler.enable(all_threads=False)
    if sys.argv[1:] == ["trial"]:
        del sys.argv[1]
        return _trial.run(sys.stdin.buffer.read())
    # The driver's pipes move out of the way, so that nothing the environment reads or prints can disturb them.
    orders, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    faulthandler.register(signal.SIGUSR1)
    atexit.register(end_group)
    _native.serve(orders, replies, make_source)


if __name__ == "__main__":
    main()
