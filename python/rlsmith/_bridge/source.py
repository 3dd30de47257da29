"""The instances of one environment within one worker. They are kept between jobs, since building one can be slow."""

import contextlib
import functools
import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rlsmith import _native
from rlsmith._bridge import controller, loading, processes
from rlsmith._bridge.batch import Batch, Context, positive_count, through_wrappers
from rlsmith._bridge.compiled import CompiledBatch, NumbaEnv
from rlsmith._bridge.games import Game, is_game
from rlsmith._bridge.handover import LAYER_NAMES, is_instance
from rlsmith._bridge.host import Given
from rlsmith._bridge.instance import Instance, close
from rlsmith._bridge.isolation import CannotIsolate, Isolated
from rlsmith._bridge.showing import Viewer
from rlsmith._bridge.single import SingleBatch
from rlsmith._bridge.vector import VectorBatch, VectorInstance, is_vector
from rlsmith.errors import EnvError

Member = Instance | VectorInstance
DEFAULT_TIMEOUT_SECS = 60.0


def _construct(factory: Callable[..., Any], name: str, arguments: dict[str, Any]) -> Any:
    try:
        return factory(**arguments)
    except TypeError as error:
        missing = re.search(r"(\w+)\(\) missing \d+ required .*?arguments?: (.*?'\w+')(?= was raised|$)", str(error))
        if not missing or missing[1] not in ("__init__", getattr(factory, "__name__", "")):
            raise
        names = re.findall(r"'(\w+)'", missing[2])
        flags = " ".join(f"--env-arg {own}={'{}' if 'config' in own.lower() else 'VALUE'}" for own in names)
        raise EnvError(
            f"`{name}` cannot be built without arguments ({error}). Give them as in {flags}, where a value may be "
            "JSON; from Python, with `env_args`"
        ) from None


def _make_elsewhere(spec_json: str, given: Given | None, leaves_lists_out: bool, arguments: dict[str, Any]) -> Any:
    """In a new interpreter, which has no source yet."""
    source = Source(spec_json, None, None, given)
    source.context.leaves_lists_out = leaves_lists_out
    return source._make(arguments)


