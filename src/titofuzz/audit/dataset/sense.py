"""Whether a conversation makes sense as training data, whatever the template does with its texts."""

import re
from collections.abc import Iterator

from titofuzz.audit.dataset.conversions import Context, results_in_call_order, rounds_of
from titofuzz.audit.dataset.shapes import are_documents
from titofuzz.audit.files.rows import BadRowError
from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.case import Case, Message
from titofuzz.data.messages import ROLES, calls_of, is_text_part, is_valid, say, text_of
from titofuzz.format.marks import mark
from titofuzz.models.model import Model

_MEND = "Mend the row or leave it out."
EMPTY_REPLY = DataFault("empty-reply", "a reply is empty, so it trains the model to say nothing", _MEND, "your-code")
NO_REPLY = DataFault(
    "no-reply", "the row has no reply to train on, so it serves only as a prompt", "", "your-code", severity="note"
)
UNKNOWN_ROLE = DataFault(
    "unknown-role", "the template has no rule for a role", "Use system, user, assistant or tool.", "your-code"
)
UNDECLARED_TOOL = DataFault("undeclared-tool", "a call names a tool that the row does not declare", _MEND, "your-code")
NO_TOOL_LIST = DataFault(
    "no-tool-list",
    "the row has calls, and no list of tools to check them against",
    "Add a tools column, if the model gets one when it is served.",
    "your-code",
    severity="note",
)
ORPHAN_RESULT = DataFault("result-without-call", "a tool result answers no call", _MEND, "your-code")
RESULT_ORDER = DataFault(
    "result-order",
    "results are not in the order of their calls, and the template goes by order alone",
    "`titofuzz audit --repair FILE` sorts them.",
    "your-code",
)

_NO_SUCH_ROLE = mark("role")
_WRITTEN_CALL = re.compile(r"""\{\s*["'][^"'\n]+["']\s*:|\w[(\[][^\n]*[)\]]|<[^<>\s][^<>\n]*>|```""")
"""An object, an application, a tag or a fenced block."""


def require_valid(case: Case) -> None:
    """Results may answer calls that are written as text, so `is_valid` is asked about the rest."""
    opening = [say("user", "")]
    for number, message in enumerate(case.messages, 1):
        if not isinstance(message.get("role"), str):
            raise BadRowError(f"message {number} has no role", "invalid")
        is_sound = not calls_of(message) if message["role"] == "tool" else is_valid(Case([*opening, message]))
        if not is_sound:
            reason = "has content that is not text, or a call with no name or not by the assistant"
            raise BadRowError(f"message {number} {reason}", "invalid")
    roles = list(dict.fromkeys(message["role"] for message in case.messages))
    if "user" not in roles:
        raise BadRowError(f"it has no user message; its roles are {', '.join(roles[:8]) or 'none'}", "invalid")
    if not is_valid(Case(opening, case.tools)):
        raise BadRowError("a tool has no name", "invalid")
    if not are_documents(case.kwargs.get("documents") or []):
        raise BadRowError("its documents are not a list of objects", "invalid")


def is_well_formed(case: Case) -> bool:
    try:
        require_valid(case)
    except BadRowError:
        return False
    return True


def trained_replies(case: Case, prompt_length: int | None) -> list[int]:
    messages = list(enumerate(case.messages))[prompt_length:]
    return [at for at, message in messages if message["role"] == "assistant" and message.get("weight") != 0]


def check_replies(case: Case, replies: list[int], prompt_length: int | None) -> Iterator[Sighting]:
    if not replies and prompt_length != len(case.messages):
        yield Sighting(NO_REPLY, "it has no assistant message with a weight above 0")
    for at in replies:
        if _is_empty(case.messages[at]):
            yield Sighting(EMPTY_REPLY, f"message {at + 1} has no text and no call")


def _is_empty(reply: Message) -> bool:
    content = reply.get("content")
    if isinstance(content, str) and content.strip():
        return False
    has_other_parts = isinstance(content, list) and not all(map(is_text_part, content))
    return not (text_of(reply).strip() or calls_of(reply) or has_other_parts)


def check_roles(model: Model, case: Case) -> Iterator[Sighting]:
    """A template has a rule for a role if it treats it otherwise than a role that nobody has."""
    for role in dict.fromkeys(it["role"] for it in case.messages if it["role"] not in ROLES):
        other = case.with_messages([it | {"role": _NO_SUCH_ROLE} if it["role"] == role else it for it in case.messages])
        own, unknown = (model.renderer.render_afresh(it, False).text.lower() for it in (case, other))
        if own == unknown.replace(_NO_SUCH_ROLE, role.lower()):
            yield Sighting(UNKNOWN_ROLE, f"it has the role {role[:60]!r}")


def check_calls(model: Model, case: Case) -> Iterator[Sighting]:
    messages = case.messages
    declared = [tool["function"]["name"] for tool in case.tools or ()]
    for at, message in enumerate(messages):
        for name in (call["function"]["name"] for call in calls_of(message)):
            if name in declared:
                continue
            if declared:
                yield Sighting(UNDECLARED_TOOL, f"message {at + 1} calls {name!r}; it has {', '.join(declared[:8])}")
            elif not any(name in text_of(it) for it in messages[:at] if it["role"] != "assistant"):
                yield Sighting(NO_TOOL_LIST, f"message {at + 1} calls {name!r}")
    for at, places in rounds_of(messages):
        if (
            orphan := _orphan(messages[at] if at >= 0 else {}, {it: messages[it] for it in places}, declared)
        ) is not None:
            yield Sighting(ORPHAN_RESULT, f"message {orphan + 1} is the result of no call in the message before it")
    if _is_out_of_order(model, case):
        yield Sighting(RESULT_ORDER, "the ids or names of its results are in another order than those of its calls")


def _orphan(reply: Message, results: dict[int, Message], declared: list[str]) -> int | None:
    calls, text = calls_of(reply), text_of(reply)
    if not calls:
        is_written = _WRITTEN_CALL.search(text) or any(name in text for name in declared)
        return None if reply.get("role") == "assistant" and is_written else min(results)
    ids = [call["id"] for call in calls if call.get("id") is not None]
    awaited, names = list(ids), [call["function"]["name"] for call in calls]
    for number, (at, result) in enumerate(results.items()):
        id = result.get("tool_call_id") if ids else None
        is_foreign = id not in awaited if id is not None else result.get("name", names[0]) not in names
        if number >= len(calls) or is_foreign:
            return at
        if id is not None:
            awaited.remove(id)
    return None


def _is_out_of_order(model: Model, case: Case) -> bool:
    """True if the results give the same text under the labels that their places suggest."""
    ordered = results_in_call_order(case, Context(model.dialect))
    if ordered == case:
        return False
    relabelled = [
        other | {"content": own.get("content")} if own["role"] == "tool" else own
        for own, other in zip(case.messages, ordered.messages, strict=True)
    ]
    own, by_place, right = (
        model.renderer.render_afresh(it, False).text for it in (case, case.with_messages(relabelled), ordered)
    )
    return own == by_place != right
