"""Reads the --titofuzz-* options with the command line's own parser, so that both take the same values."""

from argparse import ArgumentError, ArgumentParser, Namespace

import pytest

from titofuzz.cli.options.checking import check_options
from titofuzz.errors import UsageError

_PREFIX = "titofuzz_"


def given_options(config: pytest.Config) -> dict[str, str | bool]:
    return {
        name.removeprefix(_PREFIX).replace("_", "-"): value
        for name, value in vars(config.option).items()
        if name.startswith(_PREFIX) and value
    }


def read_options(config: pytest.Config) -> Namespace:
    words = [f"--{name}" if value is True else f"--{name}={value}" for name, value in given_options(config).items()]
    parser = ArgumentParser(exit_on_error=False)
    check_options(parser)
    try:
        options = parser.parse_args(words)
    except ArgumentError as error:
        raise UsageError(str(error).replace("argument --", "--titofuzz-")) from None
    if hasattr(config, "workerinput"):
        options.jobs = 1
    return options
