"""The ways in which rows depart from the message format that templates read, and how to undo each.

An audit reports a departure if the template would render the row otherwise without it. `--repair` undoes them all.
No conversion drops a text: a key that it does not know stays on the message, part or call that takes its place.
"""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import count, groupby
from typing import Any, NamedTuple

from titofuzz.audit.dataset.shapes import ROLE_NAMES
from titofuzz.audit.files.rows import parse_json
from titofuzz.audit.symptoms import DataFault
from titofuzz.data.case import Case, Message
from titofuzz.data.messages import REASONING_FIELDS, ROLES, call_id, calls_of, is_text_part, say
from titofuzz.format.dialect import Dialect

_REPAIR = "`titofuzz audit --repair FILE` writes the rows converted. The rest of this audit reads them so."
_RESPONSES_ITEMS = ("function_call", "function_call_output", "reasoning")
_RESPONSES_TEXTS = ("input_text", "output_text", "summary_text", "reasoning_text")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking")
_BOOKKEEPING = ("type", "id", "status", "signature", "cache_control", "encrypted_content")
"""What an API adds to an item or block for its own use."""


class Context(NamedTuple):
    dialect: Dialect
    structs: Collection[str] = ()
    """The fields that Arrow stores as structs."""


class Conversion(NamedTuple):
    apply: Callable[[Case, Context], Case]
    done: str
    """What `--repair` says that it did."""
    fault: DataFault | None = None


def _fault(kind: str, summary: str) -> DataFault:
    return DataFault(kind, summary, _REPAIR, "your-code")


def _each_message(case: Case, convert: Callable[[Message], Message]) -> Case:
    return case.with_messages(list(map(convert, case.messages)))


def _without(entry: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in keys}


def _type_of(part: Any) -> Any:
    return part.get("type") if isinstance(part, dict) else None


def _parts_of(message: Message) -> list[Any]:
    return content if isinstance(content := message.get("content"), list) else []


def _function_of(entry: Any) -> dict[str, Any]:
    """Of a tool or call, with or without its wrapper."""
    function = entry.get("function") or entry if isinstance(entry, dict) else None
    return function if isinstance(function, dict) else {}


# Nulls


def drop_nulls(case: Case, context: Context) -> Case:
    """A null argument may be meant. It is padding only where Arrow has been, and its tool does not require it."""
    if "None" not in repr((case.messages, case.tools or (), case.kwargs)):
        return case
    # Only Arrow gives a user's message the key for calls, so such a row is the dump of a table.
    is_dump = any(it.get("tool_calls", ()) is None and it.get("role") == "user" for it in case.messages)
    structs = {"arguments", "input", "content", "parameters"} if is_dump and not context.structs else context.structs
    keeps_defaults = {"parameters", "input_schema"}.isdisjoint(structs)
    tools = case.tools and _denulled(case.tools, ("default", "const") if keeps_defaults else ())
    required: dict[str, Any] = {}
    for function in map(_function_of, tools or ()):
        schema = function.get("parameters") or function.get("input_schema")
        required[str(function.get("name"))] = schema.get("required") if isinstance(schema, dict) else None

    def cleaned(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(cleaned, value))
        if not isinstance(value, dict):
            return value
        entry = {key: item for key, item in value.items() if item is not None}
        for key, item in entry.items():
            if key in ("arguments", "input", "content") and isinstance(item, dict):
                wanted = required.get(str(entry.get("name"))) if key != "content" else None
                entry[key] = _denulled(item, wanted if isinstance(wanted, list) else ()) if key in structs else item
            elif key != "content" or entry.get("role") != "tool" or key in structs or _type_of(_first(item)):
                entry[key] = cleaned(item)
        return entry

    messages = [cleaned(it) | ({"content": None} if _is_null_turn(it) else {}) for it in case.messages]
    kwargs = {name: cleaned(value) for name, value in case.kwargs.items() if value is not None or not structs}
    return Case(messages, tools, kwargs)


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None


