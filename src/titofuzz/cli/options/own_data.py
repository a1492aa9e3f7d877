"""audit, shrink and show."""

import argparse

from titofuzz.cli.options.checking import shard_option
from titofuzz.cli.options.common import (
    MODEL,
    AddCommand,
    file_path,
    jobs_option,
    named,
    output_options,
    positive,
    property_option,
    template_option,
    uses_option,
    verdict_options,
)


def add_commands(command: AddCommand) -> None:
    _audit(command("audit", "find the rows of a dataset or rollout log that hit a fault"))
    _shrink(command("shrink", "reduce a failing conversation or rollout to a minimum with neutral text"))
    _show(command("show", "print a conversation's or rollout's tokens, ids, roles and mask"))


def _inputs(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("model", type=named, metavar="MODEL", help=f"{MODEL}; or a name in ./zoo.toml")
    parser.add_argument(
        "data",
        type=file_path,
        nargs="+",
        metavar=name,
        help="conversations or rollouts: JSONL, JSON, Parquet or Arrow files, or folders of them",
    )
    template_option(parser)


def _audit(parser: argparse.ArgumentParser) -> None:
    _inputs(parser, "DATA")
    property_option(parser)
    uses_option(parser)
    parser.add_argument(
        "--max-length", type=positive(int), metavar="N", help="also report the rows that a cut after N tokens harms"
    )
    parser.add_argument(
        "--clean", type=file_path, metavar="FILE", help="write the rows that have no finding as severe as --fail-on"
    )
    parser.add_argument("--affected", type=file_path, metavar="FILE", help="write the rows that have such a finding")
    parser.add_argument("--unchecked", type=file_path, metavar="FILE", help="write the rows that could not be checked")
    parser.add_argument(
        "--repair",
        type=file_path,
        metavar="FILE",
        help="convert the rows to the form that the template reads, write them here, and audit the result",
    )
    parser.add_argument(
        "--mask", type=named, metavar="FUNCTION", help="also test this mask on the rows: trl, or MODULE:FUNCTION"
    )
    shard_option(parser)
    jobs_option(parser)
    verdict_options(parser)
    output_options(parser)


def _shrink(parser: argparse.ArgumentParser) -> None:
    _inputs(parser, "FILE")
    parser.add_argument(
        "--row", type=positive(int), default=1, metavar="N", help="the row, counted from 1 (default: 1)"
    )
    property_option(parser)
    uses_option(parser)
    parser.add_argument("--id", default="", metavar="ID", help="the finding whose id starts with this (default: worst)")
    parser.add_argument("-o", "--output", type=file_path, metavar="FILE", help="write the result as one row of JSON")
    parser.add_argument("--script", type=file_path, metavar="FILE", help="write a script that needs only transformers")


def _show(parser: argparse.ArgumentParser) -> None:
    _inputs(parser, "FILE")
    parser.add_argument(
        "--row", type=positive(int), default=1, metavar="N", help="the row, counted from 1 (default: 1)"
    )
    parser.add_argument("--html", type=file_path, metavar="FILE", help="write it as an HTML page too")
