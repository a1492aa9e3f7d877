"""Tool calls, read back from the ids by a parser.

The derived parser is the witness. A call that it reads back is readable, so another parser that misses it is at fault.
A call that it misses is held against the template only on evidence that needs no parser.
"""

import inspect
import json
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import regex

from titofuzz.data.case import Case
from titofuzz.data.messages import calls_of, make_call, reasoning_of, text_of
from titofuzz.data.slots import Slot, message_slots
from titofuzz.errors import TitofuzzError
from titofuzz.format import specimens
from titofuzz.format.chat_format import per_model
from titofuzz.format.dialect import Support
from titofuzz.format.marks import frame_of
from titofuzz.format.response_template import NoParser, derive
from titofuzz.format.response_template.typed_calls import Call, calls_in, declare, same
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import Blocked, not_a_chat
from titofuzz.properties.registry import register_property
from titofuzz.properties.round_trip.memory import unless_held
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit
from titofuzz.strategies.traits import GUESSED, message_traits, text_traits, tier_of
from titofuzz.subjects.parsers import Parser, Reading, Reply, derived_parser_of, parser_of, plain_calls


def _of_parser(kind: str, summary: str, *, once: bool = False) -> Fault:
    remedy = "Mend the parser, or use the one that `titofuzz fix` derives from the template."
    return Fault(kind, summary, remedy, "config", once=once, workaround="parse with titofuzz.response_template")


MISSED = _of_parser("call-missed", "the parser misses a call; what trips it is {subject}")
MISPARSED = _of_parser("call-misparsed", "the parser changes a call; what trips it is {subject}")
STRIPPED = _of_parser("argument-stripped", "the parser strips an argument, so code loses its indentation", once=True)
RETYPED = _of_parser("argument-retyped", "the parser changes the type of an argument that fits its schema", once=True)
CUT = _of_parser("argument-cut", "the parser takes markup inside an argument for the call's own", once=True)
UNREADABLE = Fault(
    "call-unreadable",
    "neither the parser nor a derived one reads a call back as the template writes it",
    "Write arguments as JSON, or as text that the parser can cast by the tool's schema.",
    once=True,
    severity="warning",
    excuse="the derived parser misses the same call, so the fault may be the notation's",
)
UNESCAPED = Fault(
    "unescaped-delimiter",
    "an argument that holds its own delimiter ends early",
    "Write the value with `tojson`, which escapes it.",
    once=True,
)
MALFORMED = Fault(
    "malformed-call",
    "a call is not valid JSON, though a simpler one is",
    "Write the arguments, or the whole call, with `tojson`.",
    once=True,
)

_MARKUP = "marker-text"
_LONGEST_EXAMPLE = 200


def _lacks_calls(model: Model) -> str | None:
    calls = model.dialect.calls
    if model.dialect.other_task or not calls.usable:
        return not_a_chat(model) or f"the template {'refuses' if calls is Support.REFUSED else 'ignores'} tool calls"
    if calls is Support.SUPPORTED and not _has_place_for_calls(model):
        return Blocked("a finished call does not follow its prompt, so there is no reply to parse; see prompt-prefix")
    if derived_parser_of(model):
        return None
    if calls is Support.PARTIAL:
        return Blocked("the template loses tool calls, so there are none to read back; see lossless and renders")
    try:
        derive(model)
    except NoParser as error:
        return None if parser_of(model) else f"no parser to read calls back with: {error}; name one with --parser"
    return None


def _has_place_for_calls(model: Model) -> bool:
    framing = model.framing()
    closed = framing.render(specimens.user, specimens.calling, tools=specimens.tools)
    return not closed.ok or framing.span(model.render(closed.case.upto(-1), True), closed).located is not None


@per_model
def _unread(_: Model) -> list[str]:
    """The shortest call that the derived parser missed with no fault shown in the template, once there is one."""
    return []


def _note_unread(trip: "_Trip") -> None:
    unread = _unread(trip.model)
    unread[:] = [min([*unread, str(Reading(trip.sent))[:_LONGEST_EXAMPLE]], key=len)]


