"""Writes a dataset again, in the form that the model's template reads whole. No text is changed or dropped."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from pathlib import Path
from typing import Any

from titofuzz.audit.auditor import Auditor, Brief
from titofuzz.audit.dataset.conversions import ADAPTATIONS, IN_CALL_ORDER, Context, Conversion, convert
from titofuzz.audit.dataset.examiner import Standard, standardized
from titofuzz.audit.dataset.images import with_placeholders
from titofuzz.audit.dataset.shapes import KWARGS, PAIR, Chat, Layout, Text, layout_of
from titofuzz.audit.dataset.texts import encoded
from titofuzz.audit.files.json_files import as_json
from titofuzz.audit.files.rows import MAX_ROW_BYTES, Row
from titofuzz.audit.files.source import Source, write_rows
from titofuzz.audit.logs.formats import episodes_in, is_log_without_ids
from titofuzz.audit.run import WithAuditor, batches, load_everywhere
from titofuzz.audit.symptoms import Examination
from titofuzz.data.case import Case
from titofuzz.data.sequences import starts_with
from titofuzz.engine.pool import Pool
from titofuzz.engine.worker import Link
from titofuzz.errors import UsageError

_JSON_COLUMNS = ("messages", "prompt", "completion", *PAIR, "tools", KWARGS, "documents")
_BATCHES_AT_ONCE = 64

type Repaired = tuple[Row, list[str]]
"""With what was done to it."""


def repair(data: Source, target: Path, brief: Brief, pool: Pool, jobs: int) -> dict[str, list[int]]:
    """Gives each change with its rows. A row that needs none, or cannot be read, is copied as it is."""
    changes = defaultdict[str, list[int]](list)
    format, brief = data.format_for(target), replace(brief, properties=(), max_length=None)

    def rows() -> Iterator[Row]:
        for row, done in _in_order(pool, brief, batches(data.whole_rows())):
            for change in done:
                changes[change].append(row.number)
            yield row
        if data.cut_short or not data.rows_read:
            reason = "is broken before its end, which an audit shows" if data.cut_short else "has no rows"
            raise UsageError(f"{data.name} {reason}, so {target} was not written")

    load_everywhere(pool, brief, jobs)
    write_rows(target, format, rows(), _JSON_COLUMNS)
    return dict(changes)


def _in_order(pool: Pool, brief: Brief, waiting: Iterable[list[Row]]) -> Iterator[Repaired]:
    """A few batches at a time, so that a slow one does not make the others pile up."""
    for group in batched(waiting, _BATCHES_AT_ONCE):
        tasks = [WithAuditor(brief, _Repair(rows)) for rows in group]
        events = sorted(pool.run(tasks, retire=False), key=lambda event: event.task)
        for rows, (_, kind, payload) in zip(group, events, strict=True):
            if kind == "done":
                yield from (payload.get(row.number, (row, [])) for row in rows)
            elif len(rows) > 1:
                yield from _in_order(pool, brief, ([row] for row in rows))
            else:  # The audit of the new file names the row that the template hangs on.
                yield rows[0], []


@dataclass(frozen=True)
class _Repair:
    rows: list[Row]

    def __call__(self, auditor: Auditor, link: Link) -> dict[int, Repaired]:
        repaired = {}
        for row in self.rows:
            link.pulse()
            with suppress(Exception):  # The audit of the new file says what is wrong with it.
                if (outcome := repair_row(auditor, row))[1]:
                    repaired[row.number] = outcome
        return repaired


def repair_row(auditor: Auditor, row: Row) -> Repaired:
    value = row.value() if len(row.source) <= MAX_ROW_BYTES else None
    if value is None or episodes_in(value) is not None or is_log_without_ids(value):
        return row, []
    layout = layout_of(value, auditor.dataset.switches)
    if isinstance(layout.examples[0], Text):
        columns, done = _with_space_moved(auditor, layout)
    else:
        columns, done = _as_messages(auditor, layout, Context(auditor.model.dialect, row.structs or ()))
    if not done:
        return row, []
    rest = {key: it for key, it in value.items() if key not in layout.columns} if isinstance(value, dict) else {}
    repaired = columns | {key: it for key, it in rest.items() if key not in columns}
    return Row(row.number, as_json(repaired)) if row.structs is None else Row.of(repaired, row.number), done


def _with_space_moved(auditor: Auditor, layout: Layout) -> tuple[dict[str, Any], list[str]]:
    def merges(example: Text) -> bool:
        prompt, ids, _ = encoded(auditor.model, example)
        return example.is_split and example.completion is not None and not starts_with(ids, prompt)

    prompt = layout.examples[0].prompt.rstrip()
    moved = [Text(prompt, it.prompt[len(prompt) :] + (it.completion or "")) for it in layout.examples]
    if not any(map(merges, layout.examples)) or any(map(merges, moved)):
        return {}, []
    names = PAIR if layout.is_pair else ("completion",)
    columns = {"prompt": prompt} | {name: it.completion for name, it in zip(names, moved, strict=True)}
    return columns, ["moved the space at the end of the prompt to the completion"]


def _as_messages(auditor: Auditor, layout: Layout, context: Context) -> tuple[dict[str, Any], list[str]]:
    sides = [standardized(chat, context) for chat in layout.examples]
    done = [f"made messages of {layout.mapping}"] * bool(layout.mapping)
    done += [conversion.done for side in sides for conversion in side.applied]
    placed = [side._replace(case=with_placeholders(auditor.model, side.case, len(layout.images))) for side in sides]
    done += ["gave each image a placeholder"] * (placed != sides)
    converted = [convert(side.case, context, [IN_CALL_ORDER, *_needed(auditor, placed, context)]) for side in placed]
    done += [conversion.done for _, applied in converted for conversion in applied]
    cases, length = [case for case, _ in converted], sides[0].prompt_length
    columns: dict[str, Any] = {"messages": cases[0].messages}
    if length is not None:
        names = PAIR if layout.is_pair else ("completion",)
        columns = {"prompt": cases[0].messages[:length]}
        columns |= {name: case.messages[length:] for name, case in zip(names, cases, strict=True)}
    if is_for_trl := bool(layout.variables) and auditor.model.spec.mask == "trl":
        done.append(f"copied template variables to {KWARGS}")
    columns |= {"tools": cases[0].tools}
    if is_for_trl or cases[0].kwargs != layout.examples[0].case.kwargs:
        columns |= {KWARGS: cases[0].kwargs}
    return {name: it for name, it in columns.items() if it or name == KWARGS}, list(dict.fromkeys(done))


def _needed(auditor: Auditor, sides: Sequence[Standard], context: Context) -> list[Conversion]:
    """The fewest adaptations that leave the row with as few faults as all of them do."""

    def harm(adaptations: Sequence[Conversion]) -> tuple[int, ...]:
        found = Examination()
        cases: list[Case] = [convert(side.case, context, adaptations)[0] for side in sides]
        auditor.dataset.examine(Layout([Chat(case) for case in cases]), (), found)
        faults = [(it.property, auditor.draft(it, fault).severity) for it, fault in auditor.faults_of(found).items()]
        severities = [severity for _, severity in faults]
        return faults.count(("renders", "error")), severities.count("error"), severities.count("warning")

    chosen = [it for it in ADAPTATIONS if any(it.apply(side.case, context) != side.case for side in sides)]
    if not chosen or not any(harm([])):
        return []
    least = harm(chosen)
    for adaptation in reversed(chosen):
        if (without := harm(fewer := [it for it in chosen if it is not adaptation])) <= least:
            chosen, least = fewer, without
    return chosen
