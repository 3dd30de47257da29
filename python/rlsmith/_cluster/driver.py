"""The driver's side of a Dask cluster. Each job is one task, which Dask runs again if its worker dies."""

import concurrent.futures
import contextlib
import functools
import itertools
import queue
import threading
import warnings
from collections.abc import Callable
from typing import Any

from rlsmith import _native
from rlsmith._bridge.host import Host
from rlsmith._cluster.bundle import Bundle, pack
from rlsmith.errors import InputError

CONNECTING_SECS = 10
FIRST_WORKER_SECS = 60

# A ticket, what became of its job, and its output or the reason.
Arrival = tuple[int, str, bytes]


def _on_worker(version: str, name: str | None) -> Callable[..., Any]:
    """A function that calls one of `worker`'s. It is sent whole, so it can say that rlsmith is missing there."""

    def call(*arguments: Any) -> Any:
        import importlib

        try:
            found = importlib.import_module("rlsmith").__version__
        except ImportError:
            raise RuntimeError(f"rlsmith is not installed there; install version {version} on every worker") from None
        if found != version:
            raise RuntimeError(f"it has rlsmith {found} and the driver has {version}; install the same on both")
        return name and getattr(importlib.import_module("rlsmith._cluster.worker"), name)(*arguments)

    return call


class Link:
    def __init__(self, cluster: Any, host: Host) -> None:
        self.cluster = cluster
        self.host = host
        self.client: Any = None
        self.bundle: Bundle = {}
        self.threads = 1
        self.out: dict[int, Any] = {}
        self.told_to_stop: set[str] = set()
        self.done: queue.SimpleQueue[tuple[Any, Arrival]] = queue.SimpleQueue()
        self.numbers = itertools.count()
        self.closed = threading.Event()

    def _connect(self) -> Any:
        try:
            import distributed
        except ImportError:
            raise InputError("a cluster needs Dask; install it with `pip install 'dask[distributed]'`") from None
        if isinstance(self.cluster, distributed.Client):
            return self.cluster
        address = getattr(self.cluster, "scheduler_address", self.cluster)
        if not isinstance(address, str) or not address.strip():
            raise InputError(f"cluster is {self.cluster!r}; give a Dask client, or its scheduler's address")
        try:
            return distributed.Client(self.cluster, timeout=CONNECTING_SECS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(
                f"no Dask scheduler answers at {address} ({error}); check the address, and that one is running"
            ) from None

    def open(self, request: str) -> None:
        self.bundle = pack(request, self.host)
        self.client = self._connect()
        try:
            self.client.wait_for_workers(1, timeout=FIRST_WORKER_SECS)
        except Exception:
            raise InputError(
                f"no worker joined the cluster within {FIRST_WORKER_SECS} s; start one with `dask worker`"
            ) from None
        for address, fault in self.client.run(_on_worker(_native.VERSION, None), on_error="return").items():
            if fault is not None:
                raise InputError(f"the worker at {address} cannot be used: {fault}")
        self._count_threads()
        threading.Thread(target=self._follow_workers, name="rlsmith", daemon=True).start()

    def _count_threads(self) -> None:
        self.threads = sum(self.client.nthreads().values())

    def _follow_workers(self) -> None:
        while not self.closed.wait(1):
            with contextlib.suppress(Exception):
                self._count_threads()

    def submit(self, ticket: int, job: bytes) -> None:
        key = f"rlsmith-{self.bundle['run']}-{next(self.numbers)}"
        try:
            with warnings.catch_warnings():
                # Checkpoints are meant to travel this way, since a worker that holds one may die.
                warnings.filterwarnings("ignore", "Sending large graph")
                task = functools.partial(_on_worker(_native.VERSION, "run"), self.bundle, key, job)
                future = self.out[ticket] = self.client.submit(task, key=key)
        except Exception as error:
            self.done.put((None, (ticket, "broken", self._explain(error))))
        else:
            threading.Thread(target=self._await, args=(ticket, future), name="rlsmith", daemon=True).start()

    def _explain(self, error: BaseException) -> bytes:
        if isinstance(error, concurrent.futures.CancelledError) or self.client.status != "running":
            return b"the connection to the Dask scheduler was lost"
        return f"a cluster worker cannot be used: {error}".encode()

    def _await(self, ticket: int, future: Any) -> None:
        """In a thread of its own, since a large result is slow to fetch, and one that is lost is computed again."""
        import distributed

        try:
            arrival = ticket, "delivered", future.result()
        except distributed.KilledWorker:
            arrival = ticket, "lost", b"every cluster worker that took the job died"
        except BaseException as error:
            arrival = ticket, "broken", self._explain(error)
        self.done.put((future, arrival))

    def next(self, timeout: float) -> Arrival | None:
        try:
            future, arrival = self.done.get(timeout=timeout)
        except queue.Empty:
            return None
        # A job that was abandoned has arrived already.
        if self.out.get(arrival[0]) is not future:
            return None
        self.out.pop(arrival[0], None)
        return arrival

    def _tell_workers(self, name: str, argument: Any) -> threading.Thread:
        """From a thread, since a worker that has hung would never answer."""

        def tell() -> None:
            with contextlib.suppress(Exception):
                self.client.run(_on_worker(_native.VERSION, name), argument, on_error="ignore")

        thread = threading.Thread(target=tell, name="rlsmith", daemon=True)
        thread.start()
        return thread

    def stop_jobs(self) -> None:
        if keys := {future.key for future in self.out.values()} - self.told_to_stop:
            self.told_to_stop |= keys
            self._tell_workers("stop", list(keys))

    def abandon_jobs(self) -> None:
        while self.out:
            ticket, future = self.out.popitem()
            future.release()
            self.done.put((None, (ticket, "abandoned", b"")))

    def close(self) -> None:
        self.closed.set()
        if self.client is not None:
            self.abandon_jobs()
            self._tell_workers("release", self.bundle["run"]).join(1)
            if self.client is not self.cluster:
                self.client.close(timeout=2)
