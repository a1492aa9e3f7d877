"""The closed vocabulary that describes a case. A finding's tier, and the trigger in its id, come from it."""

import marshal
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Message, Tool
from titofuzz.data.finding import Tier
from titofuzz.data.messages import (
    REASONING_FIELDS,
    ROLES,
    STANDARD_SWITCHES,
    arguments_of,
    call_id,
    calls_of,
    is_short_call_id,
    is_text_part,
    media_part,
    reasoning_of,
    text_of,
)
from titofuzz.data.slots import Slot, message_slots, tool_slots
from titofuzz.format.chat_format import per_model
from titofuzz.format.dialect import Dialect
from titofuzz.format.markers import any_of
from titofuzz.models.model import Model


class Part(NamedTuple):
    """One message of a case, or its tool list."""

    slots: list[Slot]
    traits: frozenset[str]
    shape: int
    """A hash of the traits and of all but the values."""


_MAX_PARTS = 10_000
_MAX_PART_BYTES = 4_000


def traits_of(case: Case, model: Model, parts: list[Part] | None = None) -> frozenset[str]:
    dialect = model.dialect
    traits = set(order_traits(case))
    if case.kwargs:
        traits.update(_switch_traits(case, model))
    for part in parts or parts_of(case, model):
        traits |= part.traits
    if case.tools is None and (dialect.needs_tools or ("calls" in traits and dialect.calls_need_tools)):
        traits.add("no-tool-list")
    if "several-rounds" in traits and "id" in dialect.fields_read:
        ids = [str(call["id"]) for message in case.messages for call in calls_of(message) if "id" in call]
        traits.update(["reused-id"] * (len(set(ids)) < len(ids)))
    if not traits.isdisjoint(_lacking_features(model)):
        traits.add(UNSUPPORTED)
    return frozenset(traits)


def parts_of(case: Case, model: Model) -> list[Part]:
    """Most cases differ from an earlier one in a single part, so parts are remembered."""
    known, parts = _known_parts(model), []
    places: list[tuple[int | None, Any]] = [*enumerate(case.messages), (None, case.tools)]
    for place in places[:-1] if case.tools is None else places:
        part = known.get(key := marshal.dumps(place, 2))
        if part is None:
            part = _part(model, *place)
            if len(known) > _MAX_PARTS:
                known.clear()
            if len(key) < _MAX_PART_BYTES:
                known[key] = part
        parts.append(part)
    return parts


@per_model
def _known_parts(_: Model) -> dict[bytes, Part]:
    return {}


def _part(model: Model, index: int | None, value: Any) -> Part:
    dialect, of_text = model.dialect, _text_traits_for(model)
    if index is None:
        slots = tool_slots(value)
        traits = {"tools", *["empty-field"] * (not value), *(it for tool in value for it in tool_traits(tool))}
    else:
        slots, traits = message_slots(value, index), set(message_traits(value, dialect))
    for slot in slots:
        if slot.is_key or slot.field == "name":
            traits.update(key_traits(slot.value) if slot.is_key else name_traits(slot.value))
            traits.update(["keyword"] * (slot.value in dialect.names))
        elif slot.is_text and slot.value:
            is_code = slot.field == "argument" and _INDENTED.fullmatch(slot.value)
            traits |= of_text(slot.value) - {"outer-whitespace"} | {"indentation"} if is_code else of_text(slot.value)
    return Part(slots, frozenset(traits), hash((frozenset(traits), _skeleton(value))))


def _skeleton(value: Any) -> Hashable:
    if type(value) is dict:
        return tuple([(key, repr(it) if key in ("role", "type") else _skeleton(it)) for key, it in value.items()])
    return tuple(map(_skeleton, value)) if type(value) is list else type(value).__name__


@per_model
def _text_traits_for(model: Model) -> Callable[[str], frozenset[str]]:
    return lru_cache(20_000)(lambda text: frozenset(text_traits(text, model)))


