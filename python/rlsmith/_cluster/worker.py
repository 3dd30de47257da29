"""What a Dask worker runs. Each thread keeps a native worker for each run, so that simulators are built once."""

import atexit
import contextlib
import functools
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import distributed

from rlsmith import _native
from rlsmith._bridge.host import Host
from rlsmith._cluster.bundle import Bundle, is_shared, mirrored, unpack

# A driver that was killed never says that it is done.
IDLE_SECS = 60


class WorkersHost(Host):
    """Passes the caller's objects on unopened, so that none of the user's code runs in the Dask worker."""

    def __init__(self, bundle: Bundle, mirror: Path | None) -> None:
        super().__init__()
        self.bundle = bundle
        self.mirror = mirror
        self.has_object = True

    def path(self) -> list[str]:
        """What is installed on the driver's path is never sent, and is used where a shared disk has it."""
        own = [str(mirrored(self.mirror, entry)) if self.mirror else entry for entry in self.bundle["path"]]
        return [*own, *self.bundle["libraries"], *super().path()]

    def payload(self) -> bytes:
        return bytes(self.bundle["payload"])


class Slot:
    def __init__(self, bundle: Bundle, folder: str) -> None:
        self.run = bundle["run"]
        self.scratch = tempfile.TemporaryDirectory(prefix="rlsmith-", dir=folder, ignore_cleanup_errors=True)
        mirror = Path(self.scratch.name).resolve()
        # On a shared disk the user's code runs where it is, beside all that it might open.
        copies = None if is_shared(bundle) else mirror
        request = unpack(bundle, copies) if copies else bundle["request"]
        self.native = _native.ClusterWorker(request, WorkersHost(bundle, copies), mirror)
        self.snapshot: bytes | None = None
        self.announce: Callable[[str], None] = lambda _: None
        # The task that it is running, or None.
        self.key: object = None
        self.is_unwanted: Callable[[], bool] = lambda: False
        self.idle_until = time.monotonic() + IDLE_SECS


_lock = threading.Lock()
_slots: dict[tuple[str, int], Slot] = {}
# A task may be told to stop before it has begun.
_stopped: deque[object] = deque(maxlen=10_000)


def _close(is_due: Callable[[Slot], bool]) -> None:
    with _lock:
        due = [_slots.pop(place) for place, slot in list(_slots.items()) if slot.key is None and is_due(slot)]
    for slot in due:
        del slot.native
        slot.scratch.cleanup()


@functools.cache
def _start_watching() -> None:
    def watch() -> None:
        while True:
            time.sleep(0.5)
            with _lock:
                for slot in _slots.values():
                    if slot.key is not None and slot.is_unwanted():
                        slot.native.stop()
                    elif slot.key is not None and (snapshot := slot.native.take_snapshot()):
                        slot.snapshot = snapshot
                        slot.announce("snapshot")
            _close(lambda slot: time.monotonic() > slot.idle_until)

    threading.Thread(target=watch, name="rlsmith", daemon=True).start()
    atexit.register(_close, lambda _: True)


def run(bundle: Bundle, key: str, job: bytes) -> bytes:
    worker = distributed.get_worker()
    place = (bundle["run"], threading.get_ident())
    _start_watching()

    def is_unwanted() -> bool:
        with contextlib.suppress(KeyError):
            return bool(worker.state.tasks[key].state == "cancelled")
        return True

    def announce(what: str) -> None:
        worker.log_event(bundle["run"], {"what": what, "key": key, "address": worker.address})

    announce("begun")
    with _lock:
        slot = _slots[place] = _slots.get(place) or Slot(bundle, worker.local_directory)
        slot.key = key
        slot.is_unwanted, slot.announce = is_unwanted, announce
        slot.native.ready()
        if key in _stopped:
            slot.native.stop()
    try:
        return slot.native.run(job)
    finally:
        with _lock:
            slot.key = slot.snapshot = None
            slot.idle_until = slot.idle_until and time.monotonic() + IDLE_SECS
        if bundle["max_envs"]:
            # The next job may go to another worker, and idle instances count too.
            _close(lambda other: other is slot)


def memory_per_job(worker: distributed.Worker) -> int:
    """Dask's limit is for a whole worker, and may be turned off."""
    limits = [_native.total_bytes(), worker.memory_manager.memory_limit]
    return int(min(filter(None, limits)) // worker.state.nthreads)


def take_snapshot(key: str) -> bytes | None:
    with _lock:
        return next((slot.snapshot for slot in _slots.values() if slot.key == key), None)


def stop(keys: list[str]) -> None:
    with _lock:
        _stopped.extend(keys)
        for slot in _slots.values():
            if slot.key in keys:
                slot.native.stop()


def release(run: str) -> None:
    with _lock:
        for slot in _slots.values():
            if slot.run == run:
                slot.idle_until = 0
