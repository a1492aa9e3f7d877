"""How much of an earlier release's baseline stays known, with its reason, on the unchanged models."""

import argparse
import random
from collections import Counter
from pathlib import Path

from common import write_figures

from titofuzz.data.spec import Settings
from titofuzz.engine.run import Run
from titofuzz.reports.baseline import read_baseline
from titofuzz.reports.json_report import read_report
from titofuzz.reports.matrix import rows_of


def fate(entry, changes, found):
    change = changes.get(entry.id)
    if change and change.topic == "lapsed":
        return "no longer reported"
    if change and change.kind != "changed":
        return f"wrongly {change.kind}"
    if not any(entry.reason in (it.known_reason or "").split("; ") for it in found):
        is_new = change or any(it.kind == entry.kind and not it.known for it in found)
        return "not known" if is_new else "still there, but not listed beside a finding with the same cause"
    return "known, renamed" if change and change.topic else "known, regraded" if change else "known"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path, help="of the earlier release; it says where the models are")
    parser.add_argument("baseline", type=Path, help="made from it by that release, with a distinct reason per entry")
    parser.add_argument("--models", type=int, help="how many to draw (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    specs = [it.spec for it in read_report(arguments.report).models if not it.error]
    drawn = random.Random(arguments.seed).sample(specs, arguments.models or len(specs))
    report = Run(drawn, Settings(jobs=1), baseline=arguments.baseline).finish()
    known, rows = read_baseline(arguments.baseline).models, rows_of(report)
    fates, new, others = {"error": Counter(), "warning": Counter(), "note": Counter()}, Counter(), []
    for spec in drawn:
        changes = {it.finding_id: it for it in report.baseline_changes if it.model == spec.name}
        found = [finding for result in rows[spec.name].values() for finding in result.findings]
        new.update(it.severity for it in found if not it.known)
        for entry in known[spec.name].findings:
            fates[entry.severity][outcome := fate(entry, changes, found)] += 1
            if outcome not in ("known", "known, regraded"):
                remark = changes[entry.id].description if entry.id in changes else ""
                others.append(f"{outcome}: {spec.name}, {entry.severity} {entry.id}: {remark}")
    regressed = [
        f"{it.model}, {it.property}: {it.description}" for it in report.baseline_changes if it.kind == "regressed"
    ]
    figures = {"models": f"{len(drawn)} of {len(specs)}", "entries": fates, "new findings": new}
    write_figures("upgrade", figures | {"regressed": regressed, "other fates": sorted(others)})


if __name__ == "__main__":
    main()
