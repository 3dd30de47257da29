"""An environment in a process of its own.

That is for instances that share a world, for slow ones that should step side by side, and for simulators that crash:
the death of this process is only an exception to the worker, and costs one episode.
"""

import contextlib
import functools
import os
import queue
import random
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rlsmith._bridge import faults, loading
from rlsmith._bridge.batch import Context, positive_count, through_wrappers
from rlsmith._bridge.games import TURN
from rlsmith._bridge.instance import Instance, close
from rlsmith._bridge.processes import Channel, Forked, Started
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

    def serve(self, connection: Channel) -> None:
        while request := connection.receive():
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


def _serve_and_exit(build: Callable[[], Any], connection: Channel) -> None:
    """The worker's exit handlers must not run here, and an environment that calls `sys.exit` gets its wish."""
    server, status = _Server(build), 0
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

    def __init__(
        self, build: Callable[[], Any], kind: type[Forked | Started], timeout_secs: float, beat: Callable[[], None]
    ) -> None:
        self._build = build
        self._kind = kind
        self._timeout_secs = timeout_secs
        self._beat = beat
        self._process: Forked | Started | None = None
        # Whether a request has been sent that is not answered yet.
        self._is_asked = False
        self._mask: Any = None
        vars(self).update(self._start())
        if self.has_mask_method:
            self.action_masks = lambda: self._mask
        if self.has_goal_method:
            self.compute_reward = self._compute_reward

    def _start(self) -> dict[str, Any]:
        self._process = self._kind(functools.partial(_serve_and_exit, self._build))
        try:
            attributes: dict[str, Any] | None = self._call(("build",), max(self._timeout_secs, BUILDING_SECS))
            if attributes is None:
                raise CannotIsolate
        except BaseException:
            self.close()
            raise
        return attributes

    def _ask(self, request: tuple[Any, ...] | None) -> None:
        """If the process is gone, the answer will say so."""
        with contextlib.suppress(OSError):
            if self._process and not self._is_asked:
                self._process.channel.send(request)
        self._is_asked = True

    def _answer(self, timeout_secs: float) -> Any:
        deadline = time.monotonic() + timeout_secs
        while time.monotonic() <= deadline:
            if self._process is None:
                raise EOFError
            with contextlib.suppress(queue.Empty):
                return self._process.receive(POLL_SECS)
            self._beat()
        self._end(0)
        raise faults.Remote(
            f"the environment froze {{when}}: it gave no answer for {timeout_secs:.1f} s. If it is only slow, raise "
            "--step-timeout"
        )

    def _call(self, request: tuple[Any, ...], timeout_secs: float) -> Any:
        self._ask(request)
        try:
            reply = self._answer(timeout_secs)
        except (EOFError, OSError):
            code = self._end(CLOSING_SECS)
            how = f"signal {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
            raise faults.Remote(f"the environment's process ended with {how} {{when}}") from None
        finally:
            self._is_asked = False
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _end(self, patience_secs: float) -> int:
        """Returns the exit code."""
        process, self._process = self._process, None
        self._is_asked = False
        return process.end(patience_secs) if process else 0

    def reset(self, *, seed: int, options: Any = None) -> Any:
        if self._process is None:
            self._start()
        start, self._mask = self._call(("reset", seed, options), self._timeout_secs)
        return start

    def begin_step(self, action: Any) -> None:
        """The next `step` only waits for this one's result."""
        self._ask(("step", action))

    def step(self, action: Any) -> Any:
        result, self._mask = self._call(("step", action), self._timeout_secs)
        return result

    def _compute_reward(self, *arguments: Any) -> Any:
        if self._process is None:
            self._start()
        return self._call(("compute_reward", *arguments), self._timeout_secs)

    def close(self) -> None:
        # It may be in the middle of a step, and reads this afterwards.
        self._is_asked = False
        self._ask(None)
        self._end(CLOSING_SECS)
