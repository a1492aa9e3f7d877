"""Small edits that turn a plain conversation into a harder one for one model.

Draws, the ladder and mutation all use these, so a new kind of input is one entry in `TWISTS`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from titofuzz.data.case import REMOVE, Case, Message, Path, Tool, to_json
from titofuzz.data.finding import Tier
from titofuzz.data.messages import (
    arguments_of,
    as_parts,
    calls_of,
    make_call,
    make_result,
    make_tool,
    media_part,
    say,
    with_fresh_ids,
)
from titofuzz.data.slots import slots_of
from titofuzz.format.dialect import Dialect, Support
from titofuzz.strategies import texts
from titofuzz.strategies.tools import (
    ARGUMENT_VALUES,
    LOOSE_SCHEMAS,
    PARAMETER_NAMES,
    PARAMETER_SCHEMAS,
    with_definitions,
)

_MAX_COUNT = 64
DOCUMENTS = [{"title": "t", "text": "d"}, {"title": "u", "text": "e"}]
_CODE = ("    return x", "\tif x:\n\t\ty()\n", "print('a', \"b\\n\")")


@dataclass(frozen=True)
class Twist:
    tier: Tier
    sites: Callable[[Case], list[Path]]
    values: Callable[[Any, Dialect], Sequence[Any]]
    """What may replace the value at a site."""
    in_ladder: int | None = None
    """How many of those the ladder takes at each site, if not as many as for others of its tier."""
    is_bulky: bool = False
    """It makes a case many times as costly. Only draws use it, since the ladder has such shapes of its own."""

    def apply(self, case: Case, dialect: Dialect, site: int, value: int) -> Case:
        """Any two numbers pick a site and a value. A case with no place for the twist comes back as it is."""
        sites = self.sites(case)
        path = sites[site % len(sites)] if sites else None
        values = self.values(case.get(path), dialect) if path else ()
        return case.put(path, values[value % len(values)]) if path and values else case


def _texts(case: Case) -> list[Path]:
    return [slot.path for slot in slots_of(case) if slot.is_text and slot.value and slot.field != "detail"]


def _texts_and_descriptions(case: Case) -> list[Path]:
    return _texts(case) + [slot.path for slot in slots_of(case) if slot.describes_parameter]


def _messages(keep: Callable[[Message], Any], *inside: str) -> Callable[[Case], list[Path]]:
    return lambda case: [("messages", at, *inside) for at, message in enumerate(case.messages) if keep(message)]


def _calls(*inside: str) -> Callable[[Case], list[Path]]:
    return lambda case: [
        ("messages", at, "tool_calls", number, *inside)
        for at, message in enumerate(case.messages)
        for number in range(len(calls_of(message)))
    ]


def _fields(field: str, holder: bool = False) -> Callable[[Case], list[Path]]:
    return lambda case: [slot.path[:-1] if holder else slot.path for slot in slots_of(case) if slot.field == field]


def _root(name: str) -> Callable[[Case], list[Path]]:
    return lambda _: [(name,)]


def _optional_fields(case: Case) -> list[Path]:
    holders = [*_calls()(case), *_messages(lambda message: message["role"] == "tool")(case)]
    found = [(*at, key) for at in holders for key in ("id", "type", "tool_call_id", "name") if key in case.get(at)]
    for index, tool in enumerate(case.tools or ()):
        at = ("tools", index, "function")
        found += [(*at, key) for key in ("description", "parameters") if key in tool["function"]]
        if isinstance(parameters := tool["function"].get("parameters"), dict):
            found += [(*at, "parameters", key) for key in ("required", "properties") if key in parameters]
    described = [at for at in _fields("parameter")(case) if isinstance(case.get(at), dict)]
    return found + [(*at, "description") for at in described if "description" in case.get(at)]


def _renamed(names: Callable[[Dialect], Sequence[str]]) -> Callable[[Any, Dialect], Sequence[Any]]:
    def values(holder: Any, dialect: Dialect) -> Sequence[Any]:
        if not isinstance(holder, dict):
            return ()
        (_, first), *rest = holder.items()
        return [{name: first, **dict(rest)} for name in names(dialect) if name not in holder]

    return values


def _special_names(dialect: Dialect) -> Sequence[str]:
    return (*PARAMETER_NAMES[5:], "max-age", *dialect.names)


def _parameter_lists(case: Case) -> list[Path]:
    return list(dict.fromkeys(_fields("parameter", holder=True)(case)))


def _with_special_parameter(properties: dict[str, Any], dialect: Dialect) -> Sequence[Any]:
    return [{name: {"type": "string", "description": "d"}, **properties} for name in _special_names(dialect)]


def _other_content_form(content: Any, _: Dialect) -> Sequence[Any]:
    if isinstance(content, str):
        return [as_parts(content), as_parts(content, "y")]
    return ["".join(str(part.get("text", "a")) for part in content if isinstance(part, dict))]


def _other_argument_form(function: dict[str, Any], _: Dialect) -> Sequence[Any]:
    arguments = function.get("arguments", {})
    if not isinstance(arguments, str):
        return [{**function, "arguments": to_json(arguments)}]
    return [{**function, "arguments": arguments_of({"function": function})}]


def _empty_forms(message: Message, dialect: Dialect) -> Sequence[Message]:
    extras: list[Message] = [{dialect.reasoning_field: None}, {dialect.reasoning_field: ""}]
    if not calls_of(message):
        extras = [{"tool_calls": []}, {"tool_calls": None}, *extras]
        return [message | extra for extra in extras]
    missing = {key: value for key, value in message.items() if key != "content"}
    return [{**message, "content": None}, missing, {**message, "content": ""}, *(message | extra for extra in extras)]


def _inserted(role: str) -> Callable[[Any, Dialect], Sequence[Any]]:
    def values(messages: list[Message], dialect: Dialect) -> Sequence[Any]:
        extra = dialect.express_message(say(role, "w"))
        gaps = (at for at in range(len(messages), -1, -1) if at == len(messages) or messages[at]["role"] != "tool")
        return [[*messages[:at], extra, *messages[at:]] for at in gaps]

    return values


def _disordered_results(messages: list[Message], _: Dialect) -> Sequence[Any]:
    def variants() -> Iterator[list[Message]]:
        for at in range(len(messages) - 1):
            if messages[at]["role"] == messages[at + 1]["role"] == "tool":
                swapped = [*messages[:at], messages[at + 1], messages[at], *messages[at + 2 :]]
                yield swapped
                # Clients that follow OpenAI's API label a result by its id alone.
                yield [{key: it[key] for key in it if (it["role"], key) != ("tool", "name")} for it in swapped]

    return list(variants())


def _root_with_calls(case: Case) -> list[Path]:
    return [("messages",)] if any(map(calls_of, case.messages)) else []


def _with_function_named(messages: list[Message], dialect: Dialect) -> Sequence[Any]:
    """The first call and its result get a name with punctuation, or one that the template knows."""
    at = next(at for at, message in enumerate(messages) if calls_of(message))
    is_named = [message["role"] == "tool" and "name" in message for message in messages[at + 1 : at + 2]]
    variants = []
    for name in ("send-mail", "files.read", *dialect.names):
        renamed = Case(messages).put(("messages", at, "tool_calls", 0, "function", "name"), name)
        variants.append((renamed.put(("messages", at + 1, "name"), name) if any(is_named) else renamed).messages)
    return variants


def _with_call_markup(_: Any, dialect: Dialect) -> Sequence[str]:
    """What could end an argument early: the markers that no plain chat has, closing tags first."""
    chat = "".join((*dialect.separators, *dialect.think_markup))
    markers = [marker for marker in dialect.markers if marker not in chat]
    return [f"x{marker}y" for marker in sorted(markers, key=lambda it: not it.startswith("</"))]


def _repeated(messages: list[Message], _: Dialect) -> Sequence[Any]:
    """Every user says the same, which fools a template that finds a message by comparing it."""
    first = next(message for message in messages if message["role"] == "user")
    return [[first if message["role"] == "user" else message for message in messages]]


def _with_round_repeated(messages: list[Message], _: Dialect) -> Sequence[Any]:
    """An agent that is stuck makes the same calls and gets the same results, and some templates tell it so."""
    start = next(at for at, message in enumerate(messages) if calls_of(message))
    end = next((at for at in range(start + 1, len(messages)) if messages[at]["role"] != "tool"), len(messages))
    if end == start + 1 or len(messages) > _MAX_COUNT:
        return []
    return [with_fresh_ids([*messages[:end], *messages[start:end] * again, *messages[end:]]) for again in (1, 2)]


def _counts(dialect: Dialect) -> list[int]:
    """Some sizes, and one past each count that the template may compare with."""
    return sorted({4, 9, *(number + 1 for number in dialect.numbers if number <= _MAX_COUNT)})


def _deepened(messages: list[Message], dialect: Dialect) -> Sequence[Any]:
    """Plain exchanges before the first user turn."""
    first = next((at for at, message in enumerate(messages) if message["role"] == "user"), 0)
    if len(messages) > _MAX_COUNT or dialect.multi_turn is Support.REFUSED:
        return []
    exchanges = [say(role, f"{role[0]}{number}") for number in range(_MAX_COUNT + 1) for role in ("user", "assistant")]
    added = (map(dialect.express_message, exchanges[: 2 * count]) for count in _counts(dialect))
    return [[*messages[:first], *it, *messages[first:]] for it in added]


def _with_more_calls(messages: list[Message], dialect: Dialect) -> Sequence[Any]:
    """The first turn with calls gets more, each answered if its own are."""
    at = next(at for at, message in enumerate(messages) if calls_of(message))
    is_answered = [message["role"] for message in messages[at + 1 : at + 2]] == ["tool"]
    variants = []
    for count in _counts(dialect) if dialect.parallel_calls.usable and len(messages) < _MAX_COUNT else ():
        calls = [make_call("g", {"x": f"v{number}"}, 90_000 + 100 * len(messages) + number) for number in range(count)]
        calling = dialect.express_message(messages[at] | {"tool_calls": calls})["tool_calls"] + calls_of(messages[at])
        results = [dialect.express_message(make_result(it, f"r{it['id']}")) for it in calls if is_answered]
        variants.append([*messages[:at], messages[at] | {"tool_calls": calling}, *results, *messages[at + 1 :]])
    return variants


def _with_more_tools(tools: list[Tool] | None, dialect: Dialect) -> Sequence[Any]:
    if not tools or len(tools) > _MAX_COUNT:
        return []
    names = (f"g{len(tools)}_{number}" for number in range(_MAX_COUNT + 1))
    more = [make_tool(name, "e", {}, []) for name in names]
    return [tools + more[:count] for count in _counts(dialect)]


def _ending_in_call(messages: list[Message], _: Dialect) -> Sequence[Any]:
    return [messages[: at + 1] for at, message in enumerate(messages) if calls_of(message)]


def _schemas(schemas: Sequence[dict[str, Any]]) -> Callable[[Any, Dialect], Sequence[Any]]:
    return lambda _, __: [{**schema, "description": "d"} for schema in schemas]


def _schema_roots(case: Case) -> list[Path]:
    return [path[:-1] for path in _parameter_lists(case)]


def _with_loose_schema(parameters: dict[str, Any], _: Dialect) -> Sequence[Any]:
    properties = parameters["properties"]
    loosened = (properties | {next(iter(properties)): {**it, "description": "d"}} for it in LOOSE_SCHEMAS)
    return [with_definitions(parameters | {"properties": it}) for it in loosened]


def _with_client_ids(messages: list[Message], dialect: Dialect) -> Sequence[Any]:
    """Ids as servers mint them, ids that start again in every turn, and no labels at all."""
    forms = ["call_Qm7vT2xKp9LwZ4nRb8sYd3H{at}{number}", "chatcmpl-tool-9f2c{at}{number}", "call0000{number}", None]
    return [_relabelled(messages, form) for form in forms] if dialect.fields_read else []


def _relabelled(messages: list[Message], form: str | None) -> list[Message]:
    ids: dict[str, str | None] = {}
    relabelled = []
    for at, message in enumerate(messages):
        if calls := calls_of(message):
            ids = {str(it.get("id")): form and form.format(at=at, number=number) for number, it in enumerate(calls)}
            calls = [_without_none(it | {"id": ids[str(it.get("id"))]}) for it in calls]
            message = message | {"tool_calls": calls}
        elif message["role"] == "tool":
            labels = {"tool_call_id": ids.get(str(message.get("tool_call_id"))), "name": None}
            message = {key: it for key, it in message.items() if key not in labels} | _without_none(labels)
        relabelled.append(message)
    return relabelled


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


def _with_media(content: Any, dialect: Dialect) -> Sequence[Any]:
    texts = as_parts(content) if isinstance(content, str) else content
    parts = [media_part(kind) for kind, _ in dialect.media]
    return [*([part, *texts] for part in parts), *([part, part, *texts, part] for part in parts)]


def _has_text_result(message: Message) -> bool:
    return message["role"] == "tool" and isinstance(message.get("content"), str)


def _has_role(role: str) -> Callable[[Message], bool]:
    return lambda message: message["role"] == role and "content" in message


def _has_content(message: Message) -> bool:
    return bool(message.get("content")) and isinstance(message["content"], str | list)


TWISTS: dict[str, Twist] = {
    "switch": Twist("plain", _root("kwargs"), lambda old, it: [old | {name: value} for name, value in it.switches]),
    "argument-value": Twist(
        "plain", _fields("key"), lambda _, it: (*ARGUMENT_VALUES, *(n for n in it.numbers if n > 9))
    ),
    "code-argument": Twist("plain", _fields("key"), lambda *_: _CODE),
    "argument-name": Twist("plain", _fields("key", holder=True), _renamed(_special_names)),
    "parameter-name": Twist("plain", _parameter_lists, _with_special_parameter),
    "function-name": Twist("plain", _root_with_calls, _with_function_named),
    "schema": Twist("plain", _fields("parameter"), _schemas(PARAMETER_SCHEMAS)),
    "punctuation": Twist("plain", _texts, lambda *_: texts.PUNCTUATED),
    "keyword": Twist("plain", _texts_and_descriptions, texts.with_keywords),
    "length": Twist("plain", _texts, texts.lengthened),
    "repetition": Twist("plain", _root("messages"), _repeated),
    "repeated-round": Twist("plain", _root_with_calls, _with_round_repeated),
    "depth": Twist("plain", _root("messages"), _deepened, is_bulky=True),
    "width": Twist("plain", _root_with_calls, _with_more_calls, is_bulky=True),
    "more-tools": Twist("plain", _root("tools"), _with_more_tools, is_bulky=True),
    "pending-call": Twist("plain", _root_with_calls, _ending_in_call),
    "content-form": Twist("wire", _messages(_has_content, "content"), _other_content_form),
    "argument-form": Twist("wire", _calls("function"), _other_argument_form),
    "empty-field": Twist("wire", _messages(_has_role("assistant")), _empty_forms),
    "empty-text": Twist("wire", _texts, lambda *_: [""]),
    "no-tools": Twist("wire", _root("tools"), lambda *_: [[]]),
    "developer": Twist("wire", _messages(_has_role("system"), "role"), lambda *_: ["developer"]),
    "speaker": Twist("wire", _messages(_has_role("user")), lambda message, _: [message | {"name": "sam"}]),
    "late-system": Twist("wire", _root("messages"), _inserted("system")),
    "extra-user": Twist("wire", _root("messages"), _inserted("user")),
    "extra-assistant": Twist("wire", _root("messages"), _inserted("assistant")),
    "result-order": Twist("wire", _root("messages"), _disordered_results),
    "result-value": Twist(
        "wire",
        _messages(_has_role("tool"), "content"),
        lambda *_: [{"k": "x"}, ["x", "y"], 4, {"content": "x", "k": "y"}],
    ),
    "omission": Twist("wire", _optional_fields, lambda *_: [REMOVE]),
    "loose-schema": Twist("wire", _schema_roots, _with_loose_schema, in_ladder=len(LOOSE_SCHEMAS)),
    "call-id": Twist("wire", _root_with_calls, _with_client_ids),
    "standard-switch": Twist(
        "wire", _root("kwargs"), lambda old, it: [old | {name: value} for name, value in it.unlisted_switches]
    ),
    "documents": Twist("wire", _root("kwargs"), lambda old, it: [old | {"documents": DOCUMENTS}] * it.documents.usable),
    "media": Twist("wire", _messages(_has_content, "content"), _with_media),
    "json-result": Twist("plain", _messages(_has_text_result, "content"), lambda *_: ['{"k": "x"}']),
    "whitespace": Twist("hostile", _texts, texts.with_outer_whitespace),
    "marker": Twist("hostile", _texts, texts.with_markers),
    "argument-marker": Twist("hostile", _fields("key"), _with_call_markup, in_ladder=12),
    "look-alike": Twist("hostile", _texts, texts.with_look_alikes),
    "unicode": Twist("hostile", _texts, texts.with_odd_unicode),
    "odd-name": Twist("hostile", _fields("key", holder=True), _renamed(lambda it: ['a"b', "a b", *it.markers[:3]])),
}