def _which_parser(model: Model) -> str | None:
    try:
        parser = parser_of(model)
    except TitofuzzError:  # The cell has this as its reason already.
        return None
    unread = _unread(model)
    if unread or not parser:
        unread = [*derive(model).limits] or [f"some calls, one of them {it}" for it in unread]
    name = parser.subject.name if parser else "the derived parser"
    if unread:
        return f"{name} does not read back {'; '.join(unread)}"
    return f"read by {name}" if parser and (model.spec.parser or not parser.is_response_template) else None


@register_property(
    "call-roundtrip",
    family="round-trip",
    uses=("rl", "serving"),
    inapplicable=_lacks_calls,
    prepare=parser_of,
    remark=_which_parser,
    faults=[MISSED, MISPARSED, STRIPPED, RETYPED, CUT, UNREADABLE, UNESCAPED, MALFORMED],
)
def call_roundtrip(trial: Trial) -> Outcomes:
    """A parser gets each call's name and typed arguments back from the ids of the reply.

    It is the one named by `--parser`, or else the tokenizer's own `response_template`, or else one derived from the
    chat template. It is given tools that declare the type of each argument.
    """
    parser = parser_of(trial.model)
    read_back = _read_back(trial.model) if parser is None or parser.is_response_template else set()
    for turn in trial.some([turn for turn in trial.turns if turn.shape == "call"]):
        yield from unless_held(read_back, _all_that_is_parsed(turn), _round_trip(turn, parser))


@per_model
def _read_back(_: Model) -> set[Hashable]:
    """Replies that a response template has parsed rightly. It keeps no state, so it would again."""
    return set()


def _all_that_is_parsed(turn: Turn) -> tuple[str, str] | None:
    """The message, and its render from the header on. None if the prompt may matter further back."""
    header = turn.framing.generation_prompt
    if not (header and turn.prompt.text.endswith(header) and turn.extends_prompt):
        return None
    return repr(turn.message), turn.closed.text[len(turn.prompt.text) - len(header) :]


def _round_trip(turn: Turn, parser: Parser | None) -> Outcomes:
    trip = _Trip(turn)
    if not trip.is_fair:
        return
    if trip.derived and (violation := _unescaped(trip) or _malformed(trip)):
        yield violation
    elif parser:
        yield from _judge(trip, parser)
    elif trip.is_right(trip.derived):
        yield from [HELD] * _reads_a_plain_call(trip.model)
    elif trip.is_ordinary and not trip.is_lost_before(trip.derived):
        _note_unread(trip)


@per_model
def _reads_a_plain_call(model: Model) -> bool:
    """A derived parser that reads calls only under some switch is no evidence that calls come back."""
    cases = (conversation("uc", tools=tools, reasoning=thinks) for tools in (False, True) for thinks in (False, True))
    trips = (_Trip(turn) for case in cases for turn in Trial(model, fit(case, model.dialect)).turns)
    return any(trip.is_right(trip.derived) for trip in trips if trip.turn.shape == "call")


