"""Every command's options. Nothing heavy is imported here, so that --help answers at once."""

import argparse
from typing import Any

from titofuzz.cli.options import checking, diffing, fixing, nightly, own_data

_EXIT_STATUS = "exit status: 0 clean, 1 findings, 2 bad usage or input, 3 something was left unchecked"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="titofuzz",
        description="Find the smallest conversation that breaks a chat template, a tokenizer or your training code.",
        epilog=_EXIT_STATUS,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary[0].upper() + summary[1:] + ".", epilog=_EXIT_STATUS
        )

    for module in (checking, fixing, nightly, own_data, diffing):
        module.add_commands(command)
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"titofuzz {version('titofuzz')}")
        parser.exit()
