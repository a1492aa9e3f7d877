"""diff."""

from titofuzz.cli.options.common import MODEL, AddCommand, named, output_options, search_options
from titofuzz.data.changes import ASPECTS
from titofuzz.data.finding import SEVERITIES


def add_commands(command: AddCommand) -> None:
    parser = command("diff", "find where two models or templates differ, or what changed between two reports")
    parser.epilog = "exit status: 0 the same, 1 different, 2 bad usage or input, 3 the comparison is incomplete"
    parser.add_argument("old", type=named, metavar="OLD", help=f"{MODEL}; a name in ./zoo.toml; or a JSON report")
    parser.add_argument("new", type=named, metavar="NEW", help="a second model, or a second report")
    output_options(parser)
    models = parser.add_argument_group("for two models")
    models.add_argument(
        "--only",
        nargs="+",
        type=str.lower,
        choices=ASPECTS,
        metavar="ASPECT",
        help=f"compare only these, of {', '.join(ASPECTS)}",
    )
    models.add_argument("--tokenizer", metavar="MODEL", help="give bare templates this model's tokenizer")
    search_options(models, "from each side")
    parser.add_argument_group("for two reports").add_argument(
        "--show",
        type=str.lower,
        choices=SEVERITIES[::-1],
        default="warning",
        metavar="LEVEL",
        help="list and count findings from this level up (default: warning)",
    )
