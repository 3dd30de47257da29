"""Prints what the reply's function gives for one input. The right output stays outside the sandbox."""

import ast
import contextlib
import runpy
import sys

argument = ast.literal_eval(input())
with contextlib.redirect_stdout(sys.stderr):
    result = runpy.run_path("reply.py")["f"](argument)
print(repr(result))
