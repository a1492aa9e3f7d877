"""The command line. Each command is a module here with a `run(arguments)`, imported only when it is called."""

# The workers are started first, since their imports take longest.
__lazy_modules__ = ["titofuzz.cli.options", "titofuzz.data.report", "titofuzz.reports.text"]

import atexit
import errno
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

from titofuzz.cli.options import build_parser
from titofuzz.data.report import Exit
from titofuzz.engine import processes
from titofuzz.errors import TitofuzzError
from titofuzz.reports.text import printable

_DRAWS_CASES = ("check", "diff", "fix")
_LOADS_MODELS = (*_DRAWS_CASES, "audit", "replay", "show", "shrink")


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    words = sys.argv[1:] if argv is None else argv
    command = words[0] if words and "--help" not in words and "-h" not in words else None
    if command in _LOADS_MODELS:
        processes.warm_up()
    if command in _DRAWS_CASES:
        processes.warm_up(processes.DRAWING)
    arguments = build_parser().parse_args(words)
    atexit.register(gc.freeze)  # Or Python would walk every object once more on its way out.
    if threading.current_thread() is threading.main_thread():
        # A cancelled CI job gets to write its partial report too.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(import_module(f"titofuzz.cli.{arguments.command}").run(arguments))
    except TitofuzzError as error:
        print(f"titofuzz: {printable(str(error))}", file=sys.stderr)
        return Exit.USAGE
    except KeyboardInterrupt:
        print("titofuzz: interrupted", file=sys.stderr)
        return Exit.UNCHECKED
    except BrokenPipeError:
        _abandon_stdout()  # The reader, such as `head`, has gone.
        return Exit.UNCHECKED
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"titofuzz: {printable(place + (error.strerror or str(error)))}", file=sys.stderr)
        if error.errno == errno.ENOSPC:
            _abandon_stdout()
        return Exit.USAGE


def _abandon_stdout() -> None:
    """Python would otherwise complain again while it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
