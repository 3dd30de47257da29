"""What a Dask worker runs. Each of its threads keeps a station for each run, so that simulators are built once."""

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
from rlsmith._cluster.kit import Kit, mirrored, unpack

# A driver that was killed never says that it is done.
IDLE_SECS = 60


class WorkersHost(Host):
    """Passes the caller's objects on unopened, so that none of the user's code runs in the Dask worker."""

    def __init__(self, kit: Kit, mirror: Path) -> None:
        super().__init__()
        self.kit, self.mirror, self.has_object = kit, mirror, True

    def path(self) -> list[str]:
        return [*(str(mirrored(self.mirror, entry)) for entry in self.kit["path"]), *super().path()]

    def payload(self) -> bytes:
        return bytes(self.kit["payload"])


class Post:
    def __init__(self, kit: Kit, folder: str) -> None:
        self.run = kit["run"]
        self.scratch = tempfile.TemporaryDirectory(prefix="rlsmith-", dir=folder, ignore_cleanup_errors=True)
        mirror = Path(self.scratch.name).resolve()
        self.station = _native.Station(unpack(kit, mirror), WorkersHost(kit, mirror), mirror)
        # The task that it is running, or None.
        self.key: object = None
        self.is_unwanted: Callable[[], bool] = lambda: False
        self.idle_until = time.monotonic() + IDLE_SECS


_lock = threading.Lock()
_posts: dict[tuple[str, int], Post] = {}
# A task may be told to stop before it has begun.
_stopped: deque[object] = deque(maxlen=10_000)


def _close(is_due: Callable[[Post], bool]) -> None:
    with _lock:
        due = [_posts.pop(place) for place, post in list(_posts.items()) if post.key is None and is_due(post)]
    for post in due:
        del post.station
        post.scratch.cleanup()


@functools.cache
def _start_watching() -> None:
    def watch() -> None:
        while True:
            time.sleep(0.5)
            with _lock:
                for post in _posts.values():
                    if post.key is not None and post.is_unwanted():
                        post.station.stop()
            _close(lambda post: time.monotonic() > post.idle_until)

    threading.Thread(target=watch, name="rlsmith", daemon=True).start()
    atexit.register(_close, lambda _: True)


def run(kit: Kit, key: str, parcel: bytes) -> bytes:
    worker, place = distributed.get_worker(), (kit["run"], threading.get_ident())
    _start_watching()

    def is_unwanted() -> bool:
        with contextlib.suppress(KeyError):
            return bool(worker.state.tasks[key].state == "cancelled")
        return True

    with _lock:
        post = _posts[place] = _posts.get(place) or Post(kit, worker.local_directory)
        post.key, post.is_unwanted = key, is_unwanted
        post.station.ready()
        if key in _stopped:
            post.station.stop()
    try:
        return post.station.run(parcel)
    finally:
        with _lock:
            post.key, post.idle_until = None, post.idle_until and time.monotonic() + IDLE_SECS


def stop(keys: list[str]) -> None:
    with _lock:
        _stopped.extend(keys)
        for post in _posts.values():
            if post.key in keys:
                post.station.stop()


def dismiss(run: str) -> None:
    with _lock:
        for post in _posts.values():
            if post.run == run:
                post.idle_until = 0
