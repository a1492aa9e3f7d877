"""The proof that the ids hold the whole conversation: an inverse."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial

from titofuzz.data.messages import calls_of, text_of
from titofuzz.format.chat_format import per_model
from titofuzz.format.framing import Framing
from titofuzz.format.markers import any_of
from titofuzz.format.marks import mark
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import Blocked, not_a_chat
from titofuzz.properties.registry import register_property
from titofuzz.properties.round_trip.alterations import ALTERATIONS, CHANGED, alteration
from titofuzz.properties.round_trip.memory import unless_held
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side

UNMARKED = Fault(
    "unmarked",
    "nothing in the ids tells where one message ends and the next begins",
    "Mark each role.",
    once=True,
    of_row=False,
)
SPLIT = Fault(
    "split",
    "a text that holds the template's separator is read back as several messages",
    "Build ids with titofuzz.encode if the separator has control tokens; otherwise escape it.",
    once=True,
    severity="warning",
    excuse="it takes the template's own separator in a text",
    workaround="build ids with titofuzz.encode",
    usual=True,
    of_row=False,
)
STRAY = Fault(
    "stray-delimiter",
    "deep in a conversation, {subject} is followed by other marks than usual",
    "Close and open every turn alike.",
)
_OTHER_TEXT = mark("text")


_NUMBER = re.compile(r"\d+")
SHORT = 5
"""Messages enough to have a first, an old and a latest turn."""
_EDGE = ""
"""Stands for the role before the first message and after the last."""


class Inverse:
    """Knows the delimiters of one shape of conversation and of a usual one, so it does not know a case's length."""

    def __init__(self, examples: Sequence[tuple[Sequence[str], Sequence[str]]]) -> None:
        self._next: dict[str, dict[str, str]] = defaultdict(dict)
        self._closings: dict[str, set[str]] = defaultdict(set)
        for roles, delimiters in examples:
            for before, delimiter, after in zip((_EDGE, *roles), delimiters, roles, strict=False):
                self._next[before][delimiter] = after
            self._closings[roles[-1]].add(delimiters[-1])
        self.own = examples[-1][1]
        self._patterns = {role: any_of(self._next[role]) for role in {*self._next, *self._closings}}
        self.delimiters = {delimiter for role in self._next if role != _EDGE for delimiter in self._next[role]}

    def read(self, text: str) -> list[tuple[str, str]] | None:
        opening = max((it for it in self._next[_EDGE] if text.startswith(it)), key=len, default=None)
        if opening is None:
            return None
        turns: list[tuple[str, str]] = []
        role, at = self._next[_EDGE][opening], len(opening)
        while True:
            closing = max((it for it in self._closings[role] if text.endswith(it, at)), key=len, default=None)
            end = len(text) - len(closing or "")
            found = self._patterns[role].search(text, at)
            if found is None or (closing is not None and found.start() >= end):
                return None if closing is None else [*turns, (role, text[at:end])]
            turns.append((role, text[at : found.start()]))
            role, at = self._next[role][found[0]], found.end()


def inverse_for(framing: Framing, roles: tuple[str, ...]) -> Inverse | None:
    """None if a text does not show once, or if the system text is folded into the user's turn."""
    usual = ("user", "assistant", "user", "assistant")
    own, others = framing.delimiters(roles), framing.delimiters(usual)
    if own is None or (roles[0] == "system" and (not own[1].strip() or (others and own[0] == others[0]))):
        return None
    return _inverse(tuple((shape, tuple(found)) for shape, found in ((usual, others), (roles, own)) if found))


_inverse = lru_cache(256)(Inverse)


def stray_delimiter(framing: Framing, roles: tuple[str, ...], own: Sequence[str]) -> int | None:
    """The first message after which a long conversation has a delimiter that no short one has between those roles.

    Numbers do not count, so that a template may number its rounds.
    """
    lead = roles[: roles[0] == "system"]
    shapes = [(*lead, *(("user", "assistant") * SHORT)[:size]) for size in range(1, SHORT + 1)]
    learned = {pair for shape in shapes for pair in zip(shape, (framing.delimiters(shape) or [])[1:-1], strict=False)}
    usual = {(role, _NUMBER.sub("0", it)) for role, it in learned}
    between = enumerate(zip(roles, own[1:-1], strict=False))
    return next((at for at, (role, it) in between if (role, _NUMBER.sub("0", it)) not in usual), None)


def _no_texts(model: Model) -> str | None:
    shown = model.framing().delimiters(("user",)) or model.framing().delimiters(("system", "user"))
    return not_a_chat(model) or (None if shown else Blocked("a user's text does not show exactly once in the ids"))


@register_property(
    "message-roundtrip",
    family="round-trip",
    inapplicable=_no_texts,
    faults=[UNMARKED, SPLIT, STRAY, *ALTERATIONS],
)
def message_roundtrip(trial: Trial) -> Outcomes:
    """Roles and texts can be recovered from the ids alone, by delimiters learned from marked renders."""
    sent = _dialogue(trial)
    key = None if trial.scope.is_own_data else (trial.framing, *sent)
    yield from unless_held(_recovered(trial.model), key, _texts_come_back(trial, sent))


@per_model
def _recovered(_: Model) -> set[Hashable]:
    """Dialogues that came back. Many cases share one, and differ only in their calls and tools."""
    return set()


