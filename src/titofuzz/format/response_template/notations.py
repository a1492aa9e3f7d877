"""From marked calls to the `tool_calls` fields that might read them. `derivation` tries each and keeps the best."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from titofuzz.format.response_template.literals import FUNCTION_NAME, Literal, either, escape, in_order, optional
from titofuzz.format.response_template.samples import (
    FIRST_KEY,
    FIRST_VALUE,
    FUNCTION,
    ONE_ARGUMENT,
    OTHER_FUNCTION,
    SECOND_KEY,
    TEXT,
    TWO_ARGUMENTS,
    Sampler,
    calling,
)

JSON, TAGGED, KEY_VALUE, PYTHON = "JSON", "tagged", "key-value", "Python-call"

_NUMBERS = {FIRST_KEY: 7341, SECOND_KEY: 7342}
_BARE_KEY = r"[\w.$@-]+"
_NAME = rf"(?P<name>{FUNCTION_NAME})"


class Notation(NamedTuple):
    name: str
    field: dict[str, Any]
    string_end: str
    """What the template writes to end a string argument."""


def notations(sampler: Sampler, reasoning_end: str) -> Iterator[Notation]:
    """The stricter ones come first, since they refuse a malformed call where the others would skip a part of it."""
    short, long = (_Calls(sampler, reasoning_end, arguments) for arguments in (ONE_ARGUMENT, TWO_ARGUMENTS))
    if FUNCTION in short.one:
        yield from _json_calls(short)
        yield from _json_arguments(short)
        yield from _pairs(long)
        yield from _python_list(short)


class _Surroundings(NamedTuple):
    """What stands around calls, split by what belongs to each call and what to the whole list of them."""

    first: Literal
    """Before the first call."""
    closer: Literal
    """After every call."""
    later: Literal | None = None
    """Between one call's closer and the next call. None if the template does not write a second."""
    last: Literal = Literal()
    """After the last call's closer."""

    @property
    def opener(self) -> Literal:
        return self.first if self.later is None else self.first.shared_end(self.later)


class _Calls:
    """Turns of one and of two marked calls, and the patterns that find where such calls begin and end."""

    def __init__(self, sampler: Sampler, reasoning_end: str, arguments: dict[str, str]) -> None:
        self.literal = sampler.literal
        self._sampler, self._reasoning_end, self._arguments = sampler, reasoning_end, arguments
        self.one = self.alone((FUNCTION, arguments))
        self.start, self.end = self._extent(self.one)

    def alone(self, *calls: tuple[str, dict[str, Any]]) -> str:
        """The turn of these calls, without its stop token or an empty block of reasoning."""
        before, name, after = self._sampler.turn(calling(*calls)).partition(FUNCTION)
        if self._reasoning_end:
            before = re.split(self._reasoning_end, before)[-1]
        return before + name + re.sub(rf"{self._sampler.end_of_reply}\Z", "", after)

    def _extent(self, turn: str, since: int = 0) -> tuple[int, int]:
        """From the first mark of the next call to the end of its last."""
        marks = (f"{FUNCTION}|{OTHER_FUNCTION}", *self._arguments.values())
        spans = [found.span() for it in marks if (found := re.compile(it).search(turn, since))]
        return (min(spans)[0], max(spans)[1]) if spans else (len(turn), len(turn))

    def surroundings(self, lead: int = 0, trail: int = 0) -> _Surroundings:
        """Of a call that starts `lead` characters before its first mark, and ends `trail` after its last."""
        call, first = (FUNCTION, self._arguments), self.literal(self.one[: self.start - lead])
        _, _, after_text = self._sampler.turn(calling(call, text=TEXT)).partition(TEXT)
        if FUNCTION in after_text:
            # What wraps the text of a reply may be there with no text in it.
            first = first.shared_end(self.literal(after_text[: self._extent(after_text)[0] - lead])) or first
        two = self.alone(call, (OTHER_FUNCTION, self._arguments))
        if FUNCTION not in two or OTHER_FUNCTION not in two:
            return _Surroundings(first, self.literal(self.one[self.end + trail :]))
        _, first_end = self._extent(two)
        start, end = self._extent(two, first_end)
        between, after = self.literal(two[first_end + trail : start - lead]), self.literal(two[end + trail :])
        closer = between.shared_start(after)
        return _Surroundings(first, closer, between.without_start(closer), after.without_start(closer))

    def open_pattern(self, around: _Surroundings, start: str) -> str:
        """`start` matches the beginning of the call itself."""
        first, opener, later = around.first, around.opener, around.later
        if opener.is_distinctive:
            # Tags around the whole list are skipped like other markup. Brackets and commas go with the call.
            extras = [it.without_end(opener) for it in (first, later) if it]
            punctuation = either(*(it.pattern for it in extras if not it.has_markup))
            return (rf"(?:{punctuation}\s*)?" if punctuation else "") + in_order(opener.pattern, start)
        text_start = either(r"\A", self._reasoning_end)
        ways = [first.pattern if first.is_distinctive else in_order(rf"(?<={text_start}\s*)", first.pattern)]
        if later is not None and first:
            # Nothing marks a later call but its place in the list.
            inside = f"(?:(?!{around.last.pattern}).)*" if around.last.is_distinctive else ".*"
            ways.append(in_order(f"(?<={first.pattern}{inside}{around.closer.pattern})", later.pattern))
        elif later:
            ways.append(later.pattern)
        return in_order(either(*ways), start)

    def close_pattern(self, around: _Surroundings, next_start: str = "") -> str:
        if around.closer.has_markup:
            return around.closer.pattern
        # A bracket or a fence may be part of a value, so it ends the call only where the call can end.
        last = around.last
        if last.has_markup:
            ends = [rf"(?=\s*{last.pattern})"]
        else:
            ends = [(rf"\s*{last.pattern}" if last else "") + rf"(?=\s*{self._sampler.end_of_reply})"]
        if around.later is not None:
            ends.append(rf"(?=\s*{in_order(around.later.pattern, next_start)})")
        return around.closer.pattern + either(*ends)


