"""Follow-ups to a case that reached a new branch, which lead on into the conditions nested under it."""

from collections.abc import Iterator

from titofuzz.data.case import Case
from titofuzz.data.messages import with_fresh_ids
from titofuzz.data.slots import slots_of
from titofuzz.format.dialect import Dialect
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit
from titofuzz.strategies.texts import lengthened

_MAX_KEYWORDS = 20
_ALREADY_LONG = 200
_MAX_MESSAGES = 12


def saturated(case: Case, dialect: Dialect) -> Iterator[Case]:
    """All texts made hard at once: long and punctuated, or holding the template's keywords."""
    slots = [slot for slot in slots_of(case) if slot.is_text and slot.value and slot.field != "detail"]
    words = " ".join([word for word in dialect.keywords if word.strip()][:_MAX_KEYWORDS])
    long = f'"q" \\ é中 <\n\n{lengthened("", dialect)[-1]}'
    if any(len(slot.value) > _ALREADY_LONG for slot in slots):
        return
    for addition in filter(None, (long, words)):
        harder = case
        for slot in slots:
            harder = slot.set(harder, f"{slot.value} {addition} z")
        yield harder


def widened(case: Case, dialect: Dialect) -> Iterator[Case]:
    """The case under each switch, and carried on with the features that it may lack."""
    for name, value in dialect.switches:
        if name not in case.kwargs:
            yield case.put(("kwargs", name), value)
    if len(case.messages) <= _MAX_MESSAGES:
        rich = fit(conversation("u2au1", tools=True, reasoning=True), dialect)
        last = case.messages[-1]
        if not last.get("tool_calls"):
            rest = rich.messages if last["role"] == "assistant" else rich.messages[1:]
            yield Case(with_fresh_ids(case.messages + rest), case.tools or rich.tools, case.kwargs)
