"""The `tarfeed` command, as the wheel installs it."""

import signal
import sys

from . import _native


def main() -> int:
    """Runs the command line and returns its exit status."""
    # Python would only note a Ctrl-C, and act on it when the command had finished.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["tarfeed", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