def _field(opening: str, closing: str, content: str, name: str, arguments: str, *, is_list: bool) -> dict[str, Any]:
    """`name` and `arguments` say where in the parsed region those are."""
    function = {"name": f"{{{name}}}", "arguments": f"{{{arguments}}}"}
    return {
        "open_pattern": opening,
        "close_pattern": closing,
        "content": content,
        "transform_each" if is_list else "repeats": True,
        "transform": {"type": "function", "function": function},
    }


def _json_calls(calls: _Calls) -> Iterator[Notation]:
    """The name and the arguments are in one JSON object, or all calls are in one JSON list."""
    for left, right, value in _json_around(calls.one, calls.start, calls.end):
        is_list = isinstance(value, list)
        paths = [_path_to(wanted, value[0] if is_list else value) for wanted in (FUNCTION, ONE_ARGUMENT)]
        around = calls.surroundings(calls.start - left, right - calls.end)
        if is_list:
            around = _Surroundings(around.first, calls.literal(calls.one[right:]))
        start, end = (r"\[", r"\]") if is_list else (r"\{", r"\}")
        if not all(paths):
            continue
        if around.opener.is_distinctive:
            opening = calls.open_pattern(around, f"(?={start})")
        elif is_list and not around.opener:
            # Only its keys tell the list from a reply in JSON. Unmarked objects are left to `_json_arguments`.
            keys = calls.literal(calls.one[left : calls.one.index(FIRST_KEY)].rstrip('"{ \n'))
            opening = f"(?={keys.pattern})"
        else:
            continue
        name, arguments = (".".join(["content"] * (not is_list) + (path or [])) for path in paths)
        closing = in_order(f"(?<={end})", calls.close_pattern(around, start))
        yield Notation(JSON, _field(opening, closing, "json", name, arguments, is_list=is_list), '"')


def _json_arguments(calls: _Calls) -> Iterator[Notation]:
    """The name comes first, in the template's own markup, and then the arguments as JSON."""
    for left, right, value in _json_around(calls.one, calls.one.find(FIRST_VALUE), calls.end):
        if left > calls.start and _path_to(ONE_ARGUMENT, value) == []:
            head = calls.literal(calls.one[calls.start + len(FUNCTION) : left]).pattern
            start, end = (r"\{", r"\}") if isinstance(value, dict) else ('"', '"')
            around = calls.surroundings(trail=right - calls.end)
            opening = calls.open_pattern(around, in_order(_NAME, head, f"(?={start})"))
            closing = in_order(f"(?<={end})", calls.close_pattern(around, in_order(FUNCTION_NAME, head, start)))
            yield Notation(JSON, _field(opening, closing, "json", "name", "content", is_list=False), '"')