class _Trip:
    """One reply with calls, on its way through the template and a parser."""

    def __init__(self, turn: Turn) -> None:
        self.turn, self.model = turn, turn.model
        self.sent = calls_in(turn.message)
        self.prose = text_of(turn.message) + reasoning_of(turn.message)

    @property
    def is_fair(self) -> bool:
        """The calls are in the template's own form, and the text beside them spells no markup."""
        traits = message_traits(self.turn.message, self.model.dialect)
        is_own_form = {GUESSED, "argument-form"}.isdisjoint(traits)
        return is_own_form and self.reply is not None and not (self.prose and self._has_markup(self.prose))

    @property
    def is_ordinary(self) -> bool:
        """Any parser can be expected to read it, with no witness."""
        return tier_of(self.turn.trial.traits) != "hostile" and not self.turn.unwritten

    @cached_property
    def reply(self) -> Reply | None:
        turn, ids = self.turn, self.turn.closed.ids
        if not turn.closed.ok or turn.located is None:
            return None
        start, end = turn.located[0], len(ids) if turn.stop is None else turn.stop + 1
        # A stop token before the calls is `stop-token`'s to report.
        rest = "" if all(map(self.model.is_filler, ids[end:])) else self.model.decode(ids[end:])
        is_early = bool(rest) and any(call.name in rest for call in self.sent)
        return Reply(ids[start : None if is_early else end], ids[:start], declare(turn.message))

    @cached_property
    def derived(self) -> Reading | None:
        parser = derived_parser_of(self.model)
        return parser.read(self.reply) if parser and self.reply else None

    def read_by(self, parser: Parser) -> Reading | None:
        return parser.read(self.reply, self.turn.closed.case.kwargs) if self.reply else None

    def is_right(self, reading: Reading | None) -> bool:
        return reading is not None and same(reading.calls, self.sent)

    @cached_property
    def strings(self) -> list[Slot]:
        """The names, keys and string values of the calls."""
        slots = message_slots(self.turn.message, self.turn.index)
        return [it for it in slots if it.field in ("name", "key", "argument") and isinstance(it.value, str)]

    @property
    def holds_markup(self) -> bool:
        return any(self._has_markup(slot.value) for slot in self.strings)

    def _has_markup(self, text: str) -> bool:
        return _MARKUP in text_traits(text, self.model)

    def is_lost_before(self, reading: Reading | None) -> bool:
        """The tokenizer alters a string, or the template writes other calls the same. Other properties report those."""
        texts = (f"x{slot.value}x" for slot in self.strings)
        if any(self.model.decode(self.model.encode(text)) != text for text in texts):
            return True
        others = (reading and reading.calls) or [Call(f"{name}x", arguments) for name, arguments in self.sent]
        return self.with_calls(others).turn.closed.text == self.turn.closed.text

    def with_case(self, case: Case) -> "_Trip":
        return _Trip(Turn(Trial(self.model, case), self.turn.index, self.turn.index + 1))

    def with_calls(self, calls: list[Call]) -> "_Trip":
        message = self.turn.message
        made = [make_call(*call, number) for number, call in enumerate(calls, 1)]
        made = calls_of(self.model.dialect.express_message(message | {"tool_calls": made}))
        # Each keeps its id, or its lack of one.
        kept = [old | {"function": new["function"]} for old, new in zip(calls_of(message), made, strict=False)]
        path = ("messages", self.turn.index, "tool_calls")
        return self.with_case(self.turn.closed.case.put(path, kept + made[len(kept) :]))

    @property
    def script(self) -> str:
        """Defines `prefix` and `reply`."""
        assert self.reply is not None
        start = len(self.reply.prefix)
        return f"""turn = ids(messages[:{self.turn.index + 1}])
prefix, reply = turn[:{start}], turn[{start}:{start + len(self.reply.ids)}]"""

    def violation(self, fault: Fault, part: str, script: str, *details: str, excerpt: str | None = None) -> Violation:
        sides = [side("finished", self.turn.closed)]
        return Violation(fault, "assistant", part, script, sides, excerpt=excerpt, details=lambda: details)


def _unescaped(trip: _Trip) -> Violation | None:
    """A string is written as it stands and holds what ends a string, and without that the call reads back."""
    end, closed = derive(trip.model).string_end, trip.turn.closed
    if not end or trip.is_right(trip.derived):
        return None
    for slot in (it for it in trip.strings if it.is_text and end in it.value):
        frame = frame_of(trip.model.render, closed.case, slot)
        if frame is None or slot.value.join(frame) != closed.text or not frame[1].lstrip().startswith(end):
            continue
        without = trip.with_case(slot.set(closed.case, slot.value.replace(end, "x")))
        if without.is_right(without.derived):
            written = slot.value + frame[1][: frame[1].index(end) + len(end)]
            script = f"""# {end!r} ends a string, so it has to be escaped inside one.
assert not text(messages[:{trip.turn.index + 1}]).startswith({written!r}, {len(frame[0])}), "it is not escaped\""""
            details = f"sent: {Reading(trip.sent)}", f"read back: {trip.derived}"
            return trip.violation(UNESCAPED, "argument", script, *details, excerpt=slot.value + frame[1])
    return None


