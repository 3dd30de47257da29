"""Runs cluster_cases.py in a network namespace of its own, since Dask looks outwards to find its own address."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net"]


def test_on_a_real_cluster_with_no_route_out():
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this system gives no network namespace")
    cases = Path(__file__).with_name("cluster_cases.py")
    done = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "pytest", "-q", "--show-capture=no", cases],
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout[-8000:]
