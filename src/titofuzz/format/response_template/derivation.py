"""Puts the fields of a `response_template` together, and tries the result on replies that the template renders."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from titofuzz.data.case import Message, Tool
from titofuzz.data.messages import calls_of, say
from titofuzz.errors import TitofuzzError
from titofuzz.format.chat_format import ChatFormat, per_model
from titofuzz.format.dialect import Support
from titofuzz.format.marks import MARK
from titofuzz.format.response_template.literals import Literal, either, escape
from titofuzz.format.response_template.notations import JSON, Notation, notations
from titofuzz.format.response_template.samples import (
    FIRST_VALUE,
    FUNCTION,
    ONE_ARGUMENT,
    OTHER_FUNCTION,
    REASONING,
    TEXT,
    TWO_ARGUMENTS,
    Sampler,
    calling,
)
from titofuzz.format.response_template.typed_calls import calls_in, declare, same


class NoParser(TitofuzzError):
    """No `response_template` could be derived that reads the model's ordinary replies."""


@dataclass(frozen=True)
class Derived:
    template: dict[str, Any]
    notation: str | None = None
    """How calls are written. None if the template writes none."""
    limits: tuple[str, ...] = ()
    """What was tried and did not come back, each as a noun phrase."""
    string_end: str = ""
    """What the template writes to end a string argument."""
    json_start: str | None = None
    """If the simplest call is JSON, a pattern for the `regex` package that ends where that JSON begins."""


def derive(model: ChatFormat) -> Derived:
    """Raises `NoParser`. A parser that would take the model's calls for text is never returned."""
    outcome = _derived(model)
    if isinstance(outcome, str):
        raise NoParser(outcome)
    return outcome


@per_model
def _derived(model: ChatFormat) -> Derived | str:
    try:
        return _Derivation(model).best()
    except NoParser as error:
        return str(error)


class _Probe(NamedTuple):
    what: str
    message: Message
    turn: str
    tools: list[Tool] | None


def _with_arguments(**arguments: Any) -> Message:
    return calling((FUNCTION, arguments))


_SIMPLEST_CALL = calling((FUNCTION, ONE_ARGUMENT))
_COMMON_CALLS = {
    "a call without arguments": _with_arguments(),
    "numbers and booleans": _with_arguments(a=3, b=-2.5, c=True, d=False),
    "null": _with_arguments(a=None),
    "a string with brackets and commas": _with_arguments(a="f(x, y), {z}: [1] <2>", b="x"),
    "a string with quotes": _with_arguments(a="it's Sam's \"x\""),
    "a string with a backslash": _with_arguments(a=r"C:\new"),
    "a string of several lines": _with_arguments(a="x\ny"),
    "indented code": _with_arguments(a="    x = 1\n"),
    "a list": _with_arguments(a=["x", "y"], b=[1, 2]),
    "an object": _with_arguments(a={"k": "x", "m": {"n": 1}}),
    "`-` and `.` in names": calling((f"{FUNCTION}.a-b", {"c-d": "x"})),
}
_RARER_CALLS = {
    "an empty string": _with_arguments(a="", b="x"),
    "a string that spells a number": _with_arguments(a="12345"),
    "a string that spells JSON": _with_arguments(a='{"k": [1]}'),
    "a string in quotes": _with_arguments(a="'x'", b='"y"'),
    "a boolean or null inside a list or object": _with_arguments(a=[True, None], b={"k": False}),
}
"""Where no parser reads all, these are the first to be given up."""


def _badness(limits: tuple[str, ...]) -> tuple[int, int]:
    return sum(limit not in _RARER_CALLS for limit in limits), len(limits)


