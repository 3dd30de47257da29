"""The instances of one environment within one worker. They are kept between jobs, since building one can be slow."""

import contextlib
import json
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlsmith import _native
from rlsmith._bridge import loading
from rlsmith._bridge.batch import Batch, Context
from rlsmith._bridge.handover import LAYER_NAMES, is_instance
from rlsmith._bridge.host import Given
from rlsmith._bridge.showing import Viewer
from rlsmith._bridge.single import Instance, SingleBatch
from rlsmith._bridge.vector import VectorBatch, VectorInstance, is_vector
from rlsmith.errors import EnvError

Member = Instance | VectorInstance


def _close(env: Any) -> None:
    try:
        getattr(env, "close", lambda: None)()
    except Exception:
        # The others must still be closed; the log keeps the cause.
        traceback.print_exc()


class Source:
    """A role is 0 for training, 1 for validation and 2 for the test."""

    def __init__(self, spec_json: str, max_instances: int | None, heartbeat: _native.Heartbeat, given: Given | None):
        self.spec = json.loads(spec_json)
        self.max_instances = max_instances
        metric, wanted = self.spec["metric"] or "", [entry["name"] for entry in self.spec["task"]["info"]]
        self.context = Context(metric.removeprefix("info.") or None, wanted, heartbeat.beat)
        self.stored_layers = [self.spec[name] for name in LAYER_NAMES]
        # What was given has the objects that JSON cannot hold. Text is taken as stored: a cluster moves paths there.
        self.layers = [dict(layer) for layer in self.stored_layers]
        for layer, own in zip(self.layers, (given and given.layers) or (), strict=False):
            layer |= {key: value for key, value in own.items() if not isinstance(value, str)}
        self.factory: Callable[..., Any] | None = given.factory if given else None
        self.file: str | None = None
        self.viewer: Viewer | None = None
        # The arguments of the variation that the next batch starts with, as JSON. The native code sets it.
        self.variation = "{}"
        self.alive: list[Member] = []
        self.idle: dict[str, list[Member]] = {}
        self.known: dict[str, Any] = {}
        # Imports begin now, while the driver checks the environment elsewhere. An error comes up again on opening.
        with contextlib.suppress(Exception):
            self._factory()

    def _factory(self) -> Callable[..., Any]:
        if self.factory is None:
            self.factory, self.file = loading.find(self.spec["name"], Path(self.spec["folder"]))
        return self.factory

    def _idle(self, role: int, variation: str) -> list[Member]:
        """Roles and variations with the same arguments share their instances."""
        arguments = {key: value for layer in self.stored_layers[: role + 1] for key, value in layer.items()}
        return self.idle.setdefault(json.dumps(arguments | json.loads(variation), sort_keys=True), [])

    def must_build(self, role: int, count: int) -> bool:
        idle = self._idle(role, self.variation)
        return len(idle) < (1 if idle and isinstance(idle[0], VectorInstance) else count)

    def open(self, role: int, count: int) -> Batch:
        idle = self._idle(role, self.variation)
        while self.must_build(role, count):
            self._make_room(idle)
            idle.append(self._build(role, self.variation))
        first = idle[0]
        # Each member of the batch, with the list that it goes back to.
        taken = {
            at: (member, idle) for at, member in enumerate(idle[: 1 if isinstance(first, VectorInstance) else count])
        }
        del idle[: len(taken)]

        def exchange(index: int, variation: str, may_build: bool) -> Instance | None:
            others = self._idle(role, variation)
            if not others and not may_build and others is not taken[index][1]:
                return None
            member, home = taken.pop(index)
            home.append(member)
            if not others:
                self._make_room(others)
                others.append(self._build(role, variation))
            member = others.pop()
            taken[index] = (member, others)
            return member if isinstance(member, Instance) else None

        def release(is_broken: bool) -> None:
            for member, home in reversed(taken.values()):
                self._discard([member]) if is_broken else home.insert(0, member)
            if self.viewer:
                self.viewer.finish(keep=not is_broken)

        batch: Batch
        try:
            if isinstance(first, VectorInstance):
                batch = VectorBatch(first, self.context)
            else:
                singles = [member for member, _ in taken.values() if isinstance(member, Instance)]
                batch = SingleBatch(singles, self.context, self.variation)
                batch.exchange = exchange
        except BaseException:
            release(True)
            raise
        batch.release = lambda: release(batch.is_broken)
        return batch

    def _make_room(self, keep: list[Member]) -> None:
        for others in self.idle.values():
            while others and others is not keep and self.max_instances and len(self.alive) >= self.max_instances:
                self._discard([others.pop()])

    def _build(self, role: int, variation: str) -> Member:
        arguments = {key: value for layer in self.layers[: role + 1] for key, value in layer.items()}
        arguments |= json.loads(variation)
        if self.spec.get("showing"):
            self.viewer = self.viewer or Viewer(self.spec["showing"])
        env = self.viewer.build(self._factory(), arguments) if self.viewer else self._factory()(**arguments)
        if not is_instance(env):
            raise EnvError(
                f"`{self.spec['name']}` gave {env!r}, which has no `reset` and `step`; return an environment"
            )
        if any(getattr(member.env, "unwrapped", member.env) is getattr(env, "unwrapped", env) for member in self.alive):
            raise EnvError("the factory returns the same object every time; build a new one, or set --max-envs 1")
        try:
            member: Member = VectorInstance(env) if is_vector(env) else Instance(env, self.context)
        except BaseException:
            _close(env)
            raise
        self.alive.append(member)
        self.known = self.known or {
            "step_limit": member.step_limit(),
            "fixed_instances": int(env.num_envs) if is_vector(env) else None,
            "file": self.file or loading.file_of(env),
        }
        # Held-out arguments may set another limit, and none of them must be cut short.
        limits: list[Any] = [self.known["step_limit"], member.step_limit()]
        self.known["step_limit"] = None if None in limits else max(limits)
        return member

    def _discard(self, members: list[Member]) -> None:
        for member in members:
            self.alive.remove(member)
            _close(member.env)

    def facts(self) -> str:
        return json.dumps(
            {**self.known, "info_keys": sorted(self.context.info_keys), "notes": sorted(self.context.notes)}
        )

    def close(self) -> None:
        self.idle.clear()
        self._discard(list(self.alive))