@per_model
def _lacking_features(model: Model) -> set[str]:
    dialect = model.dialect
    features = {
        "system": dialect.system,
        "reasoning": dialect.reasoning,
        "calls": dialect.calls,
        "parallel-calls": dialect.parallel_calls,
        "results": dialect.results,
        "text-beside-call": dialect.text_beside_calls,
        "documents": dialect.documents,
    } | ({} if dialect.calls_need_tools else {"tools": dialect.tools})
    return {trait for trait, support in features.items() if not support.usable}


def _switch_traits(case: Case, model: Model) -> Iterator[str]:
    for name, value in case.kwargs.items():
        if name not in model.kwargs or model.kwargs[name] != value:
            known = any(repr((name, value)) == repr(switch) for switch in model.dialect.switches)
            if name == "documents" and _are_documents(value):
                yield "documents"
            elif not known and repr(value) in map(repr, STANDARD_SWITCHES.get(name, ())):
                yield "standard-switch"
            else:
                yield "switch" if known else GUESSED


def _are_documents(value: Any) -> bool:
    has_texts = isinstance(value, list) and all(isinstance(it, dict) and it.keys() == {"title", "text"} for it in value)
    return has_texts and bool(value) and all(isinstance(text, str) for it in value for text in it.values())


_MESSAGE_KEYS = {
    "assistant": {"role", "content", "tool_calls", *REASONING_FIELDS},
    "tool": {"role", "content", "tool_call_id", "name"},
}


def order_traits(case: Case) -> Iterator[str]:
    previous, rounds = "", 0
    users: list[str] = []
    awaited: list[dict[str, Any]] = []
    for message in case.messages:
        role = message["role"]
        if role == "tool":
            call = awaited.pop(0) if awaited else {}
            labels = {"tool_call_id": call.get("id"), "name": call.get("function", {}).get("name")}
            if any(own is not None and message.get(key, own) != own for key, own in labels.items()):
                yield "result-order"
        elif awaited:
            yield "result-order"
        if role in ("system", "developer") and previous:
            yield "late-system"
        elif (role, previous) in (("user", "user"), ("user", "tool"), ("assistant", "assistant")) or (
            role == "assistant" and not users
        ):
            yield "role-order"
        if role == "user":
            users.append(text_of(message))
        if role != "tool":
            awaited = list(calls_of(message))
            rounds += bool(awaited)
        previous = role
    if awaited and previous == "tool":
        yield "result-order"
    counts = {"multi-turn": len(users) > 1, "several-rounds": rounds > 1, "deep": len(case.messages) > 6}
    yield from (trait for trait, present in counts.items() if present)
    if len(set(users)) < len(users):
        yield "repeated-text"


def message_traits(message: Message, dialect: Dialect) -> Iterator[str]:
    role, content, calls = message["role"], message.get("content"), calls_of(message)
    if role not in ROLES or not _MESSAGE_KEYS.get(role, {"role", "content", "name"}).issuperset(message):
        yield GUESSED
    elif role != "tool" and "name" in message:
        yield "speaker-name" if isinstance(message["name"], str) else GUESSED
    if role in ("system", "developer"):
        yield role
    elif role == "tool":
        yield "results"
        if any(name in dialect.fields_read and name not in message for name in ("tool_call_id", "name")):
            yield "omitted-field"
    elif role == "assistant" and len(message) > 2:
        if reasoning_of(message):
            yield "reasoning"
        for name, value in message.items():
            if name not in ("role", "content") and not value:
                yield "empty-field"
            elif name in REASONING_FIELDS and (name != dialect.reasoning_field or not isinstance(value, str)):
                yield GUESSED
    if calls:
        yield from _call_traits(calls, dialect)
        if text_of(message):
            yield "text-beside-call"
        elif content is None or content in ("", []):
            form = "empty" if content is not None else "null" if "content" in message else "missing"
            if form != dialect.content_beside_calls:
                yield "null-content"
            elif content == [] and role not in dialect.roles_in_parts:
                yield "content-form"
            return
    yield from _content_traits(role, content, dialect)


