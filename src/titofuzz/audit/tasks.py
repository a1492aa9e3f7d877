"""The tasks that an audit hands to workers."""

from dataclasses import dataclass

from titofuzz.audit.auditor import Brief, auditor_for
from titofuzz.audit.files.rows import Row
from titofuzz.audit.symptoms import Cause, Symptom, Tally
from titofuzz.data.report import ModelRecord
from titofuzz.engine.job import record_of
from titofuzz.engine.pool import Pool
from titofuzz.engine.worker import Link
from titofuzz.errors import UsageError


@dataclass(frozen=True)
class _Load:
    brief: Brief

    def __call__(self, link: Link) -> tuple[ModelRecord, dict[str, str]]:
        """The model's record, and why some properties do not apply to it."""
        auditor = auditor_for(self.brief, link)
        return record_of(auditor.model), auditor.dataset.inapplicable


def load_everywhere(pool: Pool, brief: Brief, workers: int) -> tuple[ModelRecord, dict[str, str]]:
    """A model that does not load ends the command here, and is not held against the rows."""
    for _, kind, payload in pool.run([_Load(brief)] * workers, retire=False):
        if kind == "failed":
            raise UsageError(f"{brief.spec.name}: {payload}")
    loaded: tuple[ModelRecord, dict[str, str]] = payload
    return loaded


@dataclass(frozen=True)
class Examine:
    brief: Brief
    rows: list[Row]
    one_by_one: bool = False
    """Send each row's tally as news, which shows the row that a killed worker was on."""

    def __call__(self, link: Link) -> Tally:
        auditor, tally = auditor_for(self.brief, link), Tally()
        for row in self.rows:
            auditor.examine(row, tally)
            if self.one_by_one:
                link.send(tally)
                tally = Tally()
        return tally


@dataclass(frozen=True)
class Explain:
    brief: Brief
    symptom: Symptom
    row: Row

    def __call__(self, link: Link) -> Cause:
        return auditor_for(self.brief, link).explain(self.symptom, self.row)
