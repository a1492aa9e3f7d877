"""One audit: rows go to workers, their symptoms are grouped into causes, and one row of each cause is shrunk."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

from titofuzz.audit.auditor import OWN_CELLS, Auditor, Brief, auditor_for
from titofuzz.audit.files.rows import Row
from titofuzz.audit.files.source import Source
from titofuzz.audit.symptoms import ROWS, Doubt, Symptom, Tally
from titofuzz.data.audited import Audited, UncheckedRows
from titofuzz.data.finding import Finding
from titofuzz.data.report import FORMAT, ModelRecord, Report, Result
from titofuzz.engine.causes import Cause, Causes
from titofuzz.engine.job import record_of
from titofuzz.engine.pool import Pool, default_jobs
from titofuzz.engine.run import library_versions
from titofuzz.engine.worker import Link
from titofuzz.errors import LimitError, TitofuzzError, UsageError
from titofuzz.reports.audit import concluded, united

_BATCH_ROWS, _BATCH_BYTES = 1_000, 300_000
_BYTES_PER_WORKER = 50_000
_MAX_LOST_ROWS = 20
"""Each costs the whole time limit twice, so a template that hangs on every row would never finish."""

type Explained = Iterable[tuple[Symptom, Cause[Finding] | TitofuzzError]]
type Loaded = tuple[ModelRecord, dict[str, str]]
"""The model's record, and why some properties do not apply to it."""


class Job(Protocol):
    def __call__(self, auditor: Auditor, link: Link, /) -> Any: ...


@dataclass(frozen=True)
class WithAuditor:
    """A task for a worker."""

    brief: Brief
    job: Job

    def __call__(self, link: Link) -> Any:
        return self.job(auditor_for(self.brief, link), link)