def _content_traits(role: str, content: Any, dialect: Dialect) -> Iterator[str]:
    if content is None:
        yield "null-content"
    elif isinstance(content, str):
        if role in dialect.roles_in_parts:
            yield "content-form"
        if not content:
            yield "empty-text"
    elif isinstance(content, list) and all(is_text_part(part) and len(part) == 2 for part in content):
        if role not in dialect.roles_in_parts or len(content) != 1:
            yield "content-form"
        if not content or not all(part["text"] for part in content):
            yield "empty-text"
    elif isinstance(content, list) and all(_is_usual_part(part, dialect) for part in content):
        yield from ("media", "content-form")
    elif role == "tool" and not (isinstance(content, list) and any(isinstance(part, dict) for part in content)):
        yield "result-value"
    else:
        yield GUESSED


def _is_usual_part(part: Any, dialect: Dialect) -> bool:
    return (is_text_part(part) and len(part) == 2) or any(part == media_part(kind) for kind, _ in dialect.media)


def _call_traits(calls: list[dict[str, Any]], dialect: Dialect) -> Iterator[str]:
    yield "calls"
    if len(calls) > 1:
        yield "parallel-calls"
    for call in calls:
        function = call["function"]
        given, arguments = function.get("arguments"), arguments_of(call)
        if not {"id", "type", "function"}.issuperset(call) or not {"name", "arguments"}.issuperset(function):
            yield GUESSED
        if call.get("type", "function") != "function" or not isinstance(call.get("id", ""), str):
            yield GUESSED
        if not arguments and given not in ({}, "{}"):
            yield GUESSED
        elif isinstance(given, str) != (dialect.arguments == "string"):
            yield "argument-form"
        if any(name in dialect.fields_read and name not in call for name in ("id", "type")):
            yield "omitted-field"
        if "id" in dialect.fields_read and not is_short_call_id(call.get("id", call_id(0))):
            yield "client-id"
        if arguments:
            yield "arguments"
        for value in arguments.values():
            if not value:
                yield "falsy-argument"
            if not isinstance(value, str):
                yield "nested-argument" if isinstance(value, dict | list) else "typed-argument"


SCHEMA_KEYS = {"type", "description", "enum", "default", "nullable", "items", "properties", "required"}
LOOSE_SCHEMA_KEYS = {
    *("anyOf", "oneOf", "allOf", "$ref", "$defs", "additionalProperties"),
    *("title", "const", "format", "pattern", "minimum", "maximum"),
}
_EXTRA_TOOL_FIELDS = {"strict": bool, "return": dict}
"""OpenAI's clients send the first, and `get_json_schema` of transformers writes the second."""
_JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object")


def tool_traits(tool: Tool) -> Iterator[str]:
    function = tool["function"]
    parameters = function.get("parameters", {})
    if tool.keys() != {"type", "function"} or tool["type"] != "function" or not isinstance(parameters, dict):
        yield GUESSED
        return
    for key in function.keys() - {"name", "description", "parameters"}:
        yield "extra-field" if type(function[key]) is _EXTRA_TOOL_FIELDS.get(key) else GUESSED
    if not isinstance(function.get("description", ""), str):
        yield GUESSED
    elif not function.get("description") or not {"properties", "required"}.issubset(parameters):
        yield "omitted-field"
    if parameters:
        yield from _schema_traits(parameters, depth=0)


def _schema_traits(schema: Any, depth: int) -> Iterator[str]:
    if not isinstance(schema, dict) or not (SCHEMA_KEYS | LOOSE_SCHEMA_KEYS).issuperset(schema):
        yield GUESSED
        return
    kind, properties = schema.get("type"), schema.get("properties", {})
    shapes = {"properties": dict, "required": list, "enum": list, "description": str, "items": dict}
    if any(not isinstance(schema.get(key, shape()), shape) for key, shape in shapes.items()):
        yield GUESSED
        return
    if (isinstance(kind, str) and kind not in _JSON_TYPES) or (depth == 0 and kind != "object"):
        yield GUESSED
    unspecified = (kind == "array" and "items" not in schema) or (kind == "object" and depth and not properties)
    if not isinstance(kind, str) or unspecified or not LOOSE_SCHEMA_KEYS.isdisjoint(schema):
        yield "loose-schema"
    if depth:
        yield "parameters"
    if depth and (kind != "string" or not {"type", "description"}.issuperset(schema)):
        yield "rich-schema"
    if "items" in schema:
        yield from _schema_traits(schema["items"], depth + 1)
    for inner in properties.values():
        if isinstance(inner, dict) and not inner.get("description"):
            yield "omitted-field"
        yield from _schema_traits(inner, depth + 1)