def _dialogue(trial: Trial) -> list[tuple[str, str]]:
    """The case's system text and alternating user and assistant texts."""
    turns: list[tuple[str, str]] = []
    for message in trial.case.messages:
        previous = turns[-1][0] if turns else None
        expected = ("assistant",) if previous == "user" else ("user",) if previous else ("system", "user")
        if message["role"] in expected and not calls_of(message) and (text := text_of(message)):
            turns.append((message["role"], text))
    return turns


def _texts_come_back(trial: Trial, sent: list[tuple[str, str]]) -> Outcomes:
    model, framing = trial.model, trial.framing
    inverse = inverse_for(framing, tuple(role for role, _ in sent)) if sent else None
    if inverse is None and len(sent) > 1 and sent[0][0] == "system":
        sent = sent[1:]
        inverse = inverse_for(framing, tuple(role for role, _ in sent))
    if inverse is None or not (rendered := framing.render_texts(sent)).ok:
        return
    how = ", add_generation_prompt=True" * rendered.prompt
    roles = tuple(role for role, _ in sent)
    if len(sent) > SHORT and (stray := stray_delimiter(framing, roles, inverse.own)) is not None:
        script = _LEARN.format(texts=[], how=how) + _USUAL.format(at=stray + 1, most=SHORT + (roles[0] == "system"))
        yield Violation(
            STRAY,
            roles[stray],
            "message",
            script,
            [side("ids", rendered)],
            case=rendered.case,
            path=("messages", stray, "content"),
        )
    decoded = model.read_back(rendered)
    back = inverse.read(decoded)
    if back == sent and all(inverse.own[1:-1]):
        yield HELD
        return
    fault, at, assertion = _why_not(model, inverse, sent, decoded, framing)
    if fault is None:
        return
    learn = _LEARN.format(texts=[text for _, text in sent], how=how)
    role, field = (None, None) if fault.once else (sent[at][0], "content")
    yield Violation(
        fault,
        role,
        field,
        learn + assertion,
        [side("ids", rendered)],
        case=rendered.case,
        path=("messages", at, "content"),
        details=lambda: [f"read back: {back!r}"] if back else [],
    )


def _why_not(
    model: Model, inverse: Inverse, sent: list[tuple[str, str]], decoded: str, framing: Framing
) -> tuple[Fault | None, int, str]:
    """No fault if the tokenizer alone changed the text, which is `text-roundtrip`'s to report."""
    if not all(inverse.own[1:-1]):
        return UNMARKED, 0, 'assert all(delimiters[1:-1]), "nothing stands between two messages"'
    skeleton = _OTHER_TEXT.join(inverse.own)
    for delimiter in sorted(inverse.delimiters):
        if decoded.count(delimiter) > skeleton.count(delimiter):
            at = next((at for at, (_, text) in enumerate(sent) if delimiter.strip() in text), 0)
            return (
                SPLIT,
                at,
                f"assert decoded.count({delimiter!r}) <= 'x'.join(delimiters).count({delimiter!r}), decoded",
            )

    def send(at: int, text: str) -> str | None:
        """What one text comes back as, with marks for all the others."""
        turns = [(role, text if number == at else _OTHER_TEXT) for number, (role, _) in enumerate(sent)]
        again = model.read_back(framing.render_texts(turns))
        head, tail = _OTHER_TEXT.join(inverse.own[: at + 1]), _OTHER_TEXT.join(inverse.own[at + 1 :])
        return again[len(head) : len(again) - len(tail)] if again.startswith(head) and again.endswith(tail) else None

    for at, (_, text) in enumerate(sent):
        if send(at, text) != text:
            if model.decode(model.encode(text)).strip() != text.strip() and not model.spells_control_token(text):
                return None, at, ""
            return alteration(model, text, partial(send, at)), at, _SAME_TEXT
    intact = "".join(delimiter + text for delimiter, (_, text) in zip(inverse.own, [*sent, ("", "")], strict=True))
    return None if decoded == intact else CHANGED, len(sent) - 1, _SAME_TEXT


_LEARN = """texts = {texts!r}
marked = copy.deepcopy(messages)
for number, message in enumerate(marked):
    mark = f"zq{{number}}qz"
    message["content"] = mark if isinstance(message["content"], str) else [{{"type": "text", "text": mark}}]
delimiters = re.split(r"zq\\d+qz", tokenizer.decode(ids(marked{how}), clean_up_tokenization_spaces=False))
decoded = tokenizer.decode(ids(messages{how}), clean_up_tokenization_spaces=False)
"""
_USUAL = """starts = [marked[:end] for end in range(2, {most} + 1)]
short = [ids(start, add_generation_prompt=start[-1]["role"] != "assistant") for start in starts]
short = [tokenizer.decode(each, clean_up_tokenization_spaces=False) for each in short]
usual = {{re.sub(r"\\d+", "0", each) for decoded in short for each in re.split(r"zq\\d+qz", decoded)[1:-1]}}
assert re.sub(r"\\d+", "0", delimiters[{at}]) in usual, (delimiters[{at}], usual)"""
_SAME_TEXT = """expected = "".join(delimiter + text for delimiter, text in zip(delimiters, [*texts, ""]))
assert decoded == expected, (expected, decoded)"""
