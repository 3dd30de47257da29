"""A peer's side of the speed benchmark: it trains once for each seed that it is sent, and prints the seconds."""

import resource
import sys
import time
from collections.abc import Callable


def serve(prepare: Callable[[int], Callable[[], object]]) -> None:
    """`prepare(seed)` is not timed; the training that it returns is."""
    print("@ready", flush=True)
    for line in sys.stdin:
        train = prepare(int(line))
        started = time.perf_counter()
        train()
        secs = time.perf_counter() - started
        print("@done", secs, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, flush=True)
