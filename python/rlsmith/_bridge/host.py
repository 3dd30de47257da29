"""What the driver needs in order to run Python environments, in workers or in its own process."""

import json
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from rlsmith import _native
from rlsmith.errors import InputError

if TYPE_CHECKING:
    from rlsmith._bridge.source import Source
    from rlsmith._cluster.driver import Link

CALLER = "RLSMITH_CALLER"
# The place in the name of a function that was passed as an object, and that no import finds.
OBJECT = "<object>"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Given(NamedTuple):
    """What a Python caller passed that a name and JSON cannot carry."""

    factory: Callable[..., Any] | None
    # The arguments for training, then those that differ in validation, then in the test.
    layers: tuple[dict[str, Any], ...] | None
    baseline: Any = None
    # A language task's checkers, tools and game, by their names in it.
    functions: Mapping[str, Callable[..., Any]] = {}


class Host:
    def __init__(self, given: Given | None = None, cluster: Any = None) -> None:
        self.given, self.cluster = given, cluster
        self.has_object = given is not None and (given.factory is not None or bool(given.functions))
        self.has_baseline = given is not None and given.baseline is not None

    def path(self) -> list[str]:
        return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]

    def link(self, address: str | None) -> "Link | None":
        if address is None and self.cluster is None:
            return None
        from rlsmith._cluster.driver import Link

        return Link(address or self.cluster, self)

    def worker_command(self) -> tuple[str, list[str], list[tuple[str, str]]]:
        path = self.path()
        # These let the worker find this very package, whatever its working folder holds. It puts them back afterwards.
        borrowed = {"PYTHONPATH": os.pathsep.join(path), "PYTHONSAFEPATH": "1"}
        caller = {"path": path, "variables": {name: os.environ.get(name) for name in borrowed}}
        variables = {**borrowed, **dict.fromkeys(THREAD_VARIABLES, "1"), CALLER: json.dumps(caller)}
        return sys.executable, ["-u", "-m", "rlsmith._worker"], list(variables.items())

    def payload(self) -> bytes:
        if self.given is None:
            return b""
        import cloudpickle

        try:
            return bytes(cloudpickle.dumps(self.given))
        except Exception as error:
            raise InputError(
                f"the environment, its arguments or the baseline cannot be sent to worker processes ({error}); "
                "create such things inside the constructor, or pass jobs=0 to stay in this process"
            ) from error

    def source(self, arguments: tuple[str, int | None, _native.Heartbeat]) -> "Source":
        from rlsmith._bridge.source import Source

        return Source(*arguments, self.given)
