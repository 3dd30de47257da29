"""The driver's side of a Dask cluster. Each job is one task.

Dask runs a task again if its worker dies. If the job has sent a snapshot, the driver breaks that off and goes on from
the snapshot instead.
"""

import concurrent.futures
import contextlib
import functools
import itertools
import json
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
# The ticket of what arrives before any job is out.
NO_JOB = 2**31

# A ticket, what became of its job, and its output or the reason.
Arrival = tuple[int, str, bytes]


def _on_worker(version: str, name: str) -> Callable[..., Any]:
    """A function that calls one of `worker`'s. It is sent whole, so it can say that rlsmith is missing there."""

    def call(*arguments: Any, dask_worker: Any = None) -> Any:
        import importlib

        import distributed

        try:
            found = importlib.import_module("rlsmith").__version__
        except ImportError:
            raise RuntimeError(f"rlsmith is not installed there; install version {version} on every worker") from None
        if found != version:
            raise RuntimeError(f"it has rlsmith {found} and the driver has {version}; install the same on both")
        if name == "memory_per_job":
            # Dask fills that parameter in, except in a task.
            arguments = (dask_worker or distributed.get_worker(),)
        return getattr(importlib.import_module("rlsmith._cluster.worker"), name)(*arguments)

    return call


class Link:
    def __init__(self, cluster: Any, host: Host) -> None:
        self.cluster = cluster
        self.host = host
        self.client: Any = None
        self.bundle: Bundle = {}
        self.threads = 0
        self.memory_per_job: int | None = None
        # The tasks that have sent a snapshot.
        self.has_snapshot: set[str] = set()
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
        answers = self.client.run(_on_worker(_native.VERSION, "memory_per_job"), on_error="return")
        for address, answer in answers.items():
            if isinstance(answer, BaseException):
                raise InputError(f"the worker at {address} cannot be used: {answer}")
        self.client.subscribe_topic(self.bundle["run"], self._hear)
        if answers:
            self._begin(min(answers.values()))
        threading.Thread(target=self._follow_workers, name="rlsmith", daemon=True).start()

    def _begin(self, memory_per_job: int) -> None:
        threads = max(1, sum(self.client.nthreads().values()))
        if most := self.bundle["max_envs"]:
            # Each worker must know its share of the instances.
            request = json.loads(self.bundle["request"])
            self.bundle["request"] = json.dumps(request | {"jobs": min(threads, most, request.get("jobs") or most)})
        self.memory_per_job, self.threads = memory_per_job, threads

    def _follow_workers(self) -> None:
        if not self.threads:
            # An adaptive cluster starts a worker only for a task.
            first = _on_worker(_native.VERSION, "memory_per_job")
            try:
                self.out[NO_JOB] = self.client.submit(first, key=f"greeting-{self.bundle['run']}")
                self._begin(self.out[NO_JOB].result())
            except BaseException as error:
                self.done.put((None, (NO_JOB, "broken", self._explain(error))))
            self.out.pop(NO_JOB, None)
        while not self.closed.wait(1):
            with contextlib.suppress(Exception):
                self.threads = max(1, sum(self.client.nthreads().values()))

    def _hear(self, event: tuple[float, dict[str, str]]) -> None:
        """In the client's own loop, which must not be kept waiting."""
        news = event[1]
        for ticket, future in list(self.out.items()):
            if future.key == news["key"] and news["what"] == "snapshot":
                arguments = ticket, future, news["address"]
                threading.Thread(target=self._fetch_snapshot, args=arguments, name="rlsmith", daemon=True).start()
            elif future.key == news["key"] and future.key in self.has_snapshot:
                self.done.put((future, (ticket, "lost", b"its cluster worker was lost")))

    def _fetch_snapshot(self, ticket: int, future: Any, address: str) -> None:
        with contextlib.suppress(Exception):
            fetch = _on_worker(_native.VERSION, "take_snapshot")
            if snapshot := self.client.run(fetch, future.key, workers=[address])[address]:
                self.done.put((future, (ticket, "snapshot", snapshot)))
                self.has_snapshot.add(future.key)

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
        if future is not None and arrival[1] != "snapshot":
            del self.out[arrival[0]]
            self.has_snapshot.discard(future.key)
            # This also stops a task that is being run again.
            future.release()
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
            with contextlib.suppress(Exception):
                if self.client.status == "running":
                    self.client.unsubscribe_topic(self.bundle["run"])
            self._tell_workers("release", self.bundle["run"]).join(1)
            if self.client is not self.cluster:
                self.client.close(timeout=2)
