"""The next prompt of a rollout, without encoding again what was sampled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import REASONING_FIELDS, calls_of, function_of, text_of
from titofuzz.format.chat_format import ChatFormat
from titofuzz.format.marks import with_end_marked
from titofuzz.format.seams import Seam
from titofuzz.runtime.controls import Writer, safe_writer, writer_for
from titofuzz.runtime.errors import DeclinedError, RemedyError
from titofuzz.runtime.formats import format_for, render
from titofuzz.runtime.inputs import case_for, history_in, plain, plain_messages
from titofuzz.runtime.outline import Outline, proven_for, setting_of
from titofuzz.runtime.processors import with_image_ids
from titofuzz.runtime.replies import secret_mark, with_function, with_marked_arguments

_END, _NAME, _UNKNOWN = (secret_mark(0, part) for part in range(3))


def bridge(
    tokenizer: Any,
    messages: Sequence[Any],
    ids: Sequence[int],
    new_messages: Sequence[Any],
    tools: Sequence[Any] | None = None,
    *,
    stop_ids: Iterable[int] | None = None,
    chat_template: str | None = None,
    allow_control_tokens: bool = False,
    raise_on_decline: bool = False,
    **kwargs: Any,
) -> list[int] | None:
    """`ids`, unchanged, followed by the template's own ids for `new_messages` and the generation prompt.

    `messages` ends with the sampled turn, and `ids` with its stop token. A turn that was cut off is closed first.
    None means that this step has no such continuation: render the conversation and start a new sample. With
    `raise_on_decline`, a `DeclinedError` gives the reason instead. Further keywords are template variables.
    """
    chat, history = format_for(tokenizer, chat_template, stop_ids), history_in(messages)
    step, answers = case_for(history[-1:], tools, kwargs), answers_in(new_messages, "new_messages")
    if step.messages[0]["role"] != "assistant":
        raise RemedyError("messages should end with the sampled assistant turn")
    so_far = ids.tolist() if hasattr(ids, "tolist") else ids
    last = plain(so_far[-1]) if isinstance(so_far, list | tuple) and so_far else None
    if type(last) is not int or last < 0:
        raise RemedyError("ids should be one flat list of token ids: the prompt and the sampled turn")
    if _runs_past_stop(chat, so_far, step.messages[0]):
        raise RemedyError("ids should end with the sampled turn's stop token, without padding or whitespace after it")
    outline = Outline(chat)
    try:
        outline.extend([*history, *answers])
    except (TypeError, ValueError, RuntimeError):  # A field holds an array or a tensor, which has no truth value.
        outline.extend([*plain_messages(history, "messages"), *answers])
    try:
        added = appended(writer_for(chat, allow_control_tokens), outline, step, len(answers), last)
        return [*so_far, *with_image_ids(tokenizer, new_messages, added)[0]]
    except DeclinedError:
        if raise_on_decline:
            raise
        return None


def answers_in(messages: Any, name: str) -> list[Message]:
    answers = plain_messages(messages, name)
    if any(message["role"] == "assistant" for message in answers):
        raise RemedyError(f"{name} should hold only what the environment adds, not an assistant turn")
    return answers


def _runs_past_stop(chat: ChatFormat, ids: Sequence[int], reply: Message) -> bool:
    """Such ids would pass for a turn that was cut off, and be closed twice."""
    if not text_of(reply).strip() and not calls_of(reply):
        return False  # A stop token this near the end may be the prompt's.
    endings = (chat.pad_id, *chat.stop_ids)
    blanks = takewhile(lambda id: id in endings or chat.token_text(id).isspace(), reversed(ids))
    return any(id in chat.stop_ids for id in islice(blanks, 1, None))


class _Suffix(NamedTuple):
    text: str
    """From the token that ends the sampled turn through the generation prompt."""
    terminator: str
    seam: Seam


def appended(writer: Writer, outline: Outline, options: Case, count: int, last_id: int) -> list[int]:
    """The ids that follow a sampled turn. The outline ends with that turn and its `count` answers.

    `options` has the tools and the template variables. Raises `DeclinedError`.
    """
    chat, last = writer.chat, writer.chat.token_text(last_id)
    suffix = _suffix_of(writer, outline, options, count, last)
    # Encoded alone, the text after the terminator could gain a prefix space or keep whitespace that it strips.
    ids = writer.encode(suffix.text)
    if ids[0] != chat.id_of(suffix.terminator):
        raise DeclinedError(f"the tokenizer does not encode {suffix.terminator} as one token here")
    if last == suffix.terminator:
        return ids[1:]
    seams = chat.framing(options.kwargs).seams
    is_control = last_id in chat.added_tokens
    has_stopped = chat.stop_text.fullmatch(last) or last == suffix.seam.own_stop
    if not has_stopped and not (is_control and last in seams.optional_terminators):
        return ids
    if last in seams.headers or (suffix.seam.opens_answer and last_id != chat.eos_id and last in chat.dialect.markers):
        role = outline.messages[-count]["role"]
        raise DeclinedError(f"the model stopped on {last}, and the template never writes a {role} message after that")
    return ids if suffix.seam.opens_answer else ids[1:]


def _suffix_of(writer: Writer, outline: Outline, options: Case, count: int, last: str) -> _Suffix:
    """From an excerpt of the conversation where that is proven, and otherwise from all of it.

    A forged control token makes the excerpt's tokens differ from the proven ones, so the quick way lets none through.
    """
    chat, proven, excerpt = writer.chat, proven_for(writer.chat), outline.excerpt()
    situation = outline.situation(), setting_of(options), count, len(calls_of(excerpt[-count - 1])), type(writer)
    tokens_in, quick = safe_writer(chat).tokens.findall, None
    if situation in proven or len(excerpt) < len(outline.messages):
        with suppress(RemedyError):
            quick = _suffix(writer, partial(render, chat), options.with_messages(plain(excerpt)), count, last)
        if quick and tokens_in(quick.text) == proven.get(situation):
            return quick
    suffix = _suffix(writer, writer.write, options.with_messages(plain(outline.messages)), count, last)
    if quick == suffix or len(excerpt) == len(outline.messages):
        proven[situation] = tokens_in(suffix.text)
    return suffix


def _suffix(writer: Writer, write: Callable[[Case, bool], str], case: Case, count: int, last: str) -> _Suffix:
    chat, (*history, reply), answers = writer.chat, case.messages[:-count], case.messages[-count:]
    results = [message for message in answers if message["role"] == "tool"]
    seams, rejection = chat.framing(case.kwargs).seams, None
    for stand_in, names in _stand_ins(chat, reply, results):
        roles = [message["role"] for message in answers]
        earlier = _repeating(history, reply, stand_in) if chat.clues.carried else history
        closed = case.with_messages([*earlier, stand_in])
        seam = seams.after(closed, tuple(roles if names else dict.fromkeys(roles)))
        if seam is None or (names and not seam.shows_all):
            continue
        if seam.has_one_name and len({repr(function_of(call).get("name")) for call in calls_of(stand_in)}) > 1:
            continue
        try:
            text = write(closed.with_messages([*closed.messages, *answers]), True)
        except RemedyError as error:
            rejection = rejection or error
            continue
        if (suffix := _cut(chat, text, seam, last)) and (named := _named(writer, suffix.text, names)):
            return suffix._replace(text=named)
    if rejection:
        raise rejection
    render(chat, case, True)  # A conversation that the template rejects is an error, since no new sample would help.
    asked = " and ".join(dict.fromkeys(message["role"] for message in answers))
    raise DeclinedError(
        f"the template does not show how a {asked} message follows this turn: no stop token stands between them, "
        "or it writes the message elsewhere or not at all"
    )


def _stand_ins(chat: ChatFormat, reply: Message, results: list[Message]) -> Iterator[tuple[Message, list[str]]]:
    """The reply with a mark at its end, and then ever plainer replies that the same answers could follow.

    The sampled ids stand, so it does not matter that the template would move, drop or refuse a part of them. The
    last has one call in place of several, and comes with the name of the call that each result answers.
    """
    calls = [with_marked_arguments(call, _END) for call in calls_of(reply)]
    own = reply | {"tool_calls": calls} if calls else reply
    yield own if calls and not text_of(reply) else with_end_marked(own, _END), []
    bare = {key: value for key, value in reply.items() if key not in REASONING_FIELDS} | {"content": ""}
    express = chat.dialect.express_message
    # A call that did not parse is known from its results alone.
    calls = calls or [_call_for(chat, result) for result in results]
    for text in ("", _END) if calls else (_END,):
        yield express(bare | {"content": text} | ({"tool_calls": calls} if calls else {})), []
    if len(calls) > 1 and results:
        names = [_name_for(result, calls, number) for number, result in enumerate(results)]
        yield express(bare | {"tool_calls": [with_function(calls[0], name=_NAME)]}), names


def _repeating(history: list[Message], reply: Message, stand_in: Message) -> list[Message]:
    """A template may tell the model that it repeats a call. So the calls that the reply repeats change with it."""
    changes = list(zip(map(function_of, calls_of(reply)), map(function_of, calls_of(stand_in)), strict=False))

    def changed(call: dict[str, Any]) -> dict[str, Any]:
        return next((with_function(call, **new) for old, new in changes if old == function_of(call)), call)

    return [it | {"tool_calls": list(map(changed, calls_of(it)))} if calls_of(it) else it for it in history]


def _call_for(chat: ChatFormat, result: Message) -> dict[str, Any]:
    function: dict[str, Any] = {"name": result.get("name") or _UNKNOWN, "arguments": {}}
    call = {"id": result.get("tool_call_id") or _UNKNOWN, "type": "function", "function": function}
    return with_marked_arguments(call, _END)


def _name_for(result: Message, calls: list[dict[str, Any]], number: int) -> str:
    """By the result's id, or else its own name, or else its place."""
    same_id = [call for call in calls if call.get("id") and call["id"] == result.get("tool_call_id")]
    if len(same_id) != 1 and result.get("name"):
        return str(result["name"])
    call = same_id if len(same_id) == 1 else calls[number : number + 1]
    return str(function_of(call[0]).get("name")) if call else _UNKNOWN


def _named(writer: Writer, text: str, names: list[str]) -> str | None:
    """Labels each result with its own call's name. None if the template writes something that is not known."""
    first, *rest = text.split(_NAME)
    if rest and len(rest) != len(names):
        return None
    text = first + "".join(writer.as_text(name) + piece for name, piece in zip(names, rest, strict=False))
    return None if _UNKNOWN in text else text


def _cut(chat: ChatFormat, text: str, seam: Seam, last: str) -> _Suffix | None:
    end = text.rfind(_END)
    if end < 0:
        return None
    terminator = last if last in seam.closers else seam.closers[0]
    cut = text.find(terminator, end)
    # An earlier stop token means that this turn does not end as the specimen did.
    earlier = chat.stop_text.search(text, end, cut if cut >= 0 else len(text))
    if earlier and earlier[0] not in seam.closers and earlier[0] in chat.control_ids:
        terminator, cut = earlier[0], earlier.start()
    return _Suffix(text[cut:], terminator, seam) if cut >= 0 else None