def _python_list(calls: _Calls) -> Iterator[Notation]:
    """`[f(x='a'), g()]`. Only this kind of content reads Python's escapes, but older transformers lack it."""
    found = re.search(rf"\[\s*{FUNCTION}\({FIRST_KEY}\s*=\s*(['\"]){FIRST_VALUE}\1\)\s*\]", calls.one)
    if found:
        first = calls.surroundings(lead=calls.start - found.start()).first
        around = _Surroundings(first, calls.literal(calls.one[found.end() :]))
        opening = calls.open_pattern(around, rf"(?=\[\s*{FUNCTION_NAME}\()")
        closing = in_order(r"(?<=\)\s*\])", calls.close_pattern(around))
        yield Notation(
            PYTHON, _field(opening, closing, "python-call-list", "name", "arguments", is_list=True), found[1]
        )


class _Pairs(NamedTuple):
    """The text around two arguments: NAME head KEY assign VALUE between KEY assign VALUE tail."""

    head: Literal
    assign: Literal
    between: Literal
    tail: Literal


def _pairs_around(calls: _Calls, arguments: dict[str, Any]) -> _Pairs | None:
    first, second = (re.escape(str(value)) for value in arguments.values())
    pattern = f"{FUNCTION}(.*?){FIRST_KEY}(.*?){first}(.*?){SECOND_KEY}.*?{second}(.*)"
    found = re.search(pattern, calls.alone((FUNCTION, arguments)), re.DOTALL)
    return _Pairs(*map(calls.literal, found.groups())) if found else None


class _Reading(NamedTuple):
    """A way to read one argument, from the end of its key."""

    pattern: str
    value_parsers: dict[str, Any]
    string_end: Literal


def _pairs(calls: _Calls) -> Iterator[Notation]:
    """Each argument is written by itself: in tags, or as a key and a value."""
    strings = _pairs_around(calls, TWO_ARGUMENTS)
    if strings is None:
        return
    numbers = _pairs_around(calls, _NUMBERS) or strings
    around = calls.surroundings()
    value_end = strings.between.shared_start(around.closer)
    next_key = strings.between.without_start(value_end)
    key_start = strings.head.shared_end(next_key)

    # A call without arguments shows what part of the head and of the closer is always there.
    empty = calls.literal(calls.alone((FUNCTION, {})).partition(FUNCTION)[2])
    empty = empty.without_end(strings.tail.without_start(around.closer))
    after_values = around.closer.without_start(value_end)
    closer = after_values.shared_end(empty) or after_values
    head = strings.head.without_end(key_start).shared_start(empty.without_end(closer))
    around = around._replace(closer=closer)

    key = r"[^\n]+?" if key_start.is_distinctive else _BARE_KEY
    assign = strings.assign.shared_start(numbers.assign)
    start = head.pattern if head else r"(?![\w./-])"
    if not (head.has_markup or around.opener.has_markup):
        start += rf"(?=\s*{either(in_order(key_start.pattern, key, assign.pattern), closer.pattern)})"
    opening = calls.open_pattern(around, _NAME + _any_space(head.leading_space) + start)
    closing = calls.close_pattern(around, in_order(FUNCTION_NAME, start))
    field = _field(opening, closing, "xml-inline", "name", "content", is_list=False)

    before = f"{key_start.pattern}{_any_space(strings.head.trailing_space)}(?P<key>{key})"
    before += _any_space(assign.leading_space)
    # A value ends only where another argument or the end of the call follows, so it may hold its own closing tag.
    another, no_more = in_order(next_key.pattern, key, assign.pattern), after_values.without_end(closer).pattern
    after = rf"(?=\s*{either(another, in_order(no_more, r'\Z'))})"
    name = TAGGED if key_start.is_distinctive else PYTHON if str(head) == "(" else KEY_VALUE
    if len(strings.assign) > len(numbers.assign) == len(assign):
        readings = _quoted_values(strings, numbers, value_end, numbers.between.without_end(next_key))
    else:
        readings = _bare_values(calls, strings, numbers, value_end)
    for reading in readings:
        content_args = {"tag_pattern": before + reading.pattern + after, **reading.value_parsers}
        yield Notation(name, field | {"content_args": content_args}, str(reading.string_end or next_key))


