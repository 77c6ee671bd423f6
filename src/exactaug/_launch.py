"""Ctrl-C while the command starts. Importing torch takes seconds, and comes before `main` runs."""

import os
import signal
import sys
from typing import Any


def _is_the_command() -> bool:
    arguments = getattr(sys, "argv", None) or [""]
    if arguments[0] == "-m":  # as Python leaves it while it imports the module's package
        return sys.orig_argv[-len(arguments)].removeprefix("-m") == "exactaug"
    return os.path.basename(arguments[0]) in ("exactaug", "exactaug.exe")


def _leave(*_: Any) -> None:
    os.write(2, b"exactaug: Interrupted.\n")
    os._exit(130)


def has_started() -> None:
    """From here on Ctrl-C is an exception again, so that outputs are cleaned up."""
    if signal.getsignal(signal.SIGINT) is _leave:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if _is_the_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
