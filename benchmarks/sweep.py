"""Checks every real template at default settings, and draws findings at random for a person or a model to judge."""

import random
import statistics
import time
from collections import Counter

from common import RESULTS, checks_in, parser_for, write_figures

import titofuzz
from titofuzz.reports.diagnostic import diagnostic
from titofuzz.reports.json_report import write_report


def reproduces(script):
    """From the top, the loading of the tokenizer included."""
    try:
        exec(script, {})
    except AssertionError:
        return True
    except Exception:
        return False
    return False


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the search and of the draw of errors")
    parser.add_argument("--sample", type=int, help="check only this many of each folder, drawn at random")
    arguments = parser.parse_args()
    figures, findings, chance = {}, [], random.Random(arguments.seed)
    for folder in sorted(path for path in (arguments.data / "templates").iterdir() if path.is_dir()):
        started = time.perf_counter()
        paths = sorted(folder.glob("*.jinja"))
        report = titofuzz.check(
            *chance.sample(paths, min(len(paths), arguments.sample or len(paths))), seed=arguments.seed
        )
        seconds = time.perf_counter() - started
        write_report(report, RESULTS / f"sweep-{folder.name}.json")
        findings += (it for it in report.findings("warning") if not it[1].same_as and not it[1].usual)
        per_model = Counter(result.model for result, _ in report.findings("error"))
        reasons = [result.reason or "" for result in report.results]
        figures[folder.name] = {
            "templates": len(report.models),
            "seconds": round(seconds),
            "checks": checks_in(report.results),
            "checks per second": round(checks_in(report.results) / seconds),
            "templates with an unchecked cell": sorted({result.model for result in report.unchecked()}),
            "crashes of titofuzz": sum(it.startswith(("unexpected", "the property raised")) for it in reasons),
            "violations that did not reproduce": sum("did not reproduce" in it for it in reasons),
            "findings": Counter(finding.severity for _, finding in report.findings()),
            "scripts that do not reproduce": sum(not reproduces(finding.script) for _, finding in report.findings()),
            "median errors": statistics.median(per_model[record.spec.name] for record in report.models),
            "templates with an error": len(per_model),
            "median branch coverage": statistics.median(it.coverage.share for it in report.models if it.coverage),
        }
    for severity, count in (("error", 60), ("warning", 30)):
        alike = [it for it in findings if it[1].severity == severity]
        drawn = chance.sample(alike, min(count, len(alike)))
        text = "\n\n".join(diagnostic(result.model, finding, width=160).plain for result, finding in drawn)
        (RESULTS / f"sweep-{severity}s.txt").write_text(text, encoding="utf-8")
    write_figures("sweep", figures)


if __name__ == "__main__":
    main()
