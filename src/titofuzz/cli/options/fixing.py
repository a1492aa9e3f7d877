"""fix."""

from titofuzz.cli.options.common import (
    MODEL,
    AddCommand,
    file_path,
    jobs_option,
    named,
    search_options,
    template_option,
    uses_option,
)
from titofuzz.repair.names import BY_DEFAULT, ON_REQUEST


def add_commands(command: AddCommand) -> None:
    parser = command("fix", "write a copy of a model's template and tokenizer that is ready to train")
    parser.epilog = "exit status: 0 no error is left, 1 one is, 2 bad usage or input, 3 something was left unchecked"
    parser.add_argument("models", nargs="+", type=named, metavar="MODEL", help=f"{MODEL}; or a folder of these")
    parser.add_argument(
        "-o", "--out", required=True, type=file_path, metavar="OUT", help="the new folder; OUT/NAME for several models"
    )
    template_option(parser)
    uses_option(parser)
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="REPAIRS",
        help=f"add repairs that change what the model sees: {', '.join(ON_REQUEST)}",
    )
    parser.add_argument(
        "--skip", action="append", default=[], metavar="REPAIRS", help=f"repairs to leave out: {', '.join(BY_DEFAULT)}"
    )
    search_options(parser, "for each property, before and after")
    jobs_option(parser)
