"""The same conversation gives the same ids."""

import re
from datetime import datetime
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.models.library import NOON
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

CHANCE = Fault("chance", "the ids depend on chance", "Take the `random` filter or `lipsum` out.", once=True)
CLOCK = Fault(
    "clock", "the ids depend on the date or time", "Pass a fixed date, if the template takes one.", severity="note"
)
FIXED_DATE = Fault(
    "fixed-date",
    "a date written into the template is given as today's",
    "Pass the date, if the template takes one.",
    severity="note",
)
KEY_ORDER = Fault("key-order", "the ids depend on the order of keys in arguments or schemas", severity="note")

_TODAY = re.compile(r"(?:today|current)(?:'s)? ?date(?: is)?:? ?[^\n<]{0,16}\b(?P<year>20\d\d)\b", re.IGNORECASE)
_LATER = datetime(2031, 7, 29, 3, 41, 17)
_CLOCK_SCRIPT = """from datetime import datetime
from unittest.mock import patch

def ids_at(*moment):
    with patch("transformers.utils.chat_template_utils.datetime") as clock:
        clock.now.return_value = datetime(*moment)
        return ids(messages{how})

assert ids_at(2026, 1, 15, 12) == ids_at(2031, 7, 29, 3, 41, 17), "the ids depend on the clock\""""


@register_property("deterministic", family="format", faults=[CHANCE, CLOCK, FIXED_DATE, KEY_ORDER], is_costly=True)
def deterministic(trial: Trial) -> Outcomes:
    """The ids do not depend on the clock, chance or key order."""
    whole, case = trial.whole, trial.case
    if not whole.text:
        return
    today = _TODAY.search(whole.text) if len(case.messages) == 1 else None
    is_own = today and today["year"] not in repr((case, trial.model.kwargs))
    if today and is_own and today[0] in _again(trial, case, _LATER, 0).text:
        script = f"assert {today[0]!r} not in text(messages{trial.how})"
        yield Violation(FIXED_DATE, script=script, sides=[side("render", whole)], excerpt=today[0])
    reordered = Case(_reversed_keys(case.messages), _reversed_keys(case.tools), case.kwargs)
    if _again(trial, reordered, _LATER, luck=1 + len(whole.text)).text == whole.text and not trial.thorough:
        yield HELD
        return
    source = trial.model.renderer.template_for(case).source
    if "random" in source or "lipsum" in source:
        for luck in range(1, 9):
            if (other := _again(trial, case, NOON, luck)).text != whole.text:
                script = f'assert len({{text(messages{trial.how}) for _ in range(200)}}) == 1, "renders differ"'
                yield Violation(CHANCE, script=script, sides=(side("once", whole), Side("again", other.ids)))
                return
    if "strftime_now" in source and (other := _again(trial, case, _LATER, 0)).text != whole.text:
        sides = (side("one day", whole), Side("another", other.ids))
        yield Violation(CLOCK, script=_CLOCK_SCRIPT.format(how=trial.how), sides=sides)
    elif (twin := trial.variant(reordered)).ok and twin.text != whole.text:
        script = f'assert ids(messages{trial.how}) == ids(**twin{trial.how}), "the ids depend on key order"'
        yield Violation(KEY_ORDER, script=script, sides=(side("case", whole), side("twin", twin)), twin=reordered)
    else:
        yield HELD


def _again(trial: Trial, case: Case, now: datetime, luck: int) -> Rendered:
    renderer = trial.model.renderer
    sandbox = renderer.template_for(case).sandbox
    sandbox.now, sandbox.luck = now, luck
    try:
        return renderer.render_afresh(case, trial.awaits_reply)
    finally:
        sandbox.now, sandbox.luck = NOON, 0


def _reversed_keys(value: Any) -> Any:
    if type(value) is dict:
        return {key: item if type(item) is str else _reversed_keys(item) for key, item in reversed(value.items())}
    return [_reversed_keys(item) for item in value] if type(value) is list else value