def _quoted_values(
    strings: _Pairs, numbers: _Pairs, after_string: Literal, after_number: Literal
) -> Iterator[_Reading]:
    """Strings have quotes, and other values do not."""
    closing_quote = after_string.without_end(after_number)
    own = [str(strings.assign.without_start(numbers.assign)), str(closing_quote)]
    inner = ['"', '"'] if own[0] == "'" else ["'", "'"]
    # With no delimiters given, strings are read as JSON, escapes and all.
    choices: list[list[list[str]]] = [[], [own], [own, inner]] if own[0] == '"' else [[own], [own, inner]]
    for delimiters in choices:
        quoted = [f"{escape(left)}.*?{escape(right)}" for left, right in delimiters] or [r'"(?:\\.|[^"\\])*"']
        nested = rf"(?P<nested>[\[{{](?>{'|'.join(quoted)}|(?&nested)|[^\[\]{{}}])*+[\]}}])"
        pattern = in_order(numbers.assign.pattern, f"(?P<value>{quoted[0]}|{nested}|.*?)", after_number.pattern)
        options = {"unquoted_keys": True} | ({"string_delims": delimiters} if delimiters else {})
        yield _Reading(pattern, {"value_parser": _lenient_json(**options)}, closing_quote)


def _bare_values(calls: _Calls, strings: _Pairs, numbers: _Pairs, value_end: Literal) -> Iterator[_Reading]:
    """Values stand as they are, so the tool's schema has to say which are strings."""
    assign = strings.assign
    # Only the template's own padding is taken off, so that code keeps its indentation.
    padding = [optional(escape(space)) for space in (assign.trailing_space, strings.between.leading_space)]
    value = _wrapped_value(calls, strings).join(padding) + value_end.pattern
    kind = assign.without_start(numbers.assign).without_end(numbers.assign)
    if len(kind) == 1:
        # The markup itself says which are. Older transformers ignore `value_parser_by`, hence the second reading.
        before, behind = assign.shared_start(numbers.assign), assign.shared_end(numbers.assign)
        pattern = in_order(before.pattern, r"(?P<kind>\w+)", behind.pattern) + value
        by_kind = {"group": "kind", "parsers": {str(kind): {"name": "text", "args": {"strip": False}}}}
        yield _Reading(pattern, {"value_parser_by": by_kind, "value_parser": _lenient_json(strip=False)}, value_end)
        yield _Reading(pattern, {}, value_end)
    else:
        yield _Reading(assign.pattern + value, {}, value_end)
        python_literal = _lenient_json(string_delims=[["'", "'"]], strip=False)
        yield _Reading(assign.pattern + value, {"value_parser": python_literal}, value_end)


def _wrapped_value(calls: _Calls, usual: _Pairs) -> str:
    """Some templates put a string in further markup, such as CDATA, if it holds a line break or a bracket."""
    awkward = _pairs_around(calls, TWO_ARGUMENTS | {FIRST_KEY: f"{FIRST_VALUE}\n<{FIRST_VALUE}"})
    plain = "(?P<value>.*?)"
    if awkward is None or len(awkward.assign) <= len(usual.assign):
        return plain
    opening, closing = awkward.assign.without_start(usual.assign), awkward.between.without_end(usual.between)
    return either(opening.pattern + plain + closing.pattern, plain)


def _lenient_json(**options: Any) -> dict[str, Any]:
    """What is not JSON stays text, which transformers then casts by the schema. That reads `True` and `None`."""
    return {"name": "json", "args": {"allow_non_json": True, **options}}


def _any_space(written: str) -> str:
    return r"\s*" if written else ""


def _json_around(text: str, start: int, end: int) -> Iterator[tuple[int, int, Any]]:
    """The JSON values that hold this part of the text, from the outermost in, each with its place."""
    for bracket in re.finditer(r'[\[{"]', text[: max(start, 0)]):
        with suppress(ValueError):
            value, right = json.JSONDecoder().raw_decode(text, bracket.start())
            if right >= end:
                yield bracket.start(), right, value


def _path_to(wanted: object, value: Any) -> list[str] | None:
    """The keys that lead to it. Arguments also count when they are in a string, as JSON."""
    if value == wanted:
        return []
    if isinstance(value, str):
        with suppress(ValueError):
            return [] if json.loads(value) == wanted else None
    for key, inner in value.items() if isinstance(value, dict) else ():
        if re.fullmatch(r"\w+", key) and (path := _path_to(wanted, inner)) is not None:
            return [key, *path]
    return None
