"""New cases from old ones, at a hundredth of the cost of a draw."""

from random import Random

from titofuzz.data.case import Case
from titofuzz.data.messages import calls_of, with_fresh_ids
from titofuzz.data.slots import slots_of
from titofuzz.format.dialect import Dialect
from titofuzz.strategies.texts import SENTENCES
from titofuzz.strategies.twists import TWISTS

_MAX_MESSAGES = 24
_TWISTS = [twist for twist in TWISTS.values() if not twist.is_bulky]


def mutate(case: Case, mate: Case, dialect: Dialect, random: Random) -> Case:
    roll = random.random()
    if roll < 0.15:
        return _cross(case, mate, random)
    if roll < 0.25:
        return Case(case.messages, mate.tools or case.tools, case.kwargs | mate.kwargs)
    if roll < 0.45:
        texts = [slot for slot in slots_of(case) if slot.is_text and slot.value]
        return random.choice(texts).set(case, f"{random.choice(SENTENCES)} {random.randrange(100)}") if texts else case
    return random.choice(_TWISTS).apply(case, dialect, random.randrange(1000), random.randrange(1000))


def _cross(case: Case, mate: Case, random: Random) -> Case:
    """The start of one conversation and the end of another, joined where the same role is to speak."""
    role = random.choice(("user", "assistant"))
    ours = [at for at, message in enumerate(case.messages) if message["role"] == role]
    theirs = [at for at, message in enumerate(mate.messages) if message["role"] == role]
    if role == "user" and case.messages[-1]["role"] == "assistant" and not calls_of(case.messages[-1]):
        ours.append(len(case.messages))
    if not ours or not theirs:
        return case
    messages = case.messages[: random.choice(ours)] + mate.messages[random.choice(theirs) :]
    if len(messages) > _MAX_MESSAGES:
        return case
    return Case(with_fresh_ids(messages), case.tools or mate.tools, case.kwargs)