class Source:
    """A role is 0 for training, 1 for validation and 2 for the test."""

    def __init__(
        self, spec_json: str, max_instances: int | None, heartbeat: _native.Heartbeat | None, given: Given | None
    ):
        self.spec = json.loads(spec_json)
        self.given = given
        self.is_in_worker = False
        self.own_threads = processes.threads()
        self.max_instances = max_instances
        metric, wanted = self.spec["metric"] or "", [entry["name"] for entry in self.spec["task"]["info"]]
        self.context = Context(
            metric.removeprefix("info.") if metric.startswith("info.") else None,
            wanted,
            heartbeat.beat if heartbeat else lambda: None,
        )
        # Whether instances get processes of their own, because they need that or because one has crashed.
        self.isolates = False
        self.contains_crashes = False
        self.stored_layers = [self.spec[name] for name in LAYER_NAMES]
        # What was given has the objects that JSON cannot hold. Text is taken as stored: a cluster moves paths there.
        self.layers = [dict(layer) for layer in self.stored_layers]
        for layer, own in zip(self.layers, (given and given.layers) or (), strict=False):
            layer |= {key: value for key, value in own.items() if not isinstance(value, str)}
        self.factory: Callable[..., Any] | None = given.factory if given else None
        self.baseline = given.baseline if given else None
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

    def handle(self, isolates: bool, ignores_observed_mask: bool, leaves_lists_out: bool) -> None:
        self.context.reads_observed_mask = not ignores_observed_mask
        if (isolates and not self.isolates) or leaves_lists_out != self.context.leaves_lists_out:
            self.close()
            self.isolates |= isolates
            self.context.leaves_lists_out = leaves_lists_out

    def disturb(self, role: int, seed: int) -> None:
        """Resets another instance than the open batch's. Sharing only the global generators does no harm."""
        if self.max_instances == 1 or self.known.get("fixed_instances"):
            return
        states = random.getstate(), np.random.get_state()
        idle = self._idle(role, self.variation)
        try:
            if not idle:
                self._make_room(idle)
                idle.append(self._build(role, self.variation))
            for attempt in range(3, 0, -1):
                # A reset may fail now and then for reasons of its own.
                with contextlib.suppress(*[Exception] * (attempt > 1)):
                    idle[0].reset(seed + attempt)
                    return
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])

    def controller(self, spaces_json: str, instances: int) -> controller.Controller:
        def load() -> Any:
            if "named" in self.spec["baseline"] and self.baseline is None:
                self.baseline = controller.find(self.spec["baseline"]["named"], Path(self.spec["folder"]))
            return self.baseline

        return controller.Controller(load, spaces_json, instances)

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
                is_compiled = all(isinstance(member.env, NumbaEnv) for member in singles)
                batch = (CompiledBatch if is_compiled else SingleBatch)(singles, self.context, self.variation)
                batch.exchange = exchange
        except BaseException:
            release(True)
            raise
        batch.release = lambda: release(batch.is_broken)
        return batch

    def _make_room(self, keep: list[Member]) -> None:
        # The latest first: a search over arguments leaves thousands of empty lists behind.
        for others in reversed(self.idle.values()):
            if not self.max_instances or len(self.alive) < self.max_instances:
                return
            while others and others is not keep and len(self.alive) >= self.max_instances:
                self._discard([others.pop()])

    def _make(self, arguments: dict[str, Any]) -> Any:
        factory = self._factory()
        loading.mend_numpy_for_old_gym()
        if self.spec.get("showing"):
            self.viewer = self.viewer or Viewer(self.spec["showing"])
        env = (
            self.viewer.build(factory, arguments) if self.viewer else _construct(factory, self.spec["name"], arguments)
        )
        if not is_instance(env):
            raise EnvError(
                f"`{self.spec['name']}` gave {env!r}, which has no `reset` and `step`; return an environment"
            )
        return Game(env, self.context) if is_game(env) else env

    def _isolate(self, arguments: dict[str, Any]) -> Isolated:
        timeout_secs = self.spec["step_timeout_secs"] or DEFAULT_TIMEOUT_SECS
        threads = processes.threads()
        if threads and self.own_threads and (threads <= self.own_threads or not self.is_in_worker):
            return Isolated(functools.partial(self._make, arguments), processes.Forked, timeout_secs, self.context.beat)
        spec, leaves_lists_out = json.dumps(self.spec), self.context.leaves_lists_out
        build = functools.partial(_make_elsewhere, spec, self.given, leaves_lists_out, arguments)
        return Isolated(build, processes.Started, timeout_secs, self.context.beat)

    def _build(self, role: int, variation: str) -> Member:
        arguments = {key: value for layer in self.layers[: role + 1] for key, value in layer.items()}
        arguments |= json.loads(variation)
        build: Callable[[], Any] = functools.partial(self._make, arguments)
        env: Any = None
        if (self.isolates or self.contains_crashes) and not self.spec.get("showing"):
            isolate = functools.partial(self._isolate, arguments)
            with contextlib.suppress(CannotIsolate):
                env, build = isolate(), isolate
        env = build() if env is None else env
        if any(getattr(member.env, "unwrapped", member.env) is getattr(env, "unwrapped", env) for member in self.alive):
            raise EnvError("the factory returns the same object every time; build a new one, or set --max-envs 1")
        if through_wrappers(env, "obs_rms") is not None:
            self.context.notes.add(
                "a wrapper normalises the observations by running statistics, which differ between instances and are "
                "not saved with the policy; leave it out, since rlsmith normalises them itself"
            )
        try:
            member: Member = (VectorInstance if is_vector(env) else Instance)(env, self.context, build)
        except BaseException:
            close(env)
            raise
        self.alive.append(member)
        self.known = self.known or {
            "step_limit": member.step_limit(),
            "is_compiled": isinstance(env, NumbaEnv),
            "sets_max_items": positive_count(env, "max_items") is not None,
            "fixed_instances": int(env.num_envs) if is_vector(env) else None,
            "file": self.file or (env.file if isinstance(env, Isolated) else loading.file_of(env)),
        }
        # Held-out arguments may set another limit, and none of them must be cut short.
        limits: list[Any] = [self.known["step_limit"], member.step_limit()]
        self.known["step_limit"] = None if None in limits else max(limits)
        return member

    def _discard(self, members: list[Member]) -> None:
        for member in members:
            self.alive.remove(member)
            close(member.env)

    def facts(self) -> str:
        seen = {"info_keys": sorted(self.context.info_keys), "notes": sorted(self.context.notes)}
        return json.dumps({**self.known, **seen, "is_isolated": self.isolates, "can_isolate": self.is_in_worker})

    def close(self) -> None:
        self.idle.clear()
        self._discard(list(self.alive))
