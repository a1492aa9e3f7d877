"""Writes the baseline of zoo.toml afresh. `make baseline` runs it.

With TITOFUZZ_TEST_DATA set, a model that the hub does not hand over is taken from the copy in its zoo/ folder.
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

from titofuzz.data.baseline import FORMAT, Baseline, Pin
from titofuzz.data.spec import Settings
from titofuzz.engine.run import Run
from titofuzz.models.sources import BUILTIN
from titofuzz.models.zoo import read_zoo
from titofuzz.reports.baseline import accept, write_baseline
from titofuzz.reports.merging import joined


def main() -> None:
    zoo = read_zoo(Path(__file__).parent.parent / "zoo.toml")
    assert zoo.baseline is not None
    report = Run(zoo.models, Settings()).finish()
    if data := os.environ.get("TITOFUZZ_TEST_DATA"):
        missed = [record.spec for record in report.models if record.skipped]
        copies = Run([replace(it, source=str(Path(data, "zoo", it.name))) for it in missed], Settings()).finish()
        # A copy has the hub's template, but its other files need not be the same byte for byte.
        records = [replace(record, tokenizer_hash=None) for record in copies.models]
        report = joined([report, replace(copies, models=records)])
    baseline = Baseline(FORMAT, {}, {})
    for record in report.models:
        if record.error:
            sys.exit(f"{record.spec.name}: {record.error}")
        is_ours = record.spec.source.startswith(BUILTIN)
        reason = "kept as a demonstration" if is_ours else "in the published model"
        baseline = accept(baseline, replace(report, models=[record]), reason)
        # Checksums vary with the user's libraries, and others' templates do not belong in this repository.
        known = baseline.models[record.spec.name]
        pin = replace(known.pin, fingerprints={}) if known.pin and is_ours else Pin()
        baseline.models[record.spec.name] = replace(known, pin=pin, stop_tokens=known.stop_tokens if is_ours else None)
    # Users install other library versions than these, and that is no news to them.
    write_baseline(replace(baseline, versions={}), zoo.baseline)


if __name__ == "__main__":
    main()
