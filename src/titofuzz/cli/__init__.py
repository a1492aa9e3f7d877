"""The command line. Each command is a module here with a `run(arguments)`, imported only when it is called."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from titofuzz.cli.options import build_parser
from titofuzz.data.report import Exit
from titofuzz.errors import TitofuzzError
from titofuzz.reports.text import printable


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = build_parser().parse_args(argv)
    try:
        return int(import_module(f"titofuzz.cli.{arguments.command}").run(arguments))
    except TitofuzzError as error:
        print(f"titofuzz: {printable(str(error))}", file=sys.stderr)
        return Exit.USAGE
    except KeyboardInterrupt:
        print("titofuzz: interrupted", file=sys.stderr)
        return Exit.UNCHECKED
    except BrokenPipeError:
        # The reader, such as `head`, has gone. Python would otherwise complain again while it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.UNCHECKED