_ODD_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\xa0\u200b\u2028\u2029\u2581\ufeff\ufffd\U000f0000-\U0010ffff]")
_IDENTIFIER = re.compile(r"\w+(?:-+\w+)*", re.ASCII)
_FUNCTION_NAME = re.compile(r"\w+(?:[.\-]+\w+)*", re.ASCII)
_INDENTED = re.compile(r"[ \t]+\S(?:.*\S)?\n?", re.DOTALL)
_PUNCTUATION = re.compile(r"[^\w ]")
_LONG_TEXT = 32


def name_traits(name: str) -> Iterator[str]:
    if not _FUNCTION_NAME.fullmatch(name):
        yield "odd-name"
    elif "-" in name or "." in name:
        yield "punctuated-name"


def key_traits(key: str) -> Iterator[str]:
    if not _IDENTIFIER.fullmatch(key):
        yield "odd-name"
    elif key in SCHEMA_KEYS or key == "name" or hasattr(dict, key):
        yield "reserved-name"
    elif "-" in key:
        yield "punctuated-name"


def text_traits(text: str, model: Model) -> Iterator[str]:
    dialect = model.dialect
    markers = _markers(dialect.markers, dialect.separators)
    if markers.search(text) or model.spells_control_token(text):
        yield "marker-text"
    if text != text.strip():
        yield "outer-whitespace"
    if not text.isascii():
        yield "non-ascii"
    if _ODD_CHARACTER.search(text) or not (text.isascii() or _is_usual_unicode(text)):
        yield "odd-unicode"
    if _PUNCTUATION.search(text):
        yield "punctuation"
    if len(text) > _LONG_TEXT:
        yield "long-text"
    if any(keyword in text for keyword in dialect.keywords if len(keyword) > 1):
        yield "keyword"


def _is_usual_unicode(text: str) -> bool:
    """Composed, and with no full-width letters or ligatures. Full-width punctuation is ordinary in East Asian text."""
    folded = (char for char in set(text) if unicodedata.normalize("NFKC", char) != char)
    return unicodedata.is_normalized("NFC", text) and all(unicodedata.category(char)[0] in "PM" for char in folded)


@cache
def _markers(markers: tuple[str, ...], separators: tuple[str, ...]) -> re.Pattern[str]:
    # The template's next character may complete a marker that lacks its last one.
    unfinished = [marker[:-1] for marker in markers if len(marker) > 3 and not marker[0].isalnum()]
    return any_of(
        [*markers, *unfinished, *(separator.strip() for separator in separators if len(separator.strip()) > 2)]
    )


WIRE = frozenset(
    {
        *("content-form", "null-content", "argument-form", "empty-field", "empty-text", "omitted-field"),
        *("developer", "late-system", "role-order", "result-order", "result-value", "loose-schema"),
        *("no-tool-list", "speaker-name", "extra-field", "client-id", "reused-id"),
        *("standard-switch", "documents", "media"),
    }
)
GUESSED = "guessed"
"""A key, role, part or variable that no standard has. Its value is a guess from the template's source."""
HOSTILE = frozenset({"marker-text", "outer-whitespace", "odd-unicode", "odd-name", GUESSED})
UNSUPPORTED = "unsupported"
"""A feature that the template refuses or wholly ignores."""
UNUSUAL = WIRE | HOSTILE | {UNSUPPORTED}


def tier_of(traits: Iterable[str]) -> Tier:
    return "hostile" if not HOSTILE.isdisjoint(traits) else "plain" if WIRE.isdisjoint(traits) else "wire"
