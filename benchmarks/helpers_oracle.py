"""Judges the helpers with the tests' oracle, on the zoo and on real templates, under each thinking switch."""

import sys
from collections import Counter
from pathlib import Path
from random import Random

from common import parser_for, write_figures

import titofuzz

sys.path.append(str(Path(__file__).parents[1]))
from tests.runtime.trials import judge


def shares(counts):
    helpers = sorted({helper for helper, _ in counts})
    return {
        helper: {outcome: counts[helper, outcome] for outcome in ("right", "refused", "wrong")} for helper in helpers
    }


def main():
    parser = parser_for(__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="models or templates; by default the zoo and a sample")
    parser.add_argument("--templates", type=int, default=200, help="the size of that sample")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--refusals", action="store_true", help="print each refusal too")
    options = parser.parse_args()
    templates = Random(options.seed).sample(sorted(options.data.glob("templates/*/*.jinja")), options.templates)
    totals = {"models": Counter(), "templates": Counter()}
    for source in options.sources or [*sorted((options.data / "zoo").iterdir()), *templates]:
        counts, wrong, refused = judge(titofuzz.load_model(source), options.seed)
        totals["models" if source.is_dir() else "templates"] += counts
        for verdict, lines in (("wrong", wrong), ("refused", refused * options.refusals)):
            for line in lines:
                print(verdict, source.name, *line, flush=True)
    write_figures("helpers_oracle", {name: shares(counts) for name, counts in totals.items()})


if __name__ == "__main__":
    main()
