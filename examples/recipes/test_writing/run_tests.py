"""Runs the reply's tests on the code that comes as input. Nothing here says whether that code is the right one."""

import runpy
import sys
from typing import Any

names: dict[str, Any] = {}
exec(sys.stdin.read(), names)
try:
    runpy.run_path("reply.py", names)
except AssertionError:
    print("fail")
else:
    print("pass")