def _is_null_turn(message: Message) -> bool:
    return message.get("content", "") is None and message.get("role") is not None


def _denulled(value: Any, kept: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {key: _denulled(item, kept) for key, item in value.items() if item is not None or key in kept}
    return [_denulled(item, kept) for item in value] if isinstance(value, list) else value


# Other APIs' formats


def _call(name: Any, arguments: Any, id: Any, rest: dict[str, Any]) -> dict[str, Any]:
    function = {"name": name, "arguments": _parsed({} if arguments is None else arguments)}
    return ({} if id is None else {"id": id}) | {"type": "function", "function": function} | rest


def _parsed(arguments: Any) -> Any:
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            if isinstance(value := json.loads(arguments or "{}"), dict):
                return value
    return arguments


def flattened(content: Any) -> Any:
    """A list of nothing but text parts, as one text."""
    is_plain = isinstance(content, list) and all(is_text_part(it) and len(it) == 2 for it in content)
    return "\n".join(it["text"] for it in content) if is_plain else content


def _in_dialect(messages: list[Message], context: Context) -> list[Message]:
    return [context.dialect.express_message(it) if _is_expressible(it) else it for it in messages]


def _is_expressible(message: Message) -> bool:
    calls = calls_of(message)
    return (
        isinstance(message.get("role"), str)
        and isinstance(calls, list)
        and all(isinstance(it, dict) and "function" in it and "arguments" in _function_of(it) for it in calls)
    )


def from_anthropic(case: Case, context: Context) -> Case:
    tools = case.tools and [_anthropic_tool(tool) for tool in case.tools]
    has_blocks = any(_type_of(part) in _ANTHROPIC_BLOCKS for it in case.messages for part in _parts_of(it))
    if not has_blocks and tools == case.tools:
        return case
    messages = [made for message in case.messages for made in _anthropic_messages(message)]
    return Case(_in_dialect(with_labelled_results(messages, ("name",)), context), tools, case.kwargs)


def _anthropic_tool(tool: Any) -> Any:
    if not isinstance(tool, dict) or "input_schema" not in tool:
        return tool
    function = _without(tool, "input_schema", "type", "cache_control") | {"parameters": tool["input_schema"]}
    return {"type": "function", "function": function}


def _anthropic_messages(message: Message) -> Iterator[Message]:
    """Results are messages of their own, so one turn may become several."""
    if not _parts_of(message):
        yield message
    for is_result, blocks in groupby(_parts_of(message), lambda block: _type_of(block) == "tool_result"):
        made = _without(message, "content")
        if is_result:
            for block in blocks:
                answers = {"tool_call_id": block["tool_use_id"]} if "tool_use_id" in block else {}
                rest = _without(block, "tool_use_id", "content", *_BOOKKEEPING)
                yield made | say("tool", _anthropic_content(block.get("content") or ""), **answers) | rest
            continue
        parts = []
        for block in blocks:
            if _type_of(block) == "tool_use":
                rest = _without(block, "name", "input", *_BOOKKEEPING)
                call = _call(block.get("name"), block.get("input"), block.get("id"), rest)
                made["tool_calls"] = [*calls_of(made), call]
            elif _type_of(block) == "thinking" and isinstance(block.get("thinking"), str):
                made = _with_reasoning(made, block["thinking"]) | _without(block, "thinking", *_BOOKKEEPING)
            else:
                parts.append(block)
        yield say(message.get("role", ""), _anthropic_content(parts)) | made


def _anthropic_content(blocks: Any) -> Any:
    if not isinstance(blocks, list):
        return blocks
    return flattened([_without(it, "cache_control") if isinstance(it, dict) else it for it in blocks])


def _with_reasoning(message: Message, text: str) -> Message:
    joined = "\n".join(filter(None, (message.get("reasoning_content"), text)))
    return message | {"reasoning_content": joined} if joined else message


def from_responses(case: Case, context: Context) -> Case:
    """What the model did in one turn is several items there, and one message here."""
    if not any(map(_is_responses_item, case.messages)):
        return case
    messages: list[Message] = []
    for item in case.messages:
        kind, last = item.get("type"), messages[-1] if messages else {}
        if kind == "function_call_output":
            answers = {"tool_call_id": item["call_id"]} if "call_id" in item else {}
            rest = _without(item, "call_id", "output", *_BOOKKEEPING)
            messages.append(say("tool", _responses_content(item.get("output")), **answers) | rest)
        elif kind in ("function_call", "reasoning"):
            goes_on = last.get("role") == "assistant" and (kind == "function_call" or not last.get("content"))
            messages.append(_with_item(messages.pop() if goes_on else say("assistant", ""), item))
        else:
            made = _without(item, *_BOOKKEEPING) if "role" in item else item
            made = made | {"content": _responses_content(item.get("content"))}
            goes_on = made.get("role") == last.get("role") == "assistant" and not last.get("content")
            messages.append(messages.pop() | made if goes_on else made)
    tools = case.tools and list(map(_wrapped_tool, case.tools))
    return Case(_in_dialect(with_labelled_results(messages, ("name",)), context), tools, case.kwargs)


def _is_responses_item(item: Message) -> bool:
    is_typed = item.get("type") in _RESPONSES_ITEMS and not item.get("role")
    return is_typed or any(_type_of(part) in (*_RESPONSES_TEXTS, "input_image") for part in _parts_of(item))


def _with_item(message: Message, item: dict[str, Any]) -> Message:
    if item["type"] == "function_call":
        rest = _without(item, "name", "arguments", "call_id", *_BOOKKEEPING)
        call = _call(item.get("name"), item.get("arguments"), item.get("call_id"), rest)
        return message | {"tool_calls": [*calls_of(message), call]}
    rest = _without(item, "summary", "content", *_BOOKKEEPING)
    for key in ("summary", "content"):
        text = _responses_content(item.get(key) or "")
        message = _with_reasoning(message, text) if isinstance(text, str) else message | {f"reasoning_{key}s": text}
    return message | rest


def _responses_content(content: Any) -> Any:
    def part_for(part: Any) -> Any:
        if _type_of(part) in _RESPONSES_TEXTS:
            return {key: value for key, value in part.items() if value != []} | {"type": "text"}
        if _type_of(part) == "input_image":
            return {"type": "image", "url": part.get("image_url")} | _without(part, "type", "image_url", "detail")
        return part

    return flattened(list(map(part_for, content))) if isinstance(content, list) else content


def from_function_calls(case: Case, context: Context) -> Case:
    """OpenAI's first format: one `function_call` to a message, and results under the role `function`."""
    if not any(isinstance(it.get("function_call"), dict) for it in case.messages):
        return case
    numbers = count(1)

    def converted(message: Message) -> Message:
        if not isinstance(function := message.get("function_call"), dict):
            return message | {"role": "tool"} if message.get("role") == "function" else message
        rest = _without(function, "name", "arguments")
        call = _call(function.get("name"), function.get("arguments"), call_id(next(numbers)), rest)
        content = message.get("content") or ""
        return _without(message, "function_call") | {"content": content, "tool_calls": [*calls_of(message), call]}

    messages = with_labelled_results(list(map(converted, case.messages)), ("tool_call_id",))
    return Case(_in_dialect(messages, context), case.tools and list(map(_wrapped_tool, case.tools)), case.kwargs)


# Names and wrappers


def standard_roles(case: Case, _: Context) -> Case:
    def renamed(message: Message) -> Message:
        name = str(message.get("role")).strip().lower()
        role = ROLE_NAMES.get(name, name)
        return message | {"role": role} if role in ROLES else message

    return _each_message(case, renamed)


def standard_keys(case: Case, _: Context) -> Case:
    def renamed(message: Message) -> Message:
        for wanted, others in (("role", ()), ("content", ("text", "value"))):
            key = next((it for it in message if it != wanted and str(it).strip().lower() in (wanted, *others)), None)
            if key and message.get(wanted) is None and isinstance(message[key], str | list):
                message = _without(message, key) | {wanted: message[key]}
        return message

    return _each_message(case, renamed)


def wrap_functions(case: Case, _: Context) -> Case:
    def wrapped(message: Message) -> Message:
        if not (calls := message.get("tool_calls")):
            return message
        calls = parse_json(calls, "tool_calls") if isinstance(calls, str) else calls
        listed = calls if isinstance(calls, list) else [calls] * (calls is not None)
        return message | {"tool_calls": list(map(_wrapped_call, listed))}

    return Case(list(map(wrapped, case.messages)), case.tools and list(map(_wrapped_tool, case.tools)), case.kwargs)


def _wrapped_call(call: Any) -> Any:
    call = parse_json(call, "a call") if isinstance(call, str) else call
    if not isinstance(call, dict) or "function" in call:
        return call
    function = {key: call[key] for key in ("name", "arguments") if key in call}
    return _without(call, "name", "arguments") | {"type": "function", "function": function}


def _wrapped_tool(tool: Any) -> Any:
    tool = parse_json(tool, "a tool") if isinstance(tool, str) else tool
    if not isinstance(tool, dict) or "function" in tool or "input_schema" in tool:
        return tool
    return {"type": "function", "function": _without(tool, "type") if tool.get("type") == "function" else tool}


# Results


def rounds_of(messages: Sequence[Message]) -> Iterator[tuple[int, list[int]]]:
    """The place of each message that results follow, and their places."""
    for is_result, run in groupby(range(len(messages)), lambda at: messages[at].get("role") == "tool"):
        if is_result:
            places = list(run)
            yield places[0] - 1, places


def _calls_before(messages: Sequence[Message], at: int) -> list[dict[str, Any]]:
    calls = calls_of(messages[at]) if at >= 0 else []
    return [it for it in calls if isinstance(it, dict)] if isinstance(calls, list) else []


def with_labelled_results(messages: list[Message], labels: Collection[str]) -> list[Message]:
    """Gives each result the `name` or `tool_call_id` of its call, which is found by id or else by place."""
    messages = list(messages)
    for at, places in rounds_of(messages):
        calls = _calls_before(messages, at)
        for place, next_call in zip(places, calls, strict=False):
            id = messages[place].get("tool_call_id")
            call = next_call if id is None else next((it for it in calls if it.get("id") == id), {})
            known = {"tool_call_id": call.get("id"), "name": _function_of(call).get("name")}
            missing = {key: known[key] for key in labels if known[key] and not messages[place].get(key)}
            messages[place] = messages[place] | missing
    return messages


def results_in_call_order(case: Case, _: Context) -> Case:
    messages = list(case.messages)
    for at, places in rounds_of(messages):
        calls, results = _calls_before(messages, at), [messages[place] for place in places]
        ids, names = [it.get("id") for it in calls], [_function_of(it).get("name") for it in calls]
        for key, order in (("tool_call_id", ids), ("name", names)):
            if all(it.get(key) is not None and order.count(it[key]) == 1 for it in results):
                messages[places[0] : places[-1] + 1] = sorted(results, key=lambda it: order.index(it[key]))
                break
    return case.with_messages(messages)


# The template's own form


def arguments_in_dialect(case: Case, context: Context) -> Case:
    def converted(message: Message) -> Message:
        if not calls_of(message):
            return message
        calls = [
            call | {"function": call["function"] | {"arguments": _parsed(call["function"].get("arguments") or {})}}
            for call in calls_of(message)
        ]
        expressed = context.dialect.express_message(say("assistant", "", tool_calls=calls))
        return message | {"tool_calls": expressed["tool_calls"]}

    return _each_message(case, converted)


def content_in_dialect(case: Case, context: Context) -> Case:
    """Text as a string or as parts, whichever the template reads, and no empty field that it may trip over."""

    def converted(message: Message) -> Message:
        content = flattened(message.get("content"))
        if message["role"] == "tool" and not isinstance(content, str | None) and not _type_of(_first(content)):
            content = json.dumps(content, ensure_ascii=False)
        if content is None and calls_of(message):
            content = ""
        expressed = context.dialect.express_message(say(message["role"], content, **_only_calls(message)))
        rest = {key: value for key, value in message.items() if key != "content" and value not in ([], "")}
        return {key: expressed[key] for key in ("role", "content") if key in expressed} | rest

    return _each_message(case, converted)


def _only_calls(message: Message) -> dict[str, Any]:
    return {"tool_calls": message["tool_calls"]} if calls_of(message) and _is_expressible(message) else {}


def reasoning_in_dialect(case: Case, context: Context) -> Case:
    wanted = context.dialect.reasoning_field

    def renamed(message: Message) -> Message:
        key = next((it for it in REASONING_FIELDS if message.get(it)), wanted)
        return message if message.get(wanted) or key == wanted else _without(message, key) | {wanted: message[key]}

    return _each_message(case, renamed)


def developer_as_system(case: Case, _: Context) -> Case:
    return _each_message(case, lambda it: it | {"role": "system"} if it["role"] == "developer" else it)


def label_results(case: Case, context: Context) -> Case:
    numbers, reads = count(1), context.dialect.fields_read
    has_ids = any(it.get("tool_call_id") or any("id" in call for call in calls_of(it)) for it in case.messages)

    def with_ids(message: Message) -> Message:
        calls = [{"id": call_id(next(numbers))} | call for call in calls_of(message)]
        return message | {"tool_calls": calls} if calls else message

    case = _each_message(case, with_ids) if not has_ids and reads & {"id", "tool_call_id"} else case
    return case.with_messages(with_labelled_results(case.messages, reads & {"tool_call_id", "name"}))


CONVERSIONS = (
    Conversion(
        drop_nulls,
        "removed nulls",
        _fault("arrow-nulls", "nulls, such as Arrow adds for the keys of other rows, reach the ids"),
    ),
    Conversion(
        standard_keys,
        "renamed keys to role and content",
        _fault("key-names", "a message has its text or role under a key that the template does not read"),
    ),
    Conversion(
        from_responses,
        "converted Responses items",
        _fault("responses-format", "the row has items of OpenAI's Responses API, which the template does not read"),
    ),
    Conversion(
        from_anthropic,
        "converted Anthropic blocks",
        _fault("anthropic-format", "the row has Anthropic's blocks or tools, which the template does not read"),
    ),
    Conversion(
        from_function_calls,
        "converted legacy function calls",
        _fault("legacy-function-call", "the row has OpenAI's legacy function_call, which the template does not read"),
    ),
    Conversion(
        standard_roles,
        "renamed roles",
        _fault("role-names", "the template misreads role names that are not the standard ones"),
    ),
    Conversion(
        wrap_functions,
        "put tools and calls in their function wrapper",
        _fault("unwrapped", "the template misreads a tool or call that is JSON text or lacks its function wrapper"),
    ),
)
"""After these, a conversation is in the format that transformers documents."""

ADAPTATIONS = (
    Conversion(arguments_in_dialect, "wrote arguments in the template's form"),
    Conversion(content_in_dialect, "wrote content in the template's form"),
    Conversion(reasoning_in_dialect, "moved reasoning to the field that the template reads"),
    Conversion(developer_as_system, "made developer messages system messages"),
    Conversion(label_results, "gave results the ids or names of their calls"),
)
"""What one template needs beyond that. The properties report it, and `--repair` makes the changes that mend a row."""

IN_CALL_ORDER = Conversion(results_in_call_order, "put results in the order of their calls")


def convert(
    case: Case, context: Context, conversions: Sequence[Conversion] = CONVERSIONS
) -> tuple[Case, list[Conversion]]:
    """Also gives the conversions that changed something."""
    applied = []
    for conversion in conversions:
        if (converted := conversion.apply(case, context)) != case:
            case = converted
            applied.append(conversion)
    return case, applied
