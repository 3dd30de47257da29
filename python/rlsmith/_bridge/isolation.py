"""An environment in a process of its own.

That is for instances that share a world, and for simulators that crash: the death of this process is only an exception
to the worker, and costs one episode.
"""

import contextlib
import os
import random
import select
import signal
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

import numpy as np

from rlsmith._bridge import faults, loading
from rlsmith._bridge.batch import Context, positive_count, through_wrappers
from rlsmith._bridge.games import TURN
from rlsmith._bridge.instance import Instance, close
from rlsmith._bridge.vector import is_vector
from rlsmith.errors import Error

POLL_SECS = 0.1
BUILDING_SECS = 600
CLOSING_SECS = 2


class CannotIsolate(Exception):
    """A vector environment is left to manage its own processes."""


class _Server:
    """The side of the environment's own process."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self.make = build
        self.instance: Any = None

    def build(self) -> dict[str, Any] | None:
        env = self.make()
        if is_vector(env):
            close(env)
            return None
        self.instance = Instance(env, Context(None, [], lambda: None), self.make)
        return {
            "observation_space": env.observation_space,
            "action_space": env.action_space,
            "_max_episode_steps": self.instance.step_limit(),
            "distinct_episodes": positive_count(env, "distinct_episodes"),
            "file": loading.file_of(env),
            "max_items": positive_count(env, "max_items"),
            "agent_layout": self.instance.spaces.agents,
            "found_indexing": self.instance.indexing,
            "has_goal_method": through_wrappers(env, "compute_reward") is not None,
            "has_mask_method": self.instance.mask_owner is not None,
        }

    def reset(self, seed: int, options: Any) -> tuple[Any, Any]:
        return self.instance.reset(seed, options), self._mask()

    def step(self, action: Any) -> tuple[Any, Any]:
        return self.instance.env.step(action), self._mask()

    def compute_reward(self, *arguments: Any) -> Any:
        return through_wrappers(self.instance.env, "compute_reward").compute_reward(*arguments)

    def _mask(self) -> Any:
        return self.instance.mask(None)

    def serve(self, connection: Connection) -> None:
        while request := connection.recv():
            try:
                reply = getattr(self, request[0])(*request[1:])
            except Error as error:
                reply = error
            except Exception as error:
                faults.mark(error, "{when}")
                reply = faults.Remote(faults.explain(error))
            try:
                connection.send(reply)
            except Exception:
                # Info may hold a handle to the simulator, which cannot travel.
                (*rest, info), mask = reply
                connection.send(((*rest, _plain(info)), mask))


def _plain(info: Any) -> dict[Any, Any]:
    kinds = (float, int, str, np.generic, np.ndarray, dict)
    return {
        key: _plain(own) if isinstance(own, dict) else own
        for key, own in info.items()
        if isinstance(own, kinds) or key == TURN
    }


def _serve_and_exit(server: _Server, connection: Connection) -> None:
    """The worker's exit handlers must not run here, and an environment that calls `sys.exit` gets its wish."""
    status = 0
    try:
        # A copy of the worker's generator would give every instance the same draws.
        random.seed()
        np.random.seed()
        server.serve(connection)
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else 1
    finally:
        if server.instance:
            close(server.instance.env)
        sys.stdout.flush()
        os._exit(status)


class Isolated:
    """Stands in for the environment. After a crash, its next reset starts another process."""

    file: str | None
    has_mask_method: bool
    has_goal_method: bool

    def __init__(self, build: Callable[[], Any], timeout_secs: float, beat: Callable[[], None]) -> None:
        self._build = build
        self._timeout_secs = timeout_secs
        self._beat = beat
        self._pid: int | None = None
        self._mask: Any = None
        vars(self).update(self._start())
        if self.has_mask_method:
            self.action_masks = lambda: self._mask
        if self.has_goal_method:
            self.compute_reward = self._compute_reward

    def _start(self) -> dict[str, Any]:
        self._connection, theirs = Pipe()
        sys.stdout.flush()
        # Python warns of forking beside threads. The worker's are native, and hold nothing that Python needs.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            self._pid = os.fork()
        if self._pid == 0:
            self._connection.close()
            _serve_and_exit(_Server(self._build), theirs)
        theirs.close()
        # Connection.poll builds a selector on every call, which costs more than a step.
        self._poll = select.poll()
        self._poll.register(self._connection, select.POLLIN)
        try:
            attributes: dict[str, Any] | None = self._call(("build",), max(self._timeout_secs, BUILDING_SECS))
            if attributes is None:
                raise CannotIsolate
        except BaseException:
            self.close()
            raise
        return attributes

    def _call(self, request: tuple[Any, ...], timeout_secs: float) -> Any:
        deadline = time.monotonic() + timeout_secs
        try:
            self._connection.send(request)
            while not self._poll.poll(POLL_SECS * 1000):
                self._beat()
                if time.monotonic() > deadline:
                    self._end(0)
                    raise faults.Remote(
                        f"the environment froze {{when}}: it gave no answer for {timeout_secs:.1f} s. If it is only "
                        "slow, raise --step-timeout"
                    )
            reply = self._connection.recv()
        except (EOFError, OSError):
            code = self._end(CLOSING_SECS)
            how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
            raise faults.Remote(f"the environment's process ended with {how} {{when}}") from None
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _end(self, patience_secs: float) -> int:
        """Returns the exit code."""
        pid, self._pid = self._pid, None
        self._connection.close()
        if pid is None:
            return 0
        deadline = time.monotonic() + patience_secs
        while (ended := os.waitpid(pid, os.WNOHANG))[0] == 0:
            if time.monotonic() >= deadline:
                os.kill(pid, signal.SIGKILL)
            time.sleep(0.001)
        return os.waitstatus_to_exitcode(ended[1])

    def reset(self, *, seed: int, options: Any = None) -> Any:
        if self._pid is None:
            self._start()
        start, self._mask = self._call(("reset", seed, options), self._timeout_secs)
        return start

    def step(self, action: Any) -> Any:
        result, self._mask = self._call(("step", action), self._timeout_secs)
        return result

    def _compute_reward(self, *arguments: Any) -> Any:
        if self._pid is None:
            self._start()
        return self._call(("compute_reward", *arguments), self._timeout_secs)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._connection.send(None)
        self._end(CLOSING_SECS)