class _Derivation:
    def __init__(self, model: ChatFormat) -> None:
        self._dialect = model.dialect
        self._sampler = Sampler(model)
        self._literal = self._sampler.literal
        self._thinking, self._reasoning = self._find_reasoning()

    def best(self) -> Derived:
        if self._dialect.other_task:
            raise NoParser(f"the template is not for chat: {self._dialect.other_task}")
        turn = self._sampler.turn(_SIMPLEST_CALL)
        if self._dialect.calls is Support.SUPPORTED or FUNCTION in turn or FIRST_VALUE in turn:
            return self._with_calls()
        template = self._template(None)
        if not _comes_back(self._probe("a reply", say("assistant", TEXT)), template):
            raise NoParser("a plain reply does not come back from what the template writes")
        return Derived(template, limits=_misses(self._layouts(with_calls=False), template))

    def _with_calls(self) -> Derived:
        simplest = self._probe("a call", _SIMPLEST_CALL)
        if not simplest.turn:
            raise NoParser("the template does not render a conversation that ends in a call")
        for word, part in ((FUNCTION, "name"), (FIRST_VALUE, "arguments")):
            if word not in simplest.turn:
                raise NoParser(f"the template does not write the {part} of a call in the last turn")
        probes = [*self._layouts(with_calls=True), *(self._probe(*it) for it in (_COMMON_CALLS | _RARER_CALLS).items())]
        probes = [probe for probe in probes if probe.turn] + self._under_switches(simplest)
        best, json_start = None, None
        for notation in notations(self._sampler, self._reasoning.get("close_pattern", "")):
            template = self._template(notation)
            if not _comes_back(simplest, template):
                continue
            if notation.name == JSON:
                json_start = json_start or notation.field["open_pattern"]
            limits = _misses(probes, template)
            if best is None or _badness(limits) < _badness(best.limits):
                best = Derived(template, notation.name, limits, notation.string_end, json_start)
            if not limits:
                break
        if best is None:
            raise NoParser("calls are written in a notation that titofuzz cannot put in a response_template")
        return best

    def _under_switches(self, call: _Probe) -> list[_Probe]:
        """A switch may choose another notation."""
        probes = [
            self._probe(f"a call under {name}={value!r}", call.message, {name: value})
            for name, value in self._dialect.switches
        ]
        return [probe for probe in probes if FIRST_VALUE in probe.turn and probe.turn != call.turn]

    def _find_reasoning(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """The setting under which the template writes reasoning, if there is one, and the field that reads it."""
        thought = {"reasoning_content": REASONING}
        messages = [say("assistant", TEXT, **thought), calling((FUNCTION, TWO_ARGUMENTS), **thought)]
        for setting in self._sampler.settings if self._dialect.reasoning.usable else ():
            for message in messages:
                before, found, after = self._sampler.turn(message, setting).partition(REASONING)
                gap = self._literal(re.split(f"{TEXT}|{FUNCTION}", after)[0])
                if found and gap and TEXT not in before:
                    return setting, _reasoning_field(self._literal(before), gap)
        # A template may open the reasoning in its prompt, or cut it out of the text, and have no field for it.
        tags = [tag for tag in self._dialect.think_markup if f"{tag[0]}/{tag[1:]}" in self._dialect.markers]
        prefills = [self._literal(self._sampler.model.framing(it).prefill) for it in self._sampler.settings]
        tags += [str(it) for it in prefills if len(it) == 1 and re.fullmatch(r"<\w+>", str(it))]
        if tags:
            return None, _reasoning_field(self._literal(tags[0]), self._literal(f"{tags[0][0]}/{tags[0][1:]}"))
        return None, {}

    def _template(self, notation: Notation | None) -> dict[str, Any]:
        fields = {self._dialect.reasoning_field: self._reasoning} if self._reasoning else {}
        if notation:
            fields["tool_calls"] = notation.field
        skipped = either(*self._markup_between_fields(fields), *map(escape, self._sampler.stops))
        # Each piece of markup ends one stretch of text, and the stretches are joined.
        fields["content"] = {"content": "text", "repeats": True, "join": ""}
        if skipped:
            fields["content"]["close_pattern"] = skipped
        return {
            "defaults": {"role": "assistant", "content": ""},
            **self._sampler.anchor,
            "fields": fields,
        }

    def _markup_between_fields(self, fields: dict[str, Any]) -> list[str]:
        """Patterns for all that would be taken for text: what is left of marked turns once the fields are read."""
        text = {"content": "text", "repeats": True} | ({"close": self._sampler.stops} if self._sampler.stops else {})
        template = {"start_anchor": TEXT, "fields": fields | {"content": text}}
        turns = [self._sampler.turn(say("assistant", TEXT), setting) for setting in self._sampler.settings]
        turns += [probe.turn for probe in self._layouts("tool_calls" in fields)]
        after_reasoning = either(r"\A", self._reasoning.get("close_pattern", ""))
        patterns = []
        for turn in dict.fromkeys(turns):
            for stretch in (_parse(turn, template, None) or {}).get("content", ()):
                for number, left in enumerate(map(self._literal, stretch.split(TEXT))):
                    if not left or MARK.search(str(left)):
                        continue
                    if left.has_markup:
                        patterns.append(left.pattern)
                    elif TEXT in stretch and number == 0:
                        patterns.append(rf"(?<={after_reasoning}\s*){left.pattern}")
                    else:
                        patterns.append(rf"{left.pattern}(?=\s*{self._sampler.end_of_reply})")
        return sorted(set(patterns), key=lambda pattern: (-len(pattern), pattern))

    def _probe(self, what: str, message: Message, setting: dict[str, Any] | None = None) -> _Probe:
        return _Probe(what, message, self._sampler.turn(message, setting), declare(message))

    def _layouts(self, with_calls: bool) -> Iterator[_Probe]:
        """Each combination of text, reasoning and calls that the template writes."""
        thought, call = {"reasoning_content": REASONING}, (FUNCTION, TWO_ARGUMENTS)
        probes = [self._probe("a reply", say("assistant", TEXT))]
        if self._thinking is not None:
            probes.append(self._probe("reasoning", say("assistant", TEXT, **thought), self._thinking))
        if with_calls:
            probes.append(self._probe("a call", _SIMPLEST_CALL))
            probes.append(self._probe("a call with two arguments", calling(call)))
            probes.append(self._probe("parallel calls", calling((FUNCTION, {"a": 1}), (OTHER_FUNCTION, {}), call)))
            probes.append(self._probe("text beside a call", calling(call, text=TEXT)))
        if with_calls and self._thinking is not None:
            probes.append(self._probe("reasoning before a call", calling(call, **thought), self._thinking))
            probes.append(
                self._probe("reasoning, text and a call", calling(call, text=TEXT, **thought), self._thinking)
            )
        marks = (TEXT, REASONING, FUNCTION, OTHER_FUNCTION)
        return (it for it in probes if all(mark in it.turn for mark in marks if mark in repr(it.message)))


def _reasoning_field(before: Literal, after: Literal) -> dict[str, Any]:
    """The first tag after the reasoning closes it. Any further ones belong to what comes next."""
    length = next((at + 1 for at, piece in enumerate(after.pieces) if piece.is_markup), len(after))
    close = after[:length].pattern
    return {"open_pattern": before.pattern or rf"\A(?=.*{close})", "close_pattern": close, "content": "text"}


def _parse(turn: str, template: dict[str, Any], tools: list[Tool] | None) -> Message | None:
    from transformers.utils.chat_parsing import parse_response

    try:
        parsed: Message = parse_response(turn, template, prefix="", tools=tools)
    except (ValueError, KeyError):  # Malformed JSON, or a kind of content that this transformers does not have.
        return None
    return parsed


def _misses(probes: Iterable[_Probe], template: dict[str, Any]) -> tuple[str, ...]:
    return tuple(probe.what for probe in probes if not _comes_back(probe, template))


def _comes_back(probe: _Probe, template: dict[str, Any]) -> bool:
    parsed, sent = _parse(probe.turn, template, probe.tools), probe.message
    if parsed is None or not all(isinstance(call["function"]["name"], str) for call in calls_of(parsed)):
        return False
    reasoning = next((parsed[key] for key in parsed.keys() - {"role", "content", "tool_calls"}), None)
    return same(
        [parsed["content"], reasoning, calls_in(parsed)],
        [sent["content"], sent.get("reasoning_content"), calls_in(sent)],
    )
