"""Takes this machine's paths out of a report that is about to be written."""

import os
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from titofuzz.data.answer import answered
from titofuzz.data.paths import portable_path
from titofuzz.data.report import ModelRecord, Report
from titofuzz.data.spec import ModelSpec
from titofuzz.reports.own_code import subjects_of

_PATH_KEYS = ("source", "template", "parser")


def portable(report: Report) -> Report:
    """Conversations and template lines are left alone: a path in one of those is data."""
    named = {path for record in report.models for path in _paths_in(record.spec).values()}
    named.update(it for it in (report.baseline, *report.import_paths) if it and os.path.isabs(it))
    here = {os.getcwd(), os.path.expanduser("~")}
    folders = {it for it in (*named, *map(os.path.dirname, named), *here) if len(Path(it).parts) > 1}
    choices = "|".join(map(re.escape, sorted(folders, key=len, reverse=True))) or "(?!)"
    pattern = cache(lambda: re.compile(rf"(?<![\w./~-])(?:{choices})(?![\w-])"))

    def cleaned[Text: (str, str | None)](text: Text) -> Text:
        """A library's message may quote any of them."""
        return pattern().sub(lambda it: portable_path(it[0]), text) if text and os.sep in text else text

    def record_of(record: ModelRecord) -> ModelRecord:
        paths = {key: portable_path(path) for key, path in _paths_in(record.spec).items()}
        spec = replace(record.spec, **paths | subjects_of(record.spec), problem=cleaned(record.spec.problem))  # type: ignore[arg-type]
        return replace(record, spec=spec, error=cleaned(record.error))

    whole = replace(
        report,
        models=[record_of(record) for record in report.models],
        results=[replace(it, reason=cleaned(it.reason)) if it.reason else it for it in report.results],
        import_paths=sorted({cleaned(folder) for folder in report.import_paths}),
        baseline=cleaned(report.baseline),
        baseline_changes=[replace(it, description=cleaned(it.description)) for it in report.baseline_changes],
    )
    # A verdict quotes the reason why a cell is unchecked.
    is_reworded = any(old.reason != new.reason for old, new in zip(report.results, whole.results, strict=True))
    return answered(whole) if is_reworded and any(it.verdicts for it in report.models) else whole


def _paths_in(spec: ModelSpec) -> dict[str, str]:
    return {key: it for key in _PATH_KEYS if isinstance(it := getattr(spec, key, None), str) and os.path.isabs(it)}
