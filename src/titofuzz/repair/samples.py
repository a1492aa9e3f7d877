"""The few dozen conversations on which an edit is screened. The full search sees only the edits that pass."""

from collections.abc import Iterable, Iterator
from itertools import product

from titofuzz.data.case import Case
from titofuzz.data.messages import as_parts, is_valid
from titofuzz.data.slots import slots_of
from titofuzz.format.marks import with_marks
from titofuzz.models.model import Model
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit

_CHATS = ("ua", "sua", "uaua", "suauaua", "uau")
_TOOL_LOOPS = ("uc", "u1a", "u2a", "u11a", "su1aua", "uau1")
_MAX_SWITCHES = 12
_MAX_EXPLORED = 40


def sample(model: Model, shape: str, **features: bool) -> Case:
    """In the model's own form, with a mark in every text. `strategies.ladder` explains the shapes."""
    return marked(fit(conversation(shape, **features), model.dialect))


def marked(case: Case) -> Case:
    """Function names stay as they are, since a template may look them up in the tool list."""
    return with_marks(case, (it for it in slots_of(case) if it.role != "tools" and it.field != "name"))[0]


def chats(model: Model) -> list[Case]:
    return distinct(sample(model, shape, reasoning=it) for shape, it in product(_CHATS, (False, True)))


def tool_loops(model: Model) -> list[Case]:
    return distinct(
        sample(model, shape, tools=shape[0] == "s" or shape == "uc", reasoning=reasoning, preamble=preamble)
        for shape, reasoning, preamble in product(_TOOL_LOOPS, (False, True), (False, True))
    )


def switched(model: Model) -> list[Case]:
    def cases() -> Iterator[Case]:
        for name, value in model.dialect.switches[:_MAX_SWITCHES]:
            for shape, reasoning in product(("uaua", "u1a"), (False, True)):
                yield sample(model, shape, reasoning=reasoning).put(("kwargs", name), value)

    return distinct(cases())


def explored(cases: Iterable[Case]) -> list[Case]:
    """Of the cases that a search kept, the shortest that hold a reply."""
    finished = (it for it in cases if is_valid(it) and any(message["role"] == "assistant" for message in it.messages))
    return distinct(map(marked, sorted(finished, key=lambda it: len(it.key()))[:_MAX_EXPLORED]))


def awkward(model: Model) -> list[Case]:
    """Content that is no string. `'a' + content` raises on it, and would not if it were cut into two outputs."""
    case = sample(model, "su1a")
    places = (("messages", at, "content") for at in range(len(case.messages)))
    return [case.put(place, content) for place in places for content in (None, as_parts("a"))]


def distinct(cases: Iterable[Case]) -> list[Case]:
    return list({case.key(): case for case in cases}.values())
