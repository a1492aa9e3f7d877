"""From marked calls to the `tool_calls` fields that might read them. `derivation` tries each and keeps the best."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from titofuzz.format.response_template.literals import FUNCTION_NAME, Literal, either, escape, in_order, optional
from titofuzz.format.response_template.samples import (
    ARGUMENTS,
    FIRST_KEY,
    FIRST_VALUE,
    FUNCTION,
    OTHER_FUNCTION,
    SECOND_KEY,
    SECOND_VALUE,
    TEXT,
    Sampler,
    calling,
)

_NUMBERS = {FIRST_KEY: 7341, SECOND_KEY: 7342}
_BARE_KEY = r"[\w.$@-]+"
_NAME_AND_ARGUMENTS = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}


class Notation(NamedTuple):
    name: str
    field: dict[str, Any]
    string_end: str = ""
    """What ends a string argument, if the parser takes all before it as it stands."""


@dataclass(frozen=True)
class _Surroundings:
    """What stands around calls, split by what belongs to each call and what to the whole list of them."""

    first: Literal
    """Before the first call."""
    closer: Literal
    """After every call."""
    later: Literal | None
    """Between one call's closer and the next call. None if the template does not write a second."""
    last: Literal
    """After the last call's closer."""

    @property
    def opener(self) -> Literal:
        return self.first if self.later is None else self.first.shared_end(self.later)


class _Pairs(NamedTuple):
    """The text around two arguments: NAME head KEY assign VALUE between KEY assign VALUE."""

    head: Literal
    assign: Literal
    between: Literal
    tail: Literal


