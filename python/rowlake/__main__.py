"""The `rowlake` command."""

import signal
import sys

from . import _native


def main() -> int:
    # Python would hear Ctrl-C only after the command has returned.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["rowlake", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
