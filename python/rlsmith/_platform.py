"""All that a worker process does differently on each operating system."""

import atexit
import faulthandler
import os
import signal
import sys


def take_standard_streams() -> tuple[int, int]:
    """Moves the driver's pipes out of the way, so that nothing the environment reads or prints can disturb them."""
    orders = os.dup(0)
    replies = os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return orders, replies


def show_stack_on_request() -> None:
    """The native watchdog asks for it when the environment has frozen."""
    faulthandler.register(signal.SIGUSR1)


def end_group_at_exit() -> None:
    """Takes along whatever the environment started and left running."""

    def end_group() -> None:
        sys.stdout.flush()
        os.killpg(os.getpid(), signal.SIGKILL)

    atexit.register(end_group)
