"""What the benchmarks share."""

import argparse
import json
import os
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    default = os.environ.get("TITOFUZZ_TEST_DATA")
    parser.add_argument(
        "--data", type=Path, default=default, required=not default, help="a folder with zoo/ and templates/"
    )
    return parser


def write_figures(name, figures):
    """Prints the figures, and keeps them in benchmarks/results/."""
    text = json.dumps(figures, indent=2, ensure_ascii=False)
    RESULTS.mkdir(exist_ok=True)
    (RESULTS / f"{name}.json").write_text(text + "\n", encoding="utf-8")
    print(text)


def checks_in(results):
    """A check is one property really asserted on one distinct case."""
    return sum(result.cases for result in results)
