"""Gives each process on a machine a GPU of its own, whichever driver or Dask worker has started it."""

import contextlib
import getpass
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any


def visible() -> list[str]:
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in listed.split(",") if name.strip() and not name.strip().startswith("-")]
    try:
        lines = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False).stdout
    except OSError:
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in lines.splitlines()))]


def claim() -> Any:
    """Hides all but one from this process, and returns the lock to hold. If none is free, it shares the first."""
    names = visible()
    if len(names) < 2:
        return None
    import filelock

    os.environ["CUDA_VISIBLE_DEVICES"] = names[0]
    for name in names:
        lock = filelock.FileLock(
            Path(tempfile.gettempdir(), f"rlsmith-{getpass.getuser()}-gpu-{name.replace('/', '-')}")
        )
        with contextlib.suppress(OSError):
            lock.acquire(timeout=0)
            os.environ["CUDA_VISIBLE_DEVICES"] = name
            return lock
    return None
