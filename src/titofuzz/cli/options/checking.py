"""check, replay and explain."""

import argparse

from titofuzz.cli.options.common import (
    MODEL,
    AddCommand,
    file_path,
    jobs_option,
    named,
    output_options,
    property_option,
    search_options,
    template_option,
    uses_option,
    verdict_options,
)
from titofuzz.cli.options.nightly import own_code_options
from titofuzz.data import parser_choice
from titofuzz.data.engine_choice import FORMS


def add_commands(command: AddCommand) -> None:
    check_options(command("check", "search models for faults, and say which uses each is ready for"))
    _replay(command("replay", "check a report's counterexamples again"))
    command("explain", "say what a finding, a property or a word in a report means").add_argument(
        "property", nargs="?", metavar="WORD", help="a finding's id, a property or a word; leave it out for a list"
    )


def check_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "models",
        nargs="*",
        type=named,
        metavar="MODEL",
        help=f"{MODEL}; a folder of these; or a name in the zoo (default: ./zoo.toml, or else the built-in models)",
    )
    parser.add_argument("--zoo", type=file_path, metavar="FILE", help="check the models that this zoo file lists")
    template_option(parser)
    property_option(parser)
    uses_option(parser)
    search_options(parser, "for each property")
    jobs_option(parser)
    parser.add_argument(
        "--corpus",
        type=file_path,
        metavar="DIR",
        help="keep cases that reach new branches here (default with --time: .titofuzz/corpus)",
    )
    shard_option(parser)
    known = parser.add_mutually_exclusive_group()
    known.add_argument(
        "--baseline", type=file_path, metavar="FILE", help="compare with this baseline (default: the zoo's)"
    )
    known.add_argument("--no-baseline", action="store_true", help="treat every finding as new")
    verdict_options(parser)
    parser.add_argument(
        "-v",
        "--verbose",
        action="store_true",
        help="also print known findings in full, why properties do not apply, and the template branches never reached",
    )
    parser.add_argument(
        "--bridge",
        type=named,
        metavar="LOOP",
        help="the rollout loop to test: MODULE:FUNCTION, titofuzz (default), reencode, dummy-delta, fork, trl, "
        "renderers or miles",
    )
    parser.add_argument(
        "--mask",
        type=named,
        metavar="MASK",
        help="the mask function to test in place of the generation tags: trl or MODULE:FUNCTION",
    )
    parser.add_argument("--parser", type=named, help=f"the parser of tool calls to test: {parser_choice.FORMS}")
    parser.add_argument("--engine", type=named, help=f"compare a serving engine with transformers: {FORMS}")
    parser.add_argument("--weights", action="store_true", help="also look for control tokens that were never trained")
    output_options(parser)


def shard_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--shard", type=_shard, metavar="I/N", help="check only part I of N; `merge` joins the reports")


def _shard(text: str) -> tuple[int, int]:
    part, _, total = text.partition("/")
    if not (part.isdecimal() and total.isdecimal() and 1 <= int(part) <= int(total)):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/3")
    return int(part), int(total)


def _replay(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "report",
        nargs="?",
        type=file_path,
        metavar="REPORT",
        help="a JSON report (default: the last run in this folder)",
    )
    parser.add_argument("--model", metavar="NAME", help="only this model's findings")
    parser.add_argument("--id", metavar="ID", help="only the findings whose id starts with this")
    template_option(parser)
    parser.add_argument("--script", action="store_true", help="print the finding's standalone script and run nothing")
    own_code_options(parser)
