"""One audit of one file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from titofuzz.audit.auditor import CONVERSATIONS, EPISODES, TEXT_LOGS, Brief
from titofuzz.audit.dataset.checks import row_checks
from titofuzz.audit.files.reading import DataFile
from titofuzz.audit.files.rows import Row
from titofuzz.audit.grouping import Grouping
from titofuzz.audit.logs.examiner import DRIFTED, REPLIES
from titofuzz.audit.problems import UNCHECKED
from titofuzz.audit.symptoms import ROWS, Cause, Symptom, Tally
from titofuzz.audit.tasks import Examine, Explain, load_everywhere
from titofuzz.data.finding import at_least
from titofuzz.data.report import FORMAT, Report, Result, Status
from titofuzz.engine.pool import Pool, default_jobs
from titofuzz.engine.run import library_versions
from titofuzz.errors import TitofuzzError, UsageError

DRIFT = "sample-roundtrip"
NO_IDS = "the rows hold no token ids, so they cannot show drift between sampled and re-encoded ids"
_BATCH_ROWS, _BATCH_BYTES = 500, 200_000
_MAX_LOST_ROWS = 20
"""Each costs the whole time limit twice, so a template that hangs on every row would never finish."""


class Audit:
    def __init__(self, data: DataFile, brief: Brief, jobs: int | None = None) -> None:
        self.data, self.brief = data, brief
        self.checks = row_checks(brief.properties, brief.max_length)
        self.jobs = min(jobs or default_jobs(), 1 + data.size // (_BATCH_BYTES // 4))
        self.tally = Tally()
        self.partial = False
        self._lost = 0

    def finish(self, on_progress: Callable[[int], None] = lambda _: None) -> Report:
        """`on_progress` gets the number of rows done."""
        with Pool(self.jobs) as pool:
            record, inapplicable = load_everywhere(pool, self.brief, self.jobs)
            self._examine(pool, on_progress)
            if not self.tally.checked[ROWS]:
                raise UsageError(f"{self.data.path} has no rows")
            grouping = Grouping(self.tally, lambda symptoms: self._explain(pool, symptoms))
        return Report(
            FORMAT,
            0,
            library_versions(),
            [self._result(name, grouping, inapplicable) for name in self._cells()],
            [replace(record, spec=self.brief.spec, coverage=None)],
            list(self.brief.uses),
            rows=self.tally.checked[ROWS],
            partial=self.partial or self.data.cut_short,
        )

    def _examine(self, pool: Pool, on_progress: Callable[[int], None]) -> None:
        failed = self._round(pool, _batches(self.data.rows()), False, on_progress)
        while failed and not self.partial:
            failed = self._round(pool, failed, True, on_progress)

    def _round(
        self, pool: Pool, batches: Iterable[list[Row]], one_by_one: bool, on_progress: Callable[[int], None]
    ) -> list[list[Row]]:
        """Gives the rows to try again. One by one, a failure names its row, which alone is given up."""
        running: dict[int, list[Row]] = {}
        failed: list[list[Row]] = []

        def tasks() -> Iterator[Examine]:
            for number, rows in enumerate(batches):
                if (self._lost if one_by_one else len(failed)) >= _MAX_LOST_ROWS:
                    self.partial = True
                    return
                running[number] = rows
                yield Examine(self.brief, rows, one_by_one)

        for number, kind, payload in pool.run(tasks(), retire=False):
            if kind != "failed":
                self.tally.merge(payload)
                on_progress(self.tally.checked[ROWS])
            if kind == "news":
                running[number] = running[number][1:]
                continue
            rows = running.pop(number)
            if kind == "failed" and rows and (one_by_one or len(rows) == 1):
                self._give_up(rows.pop(0), str(payload))
            if kind == "failed" and rows:
                failed.append(rows)
        return failed

    def _give_up(self, row: Row, reason: str) -> None:
        self._lost += 1
        self.tally.checked[ROWS] += 1
        self.tally.add(Symptom(ROWS, UNCHECKED), Row(row.number, b"", reason))

    def _explain(self, pool: Pool, symptoms: Sequence[Symptom]) -> Iterator[tuple[Symptom, Cause | TitofuzzError]]:
        tasks = (Explain(self.brief, symptom, self.tally.examples[symptom]) for symptom in symptoms)
        return ((symptoms[number], payload) for number, _, payload in pool.run(tasks, retire=False))

    def _cells(self) -> list[str]:
        counts = self.tally.counts
        names = [check.name for check in self.checks] if counts[CONVERSATIONS] else []
        if counts[EPISODES]:
            names += self.brief.log_properties()
        elif counts[CONVERSATIONS] or counts[TEXT_LOGS]:
            names.append(DRIFT)
        return [ROWS, *dict.fromkeys(names)]

    def _result(self, name: str, grouping: Grouping, inapplicable: dict[str, str]) -> Result:
        counts, cases, findings = self.tally.counts, self.tally.checked[name], grouping.findings(name)
        reason = grouping.doubts.get(name)
        status: Status = "holds"
        if reason:
            status = "unchecked"
        elif any(at_least(finding.severity, "warning") for finding in findings):
            status = "broken"
        elif name == DRIFT and not counts[EPISODES]:
            status, reason = "unchecked" if counts[TEXT_LOGS] else "not-applicable", NO_IDS
        elif name == DRIFT and counts[REPLIES]:
            share = counts[DRIFTED] / counts[REPLIES]
            reason = f"re-encoding would change {counts[DRIFTED]:,} of {counts[REPLIES]:,} replies ({share:.1%})"
        elif not cases:
            status, reason = "not-applicable", inapplicable.get(name, "it applies to none of the rows")
        return Result(self.brief.spec.name, name, status, cases, reason, findings)


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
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
