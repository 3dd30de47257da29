"""The two ways to give an environment a process: a copy of this one, which is quick, or a new interpreter."""

import contextlib
import os
import pickle
import queue
import select
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, BinaryIO

import cloudpickle

from rlsmith import _native
from rlsmith._bridge.host import Host

# What a new interpreter writes first, since a start-up file may print before its output is moved.
GREETING = b"rlsmith instance\n"


def threads() -> int | None:
    """None where they cannot be counted."""
    return len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else None


class Channel:
    """Objects over a pair of pipes."""

    def __init__(self, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self.incoming, self.outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.outgoing.write(len(data).to_bytes(8, "little") + data)
        self.outgoing.flush()

    def receive(self) -> Any:
        size = int.from_bytes(self.incoming.read(8), "little")
        data = self.incoming.read(size)
        if not data or len(data) < size:
            raise EOFError
        return pickle.loads(data)

    def close(self) -> None:
        for pipe in (self.outgoing, self.incoming):
            with contextlib.suppress(OSError):
                pipe.close()


class Forked:
    def __init__(self, serve: Callable[[Channel], None]) -> None:
        orders, replies = os.pipe(), os.pipe()
        sys.stdout.flush()
        # Python warns of forking beside threads. The worker's are native, and hold nothing that Python needs.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self.pid = os.fork()
        own, other = (replies, orders) if self.pid else (orders, replies)
        os.close(own[1])
        os.close(other[0])
        self.channel = Channel(os.fdopen(own[0], "rb"), os.fdopen(other[1], "wb"))
        if self.pid == 0:
            serve(self.channel)
        _native.watch_for_leaks(self.pid)
        self.poll = select.poll()
        self.poll.register(self.channel.incoming, select.POLLIN)

    def receive(self, secs: float) -> Any:
        if not self.poll.poll(secs * 1000):
            raise queue.Empty
        return self.channel.receive()

    def end(self, patience_secs: float) -> int:
        """Returns the exit code."""
        self.channel.close()
        deadline = time.monotonic() + patience_secs
        while (ended := os.waitpid(self.pid, os.WNOHANG))[0] == 0:
            if time.monotonic() >= deadline:
                os.kill(self.pid, 9)
            time.sleep(0.001)
        return os.waitstatus_to_exitcode(ended[1])


class Started:
    """For systems without `fork`, and for libraries with threads of their own, which a copy would lack."""

    def __init__(self, serve: Callable[[Channel], None]) -> None:
        program, arguments, variables = Host().worker_command()
        self.process = subprocess.Popen(
            [program, *arguments, "instance"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **dict(variables)},
        )
        _native.watch_for_leaks(self.process.pid)
        pipes: Any = self.process.stdout, self.process.stdin
        self.channel = Channel(*pipes)
        self.replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        # A thread does the reading, since a pipe has no time-out on every system.
        threading.Thread(target=self._read, name="rlsmith", daemon=True).start()
        with contextlib.suppress(OSError):
            self.channel.send(cloudpickle.dumps(serve))

    def _read(self) -> None:
        with self.channel.incoming as incoming:
            try:
                next(line for line in incoming if line.endswith(GREETING))
                while True:
                    self.replies.put(self.channel.receive())
            except Exception:
                self.replies.put(EOFError)

    def receive(self, secs: float) -> Any:
        reply = self.replies.get(timeout=secs)
        if reply is EOFError:
            raise EOFError
        return reply

    def end(self, patience_secs: float) -> int:
        with contextlib.suppress(OSError):
            self.channel.outgoing.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(patience_secs)
        self.process.kill()
        return self.process.wait()


def serve_started(orders: int, replies: int) -> None:
    """The new interpreter's side."""
    channel = Channel(os.fdopen(orders, "rb"), os.fdopen(replies, "wb"))
    channel.outgoing.write(GREETING)
    pickle.loads(channel.receive())(channel)
