"""Things that an engine might do to a request before its template sees it.

None is assumed of any engine. One is reported only where doing the same to the conversation makes transformers write
what the engine wrote. That names the cause, and lets the comparison look past it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.messages import REASONING_FIELDS, calls_of, in_parts, text_of, with_arguments
from titofuzz.properties.parity import faults
from titofuzz.properties.violation import Fault

type Edit = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Rewrite:
    fault: Fault
    words: str
    """What the engine does, after its name."""
    apply: Callable[[Case], Case] = field(compare=False)
    subject: str | None = None
    """Rewrites of one fault and subject are alternatives."""
    variables: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def group(self) -> tuple[str, str | None]:
        return self.fault.kind, self.subject


def setting(name: str, value: Any) -> Rewrite:
    def apply(case: Case) -> Case:
        return Case(case.messages, case.tools, {name: value} | case.kwargs)

    return Rewrite(faults.VARIABLE, f"sets {name} to {to_json(value)}", apply, name, {name: value})


def _messages(edit: Edit, *roles: str) -> Callable[[Case], Case]:
    return lambda case: case.with_messages(
        [edit(it) if not roles or it["role"] in roles else it for it in case.messages]
    )


def _calls(edit: Edit) -> Callable[[Case], Case]:
    return _messages(lambda it: it | {"tool_calls": list(map(edit, calls_of(it)))} if calls_of(it) else it)


def _tools(edit: Edit) -> Callable[[Case], Case]:
    return lambda case: Case(case.messages, case.tools and list(map(edit, case.tools)), case.kwargs)


def _function(edit: Edit) -> Edit:
    return lambda holder: holder | {"function": edit(holder["function"])}


def _without(*keys: str) -> Edit:
    return lambda holder: {key: value for key, value in holder.items() if key not in keys}


def _ordered(*keys: str) -> Edit:
    return lambda holder: {key: holder[key] for key in keys if key in holder} | holder


def _filled(key: str, value: Any) -> Edit:
    """The key goes where OpenAI's schema has it."""
    return lambda it: it if key in it else _ordered("name", "description", "parameters")(it | {key: value})


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value)}
    return list(map(_sorted, value)) if isinstance(value, list) else value


def _joined(separator: str, message: Message) -> Message:
    content = message.get("content")
    return message | {"content": separator.join(it["text"] for it in content)} if isinstance(content, list) else message


def _no_text(value: Any, message: Message) -> Message:
    return message | {"content": value} if calls_of(message) and not message.get("content") else message


def _trimmed(trim: Callable[[str], str], message: Message) -> Message:
    return message | {"content": trim(message["content"])} if isinstance(message.get("content"), str) else message


def _without_empty_fields(message: Message) -> Message:
    return {key: value for key, value in message.items() if value or key == "content"}


def _merged(separator: str, case: Case) -> Case:
    messages: list[Message] = []
    for message in case.messages:
        if messages and messages[-1]["role"] == message["role"] != "tool":
            first = messages.pop()
            message = first | message | {"content": separator.join(filter(None, map(text_of, (first, message))))}
        messages.append(message)
    return case.with_messages(messages)


def _system_first(separator: str, case: Case) -> Case:
    system = [it for it in case.messages if it["role"] == "system"]
    rest = [it for it in case.messages if it["role"] != "system"]
    return case.with_messages(_merged(separator, Case(system)).messages + rest)


def _catalogue() -> Iterator[Rewrite]:
    """In the order in which they are applied."""
    yield Rewrite(faults.VARIABLES_IGNORED, "leaves the variables unset", lambda it: Case(it.messages, it.tools))
    as_system = _messages(lambda it: it | {"role": "system"}, "developer")
    yield Rewrite(faults.ROLE, 'gives the template "system" for "developer"', as_system)
    for separator in ("\n", "", " ", "\n\n"):
        by = f"with {to_json(separator)} between them"
        yield Rewrite(faults.PARTS_JOINED, f"joins the parts {by}", _messages(partial(_joined, separator)))
    for separator in ("\n\n", "\n"):
        by = f"with {to_json(separator)} between them"
        yield Rewrite(faults.MERGED, f"puts all system texts first, {by}", partial(_system_first, separator), "system")
        yield Rewrite(faults.MERGED, f"joins messages of one role, {by}", partial(_merged, separator))
    for trim, where in ((str.strip, "around"), (str.rstrip, "after")):
        yield Rewrite(faults.TRIMMED, f"takes off the whitespace {where} it", _messages(partial(_trimmed, trim)))
    speakers = ("system", "developer", "user", "assistant")
    yield Rewrite(faults.TEXT_TO_PARTS, "gives the template a list of one part", _messages(in_parts, *speakers))
    yield Rewrite(faults.TEXT_TO_PARTS, "gives the template a list of one part, for results too", _messages(in_parts))
    value: Any
    for value in ("", None, []):
        words = f"gives the template {to_json(value)} as the content beside a call"
        yield Rewrite(faults.NO_CONTENT, words, _messages(partial(_no_text, value)))
    yield Rewrite(faults.EMPTY_DROPPED, "drops empty calls and reasoning", _messages(_without_empty_fields))
    no_tools = "takes an empty tool list for none"
    yield Rewrite(faults.EMPTY_DROPPED, no_tools, lambda it: Case(it.messages, it.tools or None, it.kwargs), "tools")
    yield Rewrite(faults.REASONING_DROPPED, "drops the reasoning", _messages(_without(*REASONING_FIELDS)))
    for key, roles in (("name", speakers), ("name", ("tool",)), ("tool_call_id", ("tool",))):
        subject = f"a result's {key}" if "tool" in roles else "the speaker's name"
        yield Rewrite(faults.FIELD_DROPPED, f"drops {subject}", _messages(_without(key), *roles), subject)
    forms: list[tuple[Callable[[Any], object], str]] = [(dict, "a dict"), (to_json, "JSON text")]
    for change, form in forms:
        edit = partial(with_arguments, change=change)
        yield Rewrite(faults.ARGUMENT_FORM, f"gives the template {form}", _messages(edit))
    for keys in (("arguments", "name"), ("name", "arguments")):
        yield Rewrite(faults.CALL_ORDER, f"orders them {', '.join(keys)}", _calls(_function(_ordered(*keys))), "inner")
    for outer in (("id", "function", "type"), ("type", "function", "id"), ("function", "id", "type")):
        yield Rewrite(faults.CALL_ORDER, f"orders them {', '.join(outer)}", _calls(_ordered(*outer)))
    yield Rewrite(faults.CALL_ORDER, "sorts them at every depth", _calls(_sorted), "deep")
    for key in ("strict", "return"):
        yield Rewrite(faults.TOOL_FIELD_DROPPED, f"drops {key}", _tools(_function(_without(key))), key)
    defaults: dict[str, list[Any]] = {"description": ["", None], "parameters": [{}, None]}
    for key, value in ((key, value) for key, values in defaults.items() for value in values):
        words = f"sets a missing {key} to {to_json(value)}"
        yield Rewrite(faults.TOOL_FIELD_ADDED, words, _tools(_function(_filled(key, value))), key)
    inner = _function(_ordered("name", "description", "parameters"))
    in_order = _tools(lambda tool: _ordered("type", "function")(inner(tool)))
    yield Rewrite(faults.TOOL_ORDER, "orders them type, function, and then name, description, parameters", in_order)
    # Unlike the order above, this changes a tool that is written in the usual way.
    yield Rewrite(replace(faults.TOOL_ORDER, severity="error"), "sorts them at every depth", _tools(_sorted))


CATALOGUE = tuple(_catalogue())
