"""Options that several commands share."""

import argparse
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from titofuzz.data.answer import USES_OF
from titofuzz.data.finding import SEVERITIES
from titofuzz.data.spec import Settings

MODEL = "a hub id (ID@REVISION works too), a folder, a .jinja or .gguf file, or builtin:NAME"
FORMATS = {"json": "JSON", "html": "one HTML page", "markdown": "Markdown, for a job summary", "junit": "JUnit XML"}

AddCommand = Callable[[str, str], argparse.ArgumentParser]
"""Takes a command's name and one-line summary."""


def template_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--template", type=named, metavar="FILE", help="use this template file, or the model's template of this name"
    )


def uses_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--for",
        dest="uses",
        type=_uses,
        default=Settings.uses,
        metavar="USES",
        help="the uses whose faults are errors: any of sft, rl, serving, tools; tools means rl,sft (default: rl,sft)",
    )


def property_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p",
        "--property",
        nargs="+",
        action=_Properties,
        default=(),
        metavar="NAME",
        help="check only these properties or families; put it after the models and files",
    )


class _Properties(argparse.Action):
    def __call__(self, _: argparse.ArgumentParser, namespace: argparse.Namespace, words: Any, *__: Any) -> None:
        for word in words:
            if set(word) & set(":/"):
                raise argparse.ArgumentError(self, f"{word!r} is no property's name; put models and files before -p")
        namespace.property += tuple(name.strip() for word in words for name in word.strip(",").split(","))


def search_options(parser: argparse._ActionsContainer, unit: str) -> None:
    effort = parser.add_mutually_exclusive_group()
    effort.add_argument(
        "--examples",
        type=positive(int),
        default=Settings.examples,
        metavar="N",
        help=f"try at least this many cases {unit} (default: %(default)s)",
    )
    effort.add_argument("--time", type=positive(float), metavar="SECONDS", help="go on fuzzing for this long")
    parser.add_argument(
        "--seed", type=int, default=Settings.seed, metavar="N", help="the seed of the search (default: %(default)s)"
    )


def jobs_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=positive(int), metavar="N", help="how many cores to use (default: all)")


def verdict_options(parser: argparse.ArgumentParser) -> None:
    levels = {"type": str.lower, "choices": SEVERITIES[::-1], "metavar": "LEVEL"}
    options: dict[str, Any] = levels
    parser.add_argument(
        "--fail-on",
        default="error",
        help="exit with 1 on a finding this severe or worse: error (default), warning or note",
        **options,
    )
    parser.add_argument(
        "--show", help="print in full every finding this severe or worse: error, warning or note", **options
    )


def output_options(parser: argparse.ArgumentParser) -> None:
    for name, words in FORMATS.items():
        parser.add_argument(f"--{name}", type=file_path, metavar="FILE", help=f"write the report as {words}")


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = 0
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"{text!r} is not a positive {'whole ' * (kind is int)}number")
        return value

    return parse


def named(text: str) -> str:
    """An unset shell variable would otherwise mean the working folder, or no option at all."""
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text


def file_path(text: str) -> Path:
    """Shells leave the ~ in --json=~/out.json alone, and writing there would make a folder of that name."""
    if named(text) == "-":
        raise argparse.ArgumentTypeError("name a file; - does not stand for standard input or output here")
    return Path(os.path.expanduser(text))


def _uses(text: str) -> tuple[str, ...]:
    names = text.lower().replace(",", " ").split()
    if not names or not set(names) <= set(USES_OF):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of {', '.join(USES_OF)}")
    return tuple(dict.fromkeys(use for name in names for use in USES_OF[name]))
