"""The properties, narrowed to what is true of a row."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

from titofuzz.audit.dataset import truncation, typed_marks
from titofuzz.audit.dataset.row_trial import RowTrial, Suspects
from titofuzz.audit.symptoms import ROWS
from titofuzz.data.finding import USES, Severity, Use
from titofuzz.properties import Property, Trial, select_properties
from titofuzz.properties.violation import Outcomes

TRUNCATION, ROUND_TRIP = "truncation", "text-roundtrip"
ON_EVERY_ROW = frozenset({"unforgeable", ROUND_TRIP, TRUNCATION})
"""These depend on the prose itself, so no row can stand for another."""

_ON_ROWS = (
    *("unforgeable", "lossless", "text-roundtrip", "message-roundtrip", "tool-prefix", "prompt-prefix"),
    *("turn-prefix", "mask", "stop-token", "renders", "well-formed"),
)
_NOT_ABOUT_THE_ROW = frozenset(
    {
        # These need a second conversation or another use, which the data may never have.
        *("type-collision", "continuation"),
        # These are facts about the model, which `check` reports.
        *("no-generation-tags", "no-generation-prompt", "stop-is-next-header", "stop-unknown", "unmarked"),
        "name-only-in-id",
        # `typed_marks` names the text that does it.
        "split",
    }
)
_SEVERITIES: dict[str, Severity] = {
    # A search excuses these, as nobody need send such input. These rows do, and are refused or lose a part.
    **dict.fromkeys(("refused", "shape-refused", "basics-refused", "ignored", "system-unused"), "error"),
    typed_marks.SPECIAL.kind: "warning",
    typed_marks.MARKUP.kind: "note",
}


def chosen_properties(names: Sequence[str]) -> list[Property]:
    """An audit has two cells that no property stands behind, and they may be named too."""
    registered = [name for name in names if name.lower() not in (ROWS, TRUNCATION)]
    return select_properties(registered) if registered or not names else []


def row_checks(names: Sequence[str] = (), max_length: int | None = None) -> list[Property]:
    checks = [_narrowed(it) for it in chosen_properties(names) if it.name in _ON_ROWS]
    if max_length:

        def fits(trial: Trial) -> Outcomes:
            yield from truncation.fits(trial, max_length)

        checks.append(Property(TRUNCATION, "mask", fits, USES, None, truncation.FAULTS, any_feature=True))
    return checks


def severity_of_symptom(check: Property, kind: str, uses: Collection[Use]) -> Severity:
    """No tier excuses a fault, since the rows really hold that input."""
    severity = _SEVERITIES.get(kind) or next((it.severity for it in check.faults if it.kind == kind), "error")
    return "warning" if severity == "error" and not set(check.uses) & set(uses) else severity


def _narrowed(property: Property) -> Property:
    if property.name == "unforgeable":
        return replace(property, check=typed_marks.typed_marks, faults=typed_marks.FAULTS, any_feature=True)
    if property.name == ROUND_TRIP:
        return replace(property, any_feature=True)
    special: dict[str, Callable[[Property, RowTrial], Outcomes]] = {"lossless": _lossless, "renders": _renders}
    outcomes = partial(special.get(property.name, Property.outcomes), property)

    def check(trial: Trial) -> Outcomes:
        row = trial if isinstance(trial, RowTrial) else RowTrial(trial.model, trial.case)
        yield from (it for it in outcomes(row) if it is None or it.fault.kind not in _NOT_ABOUT_THE_ROW)

    return replace(property, check=check)


def _lossless(property: Property, row: RowTrial) -> Outcomes:
    if row.whole.ok:
        yield None
        yield from property.outcomes(Suspects(row))


def _renders(property: Property, row: RowTrial) -> Outcomes:
    """It spares a long row the second render of every prefix."""
    yield from [None] if row.always_renders() else property.outcomes(row)
