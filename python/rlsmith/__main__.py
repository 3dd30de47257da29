"""The `rlsmith` command: the binary's own function, with Python environments added."""

import signal
import sys

from rlsmith import _native
from rlsmith._bridge.host import Host


def main() -> None:
    # The command handles Ctrl-C itself, and must not be left by an exception afterwards.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if "--json" in sys.argv:
        # With `--jobs 0` the environment prints in this process, and standard output is for the result.
        sys.stdout = sys.stderr
    sys.exit(_native.main(sys.argv[1:], Host()))


if __name__ == "__main__":
    main()
