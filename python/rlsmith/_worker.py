"""A worker process. The driver starts it as `python -m rlsmith._worker`, with a word for any other kind of work."""

import contextlib
import faulthandler
import json
import os
import sys
from typing import TYPE_CHECKING, Any

from rlsmith import _native, _platform, _trial
from rlsmith._bridge.host import CALLER, Host

if TYPE_CHECKING:
    from rlsmith._bridge.source import Source


# The driver sets it for a worker that replaces one that crashed or froze.
AFTER_CRASH = "RLSMITH_AFTER_CRASH"


class SourceMaker:
    # The caller's objects, which the native code sets once the driver has sent them.
    payload = b""

    def source(self, arguments: tuple[str, int | None, _native.Heartbeat]) -> "Source":
        # Not at the top: NumPy and Gymnasium may print as they load, and the streams must be moved first.
        import cloudpickle

        from rlsmith._bridge import faults
        from rlsmith._bridge.source import Source

        with contextlib.suppress(OSError):
            os.chdir(json.loads(arguments[0])["folder"])
        given: Any = cloudpickle.loads(self.payload) if self.payload else None
        source = Source(*arguments, given)
        source.is_in_worker = True
        source.contains_crashes = os.environ.pop(AFTER_CRASH, None) is not None
        faults.before_exit = source.close
        return source


def main() -> None:
    caller = json.loads(os.environ.pop(CALLER))
    sys.path[:] = caller["path"]
    for name, value in caller["variables"].items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value
    faulthandler.enable(all_threads=False)
    if sys.argv[1:] == ["trial"]:
        del sys.argv[1]
        return _trial.run(sys.stdin.buffer.read())
    if sys.argv[1:] == ["trials"]:
        del sys.argv[1]
        return _trial.serve()
    if sys.argv[1:] == ["simulator"]:
        return _native.serve_simulator()
    if sys.argv[1:] == ["instance"]:
        del sys.argv[1]
        pipes = _platform.take_standard_streams()
        from rlsmith._bridge import processes

        return processes.serve_started(*pipes)
    if sys.argv[1:] == ["helper"]:
        orders, replies = _platform.take_standard_streams()
        from rlsmith import _helper

        del sys.argv[1]
        return _helper.serve(os.fdopen(orders, "rb"), os.fdopen(replies, "wb"))
    _platform.show_stack_on_request()
    _platform.end_group_at_exit()
    _native.serve(Host(), SourceMaker())


if __name__ == "__main__":
    main()
