"""All that a worker process does differently on each operating system."""

import atexit
import faulthandler
import os
import signal
import sys
from collections.abc import Callable


def take_standard_streams() -> tuple[int, int]:
    """Moves the driver's pipes out of the way, so that nothing the environment reads or prints can disturb them."""
    orders = os.dup(0)
    replies = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return orders, replies


def show_stack_on_request() -> None:
    """The native watchdog asks for it when the environment has frozen."""
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1)


def handle_interruption(handler: Callable[..., None]) -> None:
    """The driver asks this way for a trial to be dropped. Windows has no such signal, and there it ends the process."""
    if sys.platform != "win32":
        signal.signal(signal.SIGUSR2, handler)


def has_children() -> bool:
    if sys.platform == "win32":
        import multiprocessing

        return bool(multiprocessing.active_children())
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def end_group_at_exit() -> None:
    """Takes along whatever the environment started and left running. On Windows the driver's job object does that."""
    if sys.platform == "win32":
        return

    def end_group() -> None:
        sys.stdout.flush()
        os.killpg(os.getpid(), signal.SIGKILL)

    atexit.register(end_group)
