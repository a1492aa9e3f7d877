"""baseline and merge."""

from titofuzz.cli.options.common import AddCommand, file_path, output_options, verdict_options


def add_commands(command: AddCommand) -> None:
    baseline = command("baseline", "accept a report's findings as known")
    baseline.add_argument(
        "report", nargs="?", type=file_path, help="a JSON report (default: the last run in this folder)"
    )
    baseline.add_argument(
        "--baseline",
        type=file_path,
        metavar="FILE",
        help="the file to update (default: the one that the run used, or else titofuzz-baseline.json)",
    )
    baseline.add_argument("--prune", action="store_true", help="also drop what is fixed or has left the zoo")
    baseline.add_argument("--reason", metavar="TEXT", help="why the new findings are accepted")

    merge = command("merge", "join the reports of a run's shards")
    merge.add_argument("reports", nargs="+", type=file_path, metavar="REPORT", help="one JSON report for each shard")
    verdict_options(merge)
    output_options(merge)