def _malformed(trip: _Trip) -> Violation | None:
    """Where the simplest call has JSON, this one has something that Python's decoder refuses."""
    pattern = derive(trip.model).json_start
    if not pattern or not trip.reply:
        return None
    start = regex.compile(pattern, regex.DOTALL)
    text, place = trip.model.decode(trip.reply.ids), 0
    while found := start.search(text, place):
        try:
            _, place = json.JSONDecoder().raw_decode(text, found.end())
        except json.JSONDecodeError as error:
            if start.search(trip.prose) or trip.holds_markup or trip.is_lost_before(None):
                return None
            script = f"""import json

{trip.script}
call = tokenizer.decode(reply, clean_up_tokenization_spaces=False)[{found.end()}:]
try:
    json.JSONDecoder().raw_decode(call)
except ValueError as error:
    raise AssertionError(f"{{error}}: {{call}}") from None"""
            rest = text[max(0, error.pos - 1) :]
            return trip.violation(MALFORMED, "call", script, f"{error.msg}: {rest[1:40]!r}", excerpt=rest)
    return None


def _judge(trip: _Trip, parser: Parser) -> Outcomes:
    reading = trip.read_by(parser)
    if reading is None:
        return
    if trip.is_right(reading):
        yield HELD
    elif trip.is_right(trip.derived) and not _has_mixed_types(trip.sent):
        yield _misread(trip, parser, reading, *_diagnosis(trip, parser, reading))
    elif trip.is_ordinary and not trip.is_lost_before(reading):
        if trip.derived is None or trip.is_right(trip.derived):
            yield _misread(trip, parser, reading, *_diagnosis(trip, parser, reading))
        elif parser.is_response_template and same(reading.calls, trip.derived.calls):
            # As with the one that `fix` saves: a limit of the derived parser stays one.
            _note_unread(trip)
        else:
            yield _misread(trip, parser, reading, UNREADABLE, "call")


def _has_mixed_types(calls: list[Call]) -> bool:
    """Parallel calls give one parameter two types, so its declaration leaves a parser the choice."""
    types = {(name, key, type(value)) for name, arguments in calls for key, value in arguments.items()}
    return len(types) > len({it[:2] for it in types})


def _diagnosis(trip: _Trip, parser: Parser, reading: Reading) -> tuple[Fault, str]:
    """The fault, and the part of the call that brings it on."""
    for fault, blur in ((STRIPPED, _stripped), (RETYPED, _spelled)):
        if same(_each_value(reading.calls, blur), _each_value(trip.sent, blur)):
            return fault, "argument"
    plainer = ((part, trip.with_calls(calls)) for part, calls in _ever_plainer(trip.sent))
    part = next((part for part, it in plainer if it.is_right(it.read_by(parser))), "call")
    if part == "argument" and trip.holds_markup:
        return CUT, part
    return MISSED if len(reading.calls) < len(trip.sent) else MISPARSED, part


def _each_value(calls: list[Call], change: Callable[[Any], Any]) -> list[Call]:
    return [Call(name, {key: change(value) for key, value in arguments.items()}) for name, arguments in calls]


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _spelled(value: Any) -> str:
    """The same for a value and for a string that spells it, in JSON or in Python."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
    return text.replace("None", "null").replace("True", "true").replace("False", "false").replace("'", '"')


def _ever_plainer(calls: list[Call]) -> Iterator[tuple[str, list[Call]]]:
    """The calls with plain values, then with plain keys too, then with plain names too."""
    calls = _each_value(calls, lambda _: "a")
    yield "argument", calls
    calls = [Call(name, {f"x{at}": "a" for at in range(len(arguments))}) for name, arguments in calls]
    yield "key", calls
    yield "name", [Call("f", arguments) for _, arguments in calls]


def _misread(trip: _Trip, parser: Parser, reading: Reading, fault: Fault, part: str) -> Violation:
    assert trip.reply is not None
    subject = parser.subject
    keywords = subject.keywords(trip.turn.closed.case.kwargs)
    script = f"""import json
from typing import Any

{subject.source}

{inspect.getsource(plain_calls)}

{trip.script}
declared = {trip.reply.tools!r}
try:
    calls = plain_calls(parser(tokenizer, reply, prefix, declared{f", **{keywords!r}" if keywords else ""}))
except Exception as error:
    calls = repr(error)
sent = {[list(call) for call in trip.sent]!r}
assert json.dumps(calls, sort_keys=True, default=repr) == json.dumps(sent, sort_keys=True), calls"""
    fault = fault if fault is UNREADABLE else replace(fault, layer=subject.layer)
    details = f"sent: {Reading(trip.sent)}", f"{subject.name} read: {reading}"
    return trip.violation(fault, part, script if subject.source else "", *details)
