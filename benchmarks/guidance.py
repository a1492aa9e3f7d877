"""Our guided search against Hypothesis's coverage-guided backend, with the same properties and the same seconds."""

import random
import time
from collections import Counter
from contextlib import suppress

from common import checks_in, parser_for, write_figures
from hypothesis import Phase, given, settings
from hypothesis.database import InMemoryExampleDatabase
from plain_suite import SETTINGS

import titofuzz
from titofuzz.data.spec import Settings
from titofuzz.engine.draws import draw_sketches
from titofuzz.engine.search import Search
from titofuzz.models import template
from titofuzz.properties import select_properties
from titofuzz.strategies import cases


class TimeIsUp(BaseException):
    pass


def ours(search, _):
    search.run(draw_sketches(0, Settings.examples))


def hypofuzz(search, deadline):
    @settings(
        SETTINGS, backend="hypofuzz", database=InMemoryExampleDatabase(), max_examples=10**6, phases=[Phase.generate]
    )
    @given(cases(search.model, "hostile"))
    def test(case):
        if time.process_time() > deadline:
            raise TimeIsUp
        search.check(case)

    with suppress(TimeIsUp):
        test()


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--templates", type=int, default=12, help="drawn at random from templates/trl")
    arguments = parser.parse_args()
    # The backend measures no coverage in code whose file name is in angle brackets.
    template._FILENAME = "chat_template.jinja"
    totals = {"titofuzz": Counter(), "hypofuzz": Counter()}
    for path in random.Random(0).sample(
        sorted((arguments.data / "templates/trl").glob("*.jinja")), arguments.templates
    ):
        seconds = 0
        for name, fuzz in (("titofuzz", ours), ("hypofuzz", hypofuzz)):
            search, started = Search(titofuzz.load_model(path), select_properties(), Settings()), time.process_time()
            fuzz(search, started + seconds)
            seconds, results = time.process_time() - started, search.results()
            found = Counter(f"{it.severity}s" for result in results for it in result.findings if it.severity != "note")
            totals[name].update(
                found, seconds=seconds, checks=checks_in(results), branches=search.model.coverage().reached
            )
    write_figures("guidance", {name: {key: round(it) for key, it in total.items()} for name, total in totals.items()})


if __name__ == "__main__":
    main()
