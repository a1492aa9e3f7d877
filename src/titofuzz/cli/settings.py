"""From the options of `check`, which pytest shares, to what the engine takes."""

from argparse import Namespace
from pathlib import Path

from titofuzz.data.spec import Settings
from titofuzz.models.zoo import Zoo
from titofuzz.reports.baseline import existing_baseline
from titofuzz.reports.files import STATE_FOLDER, check_writable


def settings_of(arguments: Namespace) -> Settings:
    check_writable([arguments.corpus and Path(arguments.corpus, "corpus.json")])
    folder = arguments.corpus or (STATE_FOLDER / "corpus" if arguments.time else None)
    corpus = str(folder) if folder else None
    return Settings(
        arguments.property, arguments.uses, arguments.examples, arguments.time, arguments.seed, arguments.jobs, corpus
    )


def baseline_of(arguments: Namespace, zoo: Zoo | None) -> Path | None:
    if arguments.baseline:
        return existing_baseline(arguments.baseline)
    return zoo.baseline if zoo and not arguments.no_baseline else None