class Notations:
    def __init__(self, sampler: Sampler, reasoning_end: str) -> None:
        self._sampler, self._literal = sampler, sampler.literal
        self._reasoning_end = reasoning_end
        self._one = self._calls_alone((FUNCTION, ARGUMENTS))
        self._two = self._calls_alone((FUNCTION, ARGUMENTS), (OTHER_FUNCTION, ARGUMENTS))

    def __iter__(self) -> Iterator[Notation]:
        """The stricter notations come first, since they refuse a malformed call where the others would skip a part."""
        if FUNCTION in self._one:
            yield from self._json_calls()
            yield from self._json_arguments()
            yield from self._pairs()
            yield from self._python_list()

    def _calls_alone(self, *calls: tuple[str, dict[str, Any]]) -> str:
        """The turn without its stop token, or an empty block of reasoning."""
        turn = self._sampler.turn(calling(*calls))
        before, name, after = turn.partition(FUNCTION)
        if self._reasoning_end:
            before = re.split(self._reasoning_end, before)[-1]
        last_mark = max(after.rfind(SECOND_VALUE), 0)
        return before + name + after[:last_mark] + self._sampler.without_stop(after[last_mark:])

    def _surroundings(self, lead: int, trail: int) -> _Surroundings:
        """For a call that starts `lead` characters before its first mark and ends `trail` after its last."""
        start, end = self._extent(self._one, 0)
        first, after = self._literal(self._one[: start - lead]), self._literal(self._one[end + trail :])
        if self._after_text is not None:
            # What wraps the text of a reply may be there with no text in it.
            shared = first.shared_end(self._literal(self._after_text[: len(self._after_text) - lead]))
            first = shared or first
        if OTHER_FUNCTION not in self._two:
            return _Surroundings(first, after, None, Literal())
        _, end = self._extent(self._two, 0)
        start, last_end = self._extent(self._two, end)
        between, after = (
            self._literal(self._two[end + trail : start - lead]),
            self._literal(self._two[last_end + trail :]),
        )
        closer = between.shared_start(after)
        return _Surroundings(first, closer, between.without_start(closer), after.without_start(closer))

    @staticmethod
    def _extent(turn: str, start: int) -> tuple[int, int]:
        """From the first mark of the next call to the end of its last."""
        places = [
            re.compile(mark).search(turn, start) for mark in (f"{FUNCTION}|{OTHER_FUNCTION}", *ARGUMENTS.values())
        ]
        spans = [place.span() for place in places if place] or [(len(turn), len(turn))]
        return min(spans)[0], max(spans)[1]

    @cached_property
    def _after_text(self) -> str | None:
        """What stands between a reply's text and its first call."""
        _, text, rest = self._sampler.turn(calling((FUNCTION, ARGUMENTS), text=TEXT)).partition(TEXT)
        return rest[: self._extent(rest, 0)[0]] if text and FUNCTION in rest else None

    def _open(self, around: _Surroundings, start: str) -> str:
        """`start` matches the beginning of the call itself."""
        first, opener, later = around.first, around.opener, around.later
        if opener.is_distinctive:
            # Tags around the whole list are skipped like other markup. Brackets and commas go with the call.
            extras = [it.without_end(opener) for it in (first, later) if it]
            punctuation = either(*(it.pattern for it in extras if not it.has_markup))
            return in_order(optional(punctuation), opener.pattern, start)
        at_start = rf"(?<={either(r'\A', self._reasoning_end)}\s*)"
        ways = [first.pattern if first.is_distinctive else at_start + r"\s*" + first.pattern]
        if later is not None and first:
            # Nothing marks a later call but its place in the list.
            inside = f"(?:(?!{around.last.pattern}).)*" if around.last.is_distinctive else ".*"
            previous = f"(?<={first.pattern}{inside}{around.closer.pattern})"
            ways.append(previous + r"\s*" + later.pattern)
        elif later:
            ways.append(later.pattern)
        return in_order(either(*ways), start)

    def _close(self, around: _Surroundings, closer: Literal, start: str) -> str:
        if closer.has_markup:
            return closer.pattern
        # A bracket or a fence may be part of a value, so it ends the call only where the call can end.
        last, end = around.last, self._sampler.end_of_reply
        ends = [rf"(?=\s*{last.pattern})" if last.has_markup else rf"\s*{last.pattern}" * bool(last) + rf"(?=\s*{end})"]
        if around.later is not None:
            ends.append(rf"(?=\s*{in_order(around.later.pattern, start)})")
        return closer.pattern + either(*ends)

    def _json_calls(self) -> Iterator[Notation]:
        """The name and the arguments are in one JSON object, or all calls are in one JSON list."""
        start, end = self._extent(self._one, 0)
        for left, right, value in _json_around(self._one, start, end):
            listed = isinstance(value, list)
            call = value[0] if listed else value
            name = _path_to(FUNCTION, call)
            arguments = _path_to(ARGUMENTS, call)
            if not name or not arguments:
                continue
            around = self._surroundings(start - left, right - end)
            if listed:
                after = self._literal(self._one[right:])
                around = _Surroundings(around.first, after, None, Literal())
            if not around.opener.is_distinctive:
                return
            root = [] if listed else ["content"]
            function = {key: f"{{{'.'.join(root + path)}}}" for key, path in (("name", name), ("arguments", arguments))}
            opening, closing = (r"(?=\[)", r"(?<=\])") if listed else (r"(?=\{)", r"(?<=\})")
            field = {
                "open_pattern": self._open(around, opening),
                "close_pattern": in_order(closing, self._close(around, around.closer, r"\{")),
                "content": "json",
                "transform_each" if listed else "repeats": True,
                "transform": {"type": "function", "function": function},
            }
            yield Notation("JSON", field)
            return

    def _json_arguments(self) -> Iterator[Notation]:
        """The name comes first, in the template's own markup, and then the arguments as a JSON object."""
        start, end = self._extent(self._one, 0)
        for left, right, value in _json_around(self._one, self._one.find(FIRST_VALUE), end):
            if left > start and _path_to(ARGUMENTS, value) == []:
                head = self._literal(self._one[start + len(FUNCTION) : left])
                opening, closing = (r"\{", r"(?<=\})") if isinstance(value, dict) else ('"', '(?<=")')
                around = self._surroundings(0, right - end)
                following = in_order(FUNCTION_NAME, head.pattern, opening)
                field = {
                    "open_pattern": self._open(
                        around, in_order(f"(?P<name>{FUNCTION_NAME})", head.pattern, f"(?={opening})")
                    ),
                    "close_pattern": in_order(closing, self._close(around, around.closer, following)),
                    "content": "json",
                    "repeats": True,
                    "transform": _NAME_AND_ARGUMENTS,
                }
                yield Notation("JSON arguments", field)

    def _python_list(self) -> Iterator[Notation]:
        before, _, rest = self._one.partition(FUNCTION)
        if before.rstrip().endswith("[") and rest.startswith("(") and ")]" in rest:
            opener = self._surroundings(len(before) - before.rindex("["), 0).first
            around = _Surroundings(opener, self._literal(rest.partition(")]")[2]), None, Literal())
            field = {
                "open_pattern": self._open(around, rf"(?=\[{FUNCTION_NAME}\()"),
                "close_pattern": in_order(r"(?<=\)\])", self._close(around, around.closer, "")),
                "content": "python-call-list",
                "transform_each": True,
                "transform": {"type": "function", "function": {"name": "{name}", "arguments": "{arguments}"}},
            }
            yield Notation("Python calls", field)

    def _pairs_in(self, turn: str, first: object, second: object) -> _Pairs | None:
        found = re.search(f"{FUNCTION}(.*?){FIRST_KEY}(.*?){first}(.*?){SECOND_KEY}.*?{second}(.*)", turn, re.DOTALL)
        return _Pairs(*map(self._literal, found.groups())) if found else None

    def _pairs(self) -> Iterator[Notation]:
        """Each argument is written by itself: in tags, or as a key and a value."""
        strings = self._pairs_in(self._one, FIRST_VALUE, SECOND_VALUE)
        if strings is None:
            return
        numbers = self._pairs_in(self._calls_alone((FUNCTION, _NUMBERS)), *_NUMBERS.values()) or strings
        around = self._surroundings(0, 0)
        value_end = strings.between.shared_start(around.closer)
        next_key = strings.between.without_start(value_end)
        key_start = strings.head.shared_end(next_key)

        # A call without arguments shows what part of the head and the closer is always there.
        empty = self._literal(self._calls_alone((FUNCTION, {})).partition(FUNCTION)[2])
        empty = empty.without_end(strings.tail.without_start(around.closer))
        head, ending = strings.head.without_end(key_start), around.closer.without_start(value_end)
        closer = ending.shared_end(empty) or ending
        head = head.shared_start(empty.without_end(closer))

        key = r"[^\n]+?" if key_start.is_distinctive else _BARE_KEY
        quote = strings.assign.without_start(numbers.assign)
        is_quoted = len(quote) > 0 and len(strings.assign) == len(numbers.assign) + len(quote)
        assign = numbers.assign if is_quoted else strings.assign.shared_start(numbers.assign)
        another = in_order(next_key.pattern, key, assign.pattern)
        ends = rf"(?=\s*{either(another, in_order(ending.without_end(closer).pattern, r'\Z'))})"
        opening = (
            key_start.pattern + _spaces(strings.head.trailing_space) + f"(?P<key>{key})" + _spaces(assign.leading_space)
        )

        first_argument = either(in_order(key_start.pattern, key, assign.pattern), closer.pattern)
        start = in_order(head.pattern, "" if head.has_markup or around.opener.has_markup else f"(?={first_argument})")
        name_end = r"(?![\w./-])" * (not head)
        field = {
            "open_pattern": self._open(around, in_order(f"(?P<name>{FUNCTION_NAME}){name_end}", start)),
            "close_pattern": self._close(around, closer, in_order(FUNCTION_NAME, start)),
            "content": "xml-inline",
            "repeats": True,
            "transform": _NAME_AND_ARGUMENTS,
        }
        name = "tagged" if key_start.is_distinctive else "Python calls" if str(head) == "(" else "key-value"
        if is_quoted:
            unquoted_end = numbers.between.without_end(next_key)
            closing_quote = value_end.without_end(unquoted_end)
            readings = _quoted_values(str(quote), str(closing_quote))
            frame = opening + assign.pattern + r"\s*", _spaces(unquoted_end.leading_space) + unquoted_end.pattern + ends
            for value, arguments, string_end in readings:
                content_args = {"tag_pattern": value.join(frame), **arguments}
                yield Notation(name, field | {"content_args": content_args}, string_end)
            return
        for middle, arguments in self._bare_values(strings, numbers):
            content_args = {"tag_pattern": opening + middle + value_end.pattern + ends, **arguments}
            yield Notation(name, field | {"content_args": content_args}, str(value_end) or str(next_key))

    def _bare_values(self, strings: _Pairs, numbers: _Pairs) -> Iterator[tuple[str, dict[str, Any]]]:
        """Ways to read from the end of a key to the end of a value that has no quotes."""
        assign, after = strings.assign, strings.between
        # Only the template's own padding is taken off, so that code keeps its indentation.
        padding = [optional(escape(space)) for space in (assign.trailing_space, after.leading_space)]
        value = self._wrapped_value(strings).join(padding)
        as_json = {"name": "json", "args": {"allow_non_json": True, "strip": False}}
        kind = assign.without_start(numbers.assign).without_end(numbers.assign)
        if len(kind) == 1:
            # The markup says whether a value is a string.
            before, behind = assign.shared_start(numbers.assign), assign.shared_end(numbers.assign)
            parsers = {str(kind): {"name": "text", "args": {"strip": False}}}
            by_kind = {"group": "kind", "parsers": parsers}
            pattern = in_order(before.pattern, r"(?P<kind>\w+)", behind.pattern) + value
            yield pattern, {"value_parser_by": by_kind, "value_parser": as_json}
            yield pattern, {}
            return
        yield assign.pattern + value, {}
        python_strings = {"string_delims": [["'", "'"]], "allow_non_json": True, "strip": False}
        yield assign.pattern + value, {"value_parser": {"name": "json", "args": python_strings}}

    def _wrapped_value(self, usual: _Pairs) -> str:
        """Some templates put a string in further markup, such as CDATA, if it holds a line break or a bracket."""
        awkward = f"{FIRST_VALUE}\n<{FIRST_VALUE}"
        pairs = self._pairs_in(self._calls_alone((FUNCTION, ARGUMENTS | {FIRST_KEY: awkward})), awkward, SECOND_VALUE)
        plain = "(?P<value>.*?)"
        if pairs is None or len(pairs.assign) <= len(usual.assign):
            return plain
        opening, closing = pairs.assign.without_start(usual.assign), pairs.between.without_end(usual.between)
        return either(opening.pattern + plain + closing.pattern, plain)


def _quoted_values(opening: str, closing: str) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Ways to read a value where strings have quotes and other values do not: a pattern, its parser, its string end."""
    own = [opening, closing]
    inner = ['"', '"'] if opening == "'" else ["'", "'"]
    # With no delimiters given, strings are read as JSON, escapes and all.
    for delimiters in [[]] * (opening == '"') + [[own], [own, inner]]:
        strings = [f"{escape(left)}.*?{escape(right)}" for left, right in delimiters] or [r'"(?:\\.|[^"\\])*"']
        nested = rf"(?P<nested>[\[{{](?>{'|'.join(strings)}|(?&nested)|[^\[\]{{}}])*+[\]}}])"
        args = {"unquoted_keys": True, "allow_non_json": True} | ({"string_delims": delimiters} if delimiters else {})
        parser = {"value_parser": {"name": "json", "args": args}}
        yield f"(?P<value>{strings[0]}|{nested}|.*?)", parser, closing if delimiters else ""


def _spaces(written: str) -> str:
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
