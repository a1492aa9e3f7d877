"""diff."""

from titofuzz.cli.options.common import MODEL, AddCommand, output_options, positive
from titofuzz.data.finding import SEVERITIES
from titofuzz.data.spec import Settings

ASPECTS = ("ids", "masks", "refusals")


def add_commands(command: AddCommand) -> None:
    parser = command("diff", "find where two models or templates differ, or what changed between two reports")
    parser.epilog = "exit status: 0 the same, 1 different, 2 bad usage or input, 3 the comparison is incomplete"
    parser.add_argument("old", metavar="OLD", help=f"{MODEL}; or a JSON report")
    parser.add_argument("new", metavar="NEW", help="the same kind of thing")
    output_options(parser)
    models = parser.add_argument_group("for two models")
    models.add_argument(
        "--only", nargs="+", type=str.lower, choices=ASPECTS, metavar="ASPECT", help=f"of {', '.join(ASPECTS)}"
    )
    models.add_argument("--tokenizer", metavar="MODEL", help="give bare templates this model's tokenizer")
    effort = models.add_mutually_exclusive_group()
    effort.add_argument(
        "--examples",
        type=positive(int),
        default=Settings.examples,
        metavar="N",
        help="least cases from each side (default: %(default)s)",
    )
    effort.add_argument("--time", type=positive(float), metavar="SECONDS", help="search for this long")
    models.add_argument("--seed", type=int, default=Settings.seed, metavar="N", help="default: %(default)s")
    parser.add_argument_group("for two reports").add_argument(
        "--show",
        type=str.lower,
        choices=SEVERITIES[::-1],
        default="warning",
        metavar="LEVEL",
        help="list and count findings from this level up (default: warning)",
    )
