"""Splits a zoo into shards, and joins their reports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import PurePath

from titofuzz.data.answer import answered
from titofuzz.data.report import Report
from titofuzz.errors import UsageError
from titofuzz.reports.audit import joined_audits
from titofuzz.reports.baseline_comparison import LEFT_THE_ZOO


def shard_of[T](items: Sequence[T], shard: tuple[int, int] | None) -> Sequence[T]:
    """Dealt like cards, so that neighbours, which tend to cost the same, are spread out."""
    return items[shard[0] - 1 :: shard[1]] if shard else items


def merge(reports: Sequence[tuple[str, Report]]) -> Report:
    """Takes each report with its file's name. All the shards of a run give the report of the undivided run."""
    _check_agreement(reports)
    parts = sorted((report for _, report in reports), key=lambda report: report.shard or (0, 0))
    if parts[0].shard:
        _check_complete([part.shard[0] for part in parts if part.shard], parts[0].shard[1])
    if parts[0].rows is not None:
        return joined_audits(parts)
    if parts[0].shard:
        models = [it for round in zip_longest(*(part.models for part in parts)) for it in round if it]
    else:
        models = [it for part in parts for it in part.models]
    for name, count in Counter(record.spec.name for record in models).items():
        if count > 1:
            raise UsageError(f"{name} is in {count} of the reports; `titofuzz diff` compares two runs")
    whole = joined([replace(parts[0], models=models), *(replace(part, models=[]) for part in parts[1:])])
    # A run on one folder misses the baseline's other models, which another of these reports may have.
    checked = {record.spec.name for record in models if not record.error}
    changes = [it for it in whole.baseline_changes if not (it.description == LEFT_THE_ZOO and it.model in checked)]
    return replace(whole, baseline_changes=changes)


def joined(parts: Sequence[Report]) -> Report:
    """Reports on different cells of one run, as one."""
    records = {record.spec.name: record for part in parts for record in part.models}
    place = {name: number for number, name in enumerate(records)}
    changes = dict.fromkeys(change for part in parts for change in part.baseline_changes)
    whole = replace(
        parts[0],
        results=sorted((it for part in parts for it in part.results), key=lambda it: place.get(it.model, -1)),
        models=list(records.values()),
        plugins=sorted({it for part in parts for it in part.plugins}),
        import_paths=sorted({it for part in parts for it in part.import_paths}),
        baseline_changes=sorted(changes, key=lambda it: place.get(it.model, -1)),
        shard=None,
        plan=None,
        partial=any(part.partial for part in parts),
        examples=min((part.examples for part in parts), key=lambda it: it or 0),
        time=min((part.time for part in parts), key=lambda it: it or 0),
    )
    return answered(whole)


def _check_agreement(reports: Sequence[tuple[str, Report]]) -> None:
    def facts(report: Report) -> dict[str, object]:
        return {
            "command": "check" if report.rows is None else "audit",
            "number of shards": report.shard[1] if report.shard else "none",
            "seed": report.seed,
            "uses": ",".join(report.uses),
            # Two runners of one CI matrix can differ in Python's patch release.
            **{f"version of {name}": it for name, it in report.versions.items() if name != "python"},
            "zoo, options or baseline" if report.rows is None else "data or options": report.plan,
            "baseline": report.baseline and PurePath(report.baseline).name,
        }

    first, expected = reports[0][0], facts(reports[0][1])
    for name, report in reports:
        if absent := {it.spec.name for it in report.models} - {it.model for it in report.results}:
            raise UsageError(f"{name} has no results for {min(absent)}, which would pass unchecked")
        found = facts(report)
        for fact in expected | found:
            if (value := found.get(fact)) != (other := expected.get(fact)):
                raise UsageError(f"{first} and {name} are of different runs: their {fact} is {other} and {value}")


def _check_complete(numbers: list[int], total: int) -> None:
    counts = Counter(numbers)
    if missing := [str(it) for it in range(1, min(total, len(numbers) + 10) + 1) if it not in counts]:
        raise UsageError(f"shard {', '.join(missing)} of {total} is missing, so its models would pass unchecked")
    if repeated := [it for it, count in counts.items() if count > 1]:
        raise UsageError(f"shard {repeated[0]} of {total} is given more than once")
