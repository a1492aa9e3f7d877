"""baseline and merge, and what replay must be told."""

import argparse
from typing import Any

from titofuzz.cli.options.common import AddCommand, file_path, named, output_options, verdict_options
from titofuzz.reports.own_code import SUBJECTS


def add_commands(command: AddCommand) -> None:
    baseline = command("baseline", "accept a report's findings and formats as known")
    baseline.add_argument(
        "report",
        nargs="?",
        type=file_path,
        metavar="REPORT",
        help="a JSON report (default: the last run in this folder)",
    )
    baseline.add_argument(
        "--baseline",
        type=file_path,
        metavar="FILE",
        help="the file to update (default: the zoo's if the run used it, or else titofuzz-baseline.json)",
    )
    baseline.add_argument(
        "--zoo", type=file_path, metavar="FILE", help="update the baseline of this zoo (default: ./zoo.toml)"
    )
    baseline.add_argument("--prune", action="store_true", help="also drop what is fixed or has left the zoo")
    baseline.add_argument("--reason", metavar="TEXT", help="why the new findings are accepted")

    merge = command("merge", "join the reports of a run's shards")
    merge.add_argument("reports", nargs="+", type=file_path, metavar="REPORT", help="one JSON report for each shard")
    verdict_options(merge)
    output_options(merge)


def own_code_options(parser: argparse.ArgumentParser) -> None:
    own = parser.add_argument_group("your own code", "It is run only if it is named here or in your zoo.")
    own.add_argument(
        "--zoo",
        type=file_path,
        metavar="FILE",
        help="trust the plugins and functions of this zoo (default: ./zoo.toml)",
    )
    for key in SUBJECTS:
        own.add_argument(f"--{key}", type=named, metavar="MODULE:FUNCTION", help=f"the {key} to test, as for `check`")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    own.add_argument("--plugin", type=named, metavar="MODULE", help="a module that registers properties", **repeated)
    own.add_argument("--import-from", type=file_path, metavar="DIR", help="look for modules here too", **repeated)