def jobs_for(data: Source, wanted: int | None) -> int:
    return min(wanted or default_jobs(), 1 + data.size // _BYTES_PER_WORKER)


def loaded(auditor: Auditor, _: Link | None = None) -> Loaded:
    return record_of(auditor.model), auditor.dataset.inapplicable


def load_everywhere(pool: Pool, brief: Brief, workers: int) -> Loaded:
    """A model that does not load ends the command here, and is not held against the rows."""
    for _, kind, payload in pool.run([WithAuditor(brief, loaded)] * workers, retire=False):
        if kind == "failed":
            raise UsageError(f"{brief.spec.name}: {payload}")
    model: Loaded = payload
    return model


@dataclass(frozen=True)
class _Examine:
    rows: list[tuple[Any, ...]]
    """Plain tuples pickle several times as fast as named ones."""
    one_by_one: bool
    """Send each row's tally as news, which shows the row that a killed worker was on."""

    def __call__(self, auditor: Auditor, link: Link) -> Tally:
        tally = Tally()
        for row in map(Row._make, self.rows):
            auditor.examine(row, tally)
            if self.one_by_one:
                link.send(tally)
                tally = Tally()
        return tally


@dataclass(frozen=True)
class _Explain:
    symptom: Symptom
    row: Row

    def __call__(self, auditor: Auditor, _: Link) -> Cause[Finding]:
        return auditor.explain(self.symptom, self.row)


class Audit:
    """Of files, in worker processes."""

    def __init__(
        self, data: Source, brief: Brief, jobs: int | None = None, shard: tuple[int, int] | None = None
    ) -> None:
        self.data, self.brief, self.shard = data, brief, shard
        self.jobs = jobs_for(data, jobs)
        self.tally = Tally()
        self.partial = False
        self._lost = 0

    def finish(self, on_progress: Callable[[int], None] = lambda _: None, workers: Pool | None = None) -> Report:
        """`on_progress` gets the number of rows done. An interrupt ends the run with what it has found by then.

        `workers` may have the model loaded already.
        """
        grouping = Grouping(self.tally)
        with nullcontext(workers) if workers else Pool(self.jobs) as pool:
            model = load_everywhere(pool, self.brief, self.jobs)
            try:
                self._examine(pool, on_progress)
                grouping.explain(lambda symptoms: self._explain(pool, symptoms))
            except KeyboardInterrupt:
                self.partial = True
        if not (self.data.rows_read or self.partial):
            raise UsageError(f"{self.data.name} has no rows")
        return replace(
            report_of(
                self.brief, model, grouping, self.data.first_rows, self.partial or self.data.cut_short, self.shard
            ),
            data_file=self.data.name,
            plan=self._plan() if self.shard else None,
        )

    def _plan(self) -> str:
        brief = self.brief
        facts = [(it.path.name, it.size) for it in self.data.files], brief.cells(), brief.max_length, brief.spec.mask
        return hashlib.sha256(repr((facts, brief.spec.kwargs, brief.spec.severity)).encode()).hexdigest()[:16]

    def _examine(self, pool: Pool, on_progress: Callable[[int], None]) -> None:
        rows = self.data.rows()
        if shard := self.shard:
            rows = (row for row in rows if (row.number - shard[0]) % shard[1] == 0)
        failed = self._round(pool, batches(rows), False, on_progress)
        while failed and not self.partial:
            failed = self._round(pool, failed, True, on_progress)

    def _round(
        self, pool: Pool, batches: Iterable[list[Row]], one_by_one: bool, on_progress: Callable[[int], None]
    ) -> list[list[Row]]:
        """Gives the rows to try again. One by one, a failure names its row, which alone is given up."""
        running: dict[int, list[Row]] = {}
        failed: list[list[Row]] = []

        def tasks() -> Iterator[WithAuditor]:
            for number, rows in enumerate(batches):
                if (self._lost if one_by_one else len(failed)) >= _MAX_LOST_ROWS:
                    self.partial = True
                    return
                running[number] = rows
                yield WithAuditor(self.brief, _Examine(list(map(tuple, rows)), one_by_one))

        for number, kind, payload in pool.run(tasks(), retire=False):
            if kind != "failed":
                self.tally.merge(payload)
                on_progress(self.tally.size)
            if kind == "news":
                running[number] = running[number][1:]
                continue
            rows = running.pop(number)
            if kind == "failed" and rows and (one_by_one or len(rows) == 1):
                self._give_up(rows.pop(0), payload)
            if kind == "failed" and rows:
                failed.append(rows)
        return failed

    def _give_up(self, row: Row, error: TitofuzzError) -> None:
        self._lost += 1
        self.tally.checked[()] += 1
        self.tally.add_doubt(
            Doubt("over-limit" if isinstance(error, LimitError) else "failed", str(error)), [row.number]
        )

    def _explain(self, pool: Pool, symptoms: Sequence[Symptom]) -> Explained:
        tasks = (WithAuditor(self.brief, _Explain(it, self.tally.examples[it])) for it in symptoms)
        return ((symptoms[number], payload) for number, _, payload in pool.run(tasks, retire=False))


def audit_here(auditor: Auditor, rows: Iterable[Row]) -> Report:
    """In this process, with no limit on time or memory."""
    tally = Tally()
    for row in rows:
        auditor.examine(row, tally)
    if not tally.size:
        raise UsageError("there are no rows to audit")

    def explain(symptoms: Sequence[Symptom]) -> Explained:
        for symptom in symptoms:
            try:
                yield symptom, auditor.explain(symptom, tally.examples[symptom])
            except TitofuzzError as error:
                yield symptom, error

    grouping = Grouping(tally)
    grouping.explain(explain)
    return report_of(auditor.brief, loaded(auditor), grouping)


class Grouping:
    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._causes = Causes[Finding]()
        self._failures: dict[tuple[object, ...], TitofuzzError] = {}

    def explain(self, explain: Callable[[Sequence[Symptom]], Explained]) -> None:
        """Symptoms are taken in a fixed order, so the outcome does not depend on the number of workers."""
        examples = self.tally.examples
        waiting = sorted(examples, key=lambda it: (len(it.traits), examples[it].number, repr(it[:-1])))
        while waiting:
            firsts = set({symptom[:-1]: symptom for symptom in reversed(waiting)}.values())
            admitted = [it for it in waiting if it in firsts and self._causes.admits(it.general)]
            for symptom, outcome in sorted(explain(admitted), key=lambda pair: repr(pair[0][:-1])):
                if isinstance(outcome, Cause):
                    self._causes.add(outcome)
                else:
                    self._failures[symptom[:-1]] = outcome
            waiting = [it for it in waiting if it not in firsts]

    def findings(self) -> dict[str, list[Finding]]:
        """By cell. The rows of a symptom that could not be confirmed become unchecked."""
        found = defaultdict[str, list[Finding]](list)
        for symptom, numbers in self.tally.rows.items():
            cause, failure = self._causes.explaining(symptom.general), self._failures.get(symptom[:-1])
            if cause is None and failure and not isinstance(failure, LimitError):
                self.tally.add_doubt(Doubt("unconfirmed", str(failure)), numbers)
            else:
                finding = cause.example if cause else self.tally.drafts[symptom[:-1]]
                found[symptom.property].append(replace(finding, rows=list(numbers)))
        return {cell: united(findings) for cell, findings in found.items()}


def report_of(
    brief: Brief,
    model: Loaded,
    grouping: Grouping,
    first_rows: dict[str, int] | None = None,
    partial: bool = False,
    shard: tuple[int, int] | None = None,
) -> Report:
    (record, inapplicable), findings, tally = model, grouping.findings(), grouping.tally
    cases = {cell: tally.size if cell == ROWS else tally.cases(cell) for cell in brief.cells()}
    results = [
        Result(brief.spec.name, cell, "holds", count, inapplicable.get(cell), findings.get(cell, []))
        for cell, count in cases.items()
    ]
    unchecked = [
        UncheckedRows(kind, tally.reasons[kind][1], sorted(set(rows))) for kind, rows in tally.unchecked.items()
    ]
    definitions = OWN_CELLS | {it.name: it.definition for it in brief.chosen()}
    report = Report(
        FORMAT,
        0,
        library_versions(),
        results,
        [replace(record, spec=brief.spec, coverage=None)],
        list(brief.uses),
        shard=shard,
        rows=tally.size,
        partial=partial,
        definitions={cell: definitions[cell] for cell in cases},
        audit=Audited(unchecked, dict(first_rows or {}), dict(tally.counts), list(brief.properties)),
    )
    return concluded(report)


def batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch: list[Row] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row.source)
        if len(batch) >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
