"""What a model writes for a reply, and whether that is all of the reply."""

import html
import json
import re
import secrets
from collections.abc import Iterator
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.messages import (
    REASONING_FIELDS,
    arguments_of,
    calls_of,
    function_of,
    is_text_part,
    reasoning_of,
    text_of,
)
from titofuzz.data.sequences import after_opening, squeeze
from titofuzz.data.slots import leaves
from titofuzz.format import specimens
from titofuzz.format.chat_format import ChatFormat
from titofuzz.format.framing import Framing
from titofuzz.format.markers import MARKER, are_partners
from titofuzz.format.marks import mark, with_end_marked
from titofuzz.runtime.controls import Writer, revealed
from titofuzz.runtime.errors import RemedyError

_SECRET = secrets.token_hex(6)
_SECRET_MARK = re.compile(mark(rf"{_SECRET}(\d+)x(\d+)"))


def secret_mark(index: int = 0, part: int = 0) -> str:
    """A mark that no input can hold, for one part of one message."""
    return mark(f"{_SECRET}{index}x{part}")


def with_function(call: dict[str, Any], **fields: Any) -> dict[str, Any]:
    return call | {"function": call["function"] | fields} if "function" in call else call | fields


def with_marked_arguments(call: dict[str, Any], word: str) -> dict[str, Any]:
    function = function_of(call)
    arguments = dict.fromkeys(arguments_of({"function": function}) or [specimens.KEY], word)
    return with_function(
        call, arguments=to_json(arguments) if isinstance(function.get("arguments"), str) else arguments
    )


class Written(NamedTuple):
    """A finished turn, as the model would write it after its generation prompt."""

    prompt: str
    turn: str
    """All that follows the prompt, with the stop token and what the template writes after it."""
    closed: str
    """The template's own render of the conversation through this reply."""
    supplies_reasoning: bool = False
    """The template has no place for the reasoning, so it was written into the block that the prompt opens."""


def written(writer: Writer, case: Case) -> Written:
    """For a case that ends in a reply."""
    chat, at = writer.chat, len(case.messages) - 1
    closed, prompt = writer.write(case), chat.render(case.upto(at), True).text
    if not prompt or not closed.startswith(prompt):  # Otherwise `closed` shows that it holds no forged token.
        prompt = writer.write(case.upto(at), True)
    if closed.startswith(prompt):
        return Written(prompt, closed[len(prompt) :], closed)
    header = chat.framing(case.kwargs).without_prefill(prompt)
    turn = _turn_in(writer, case, header, closed)
    prefill, reply = prompt[len(header) :], case.messages[at]
    if not _reasons(chat, reply) and (empty := _with_empty_reasoning(writer, case, header, prefill)) is not None:
        return Written(prompt, empty, closed)
    if (rest := after_opening(prefill, turn)) is not None:
        return Written(prompt, rest, closed)
    return _after_lost_prefill(writer, case, Written(prompt, turn, closed), prefill)


def open_block(framing: Framing, prompt: str) -> str:
    """The end of a prompt that opens a reasoning block and leaves it to the model. Otherwise nothing."""
    prefill = prompt[len(framing.without_prefill(prompt)) :]
    return "" if any(closer in prefill for closer in _closers(framing.model)) else prefill


def _closers(chat: ChatFormat) -> list[str]:
    """Some templates only ever open the block. A tag is then closed as tags are."""
    return [*chat.dialect.think_closers] or [f"{tag[0]}/{tag[1:]}" for tag in _tags(chat) if tag[1].isalpha()]


def _turn_in(writer: Writer, case: Case, header: str, closed: str) -> str:
    """What follows the header. Where finishing the turn rewrites earlier text, a chat with no history shows that."""
    if closed.startswith(header):
        return closed[len(header) :]
    framing = writer.chat.framing(case.kwargs)
    asked = framing.render(specimens.user, tools=case.tools)
    alone = writer.write(asked.case.with_messages([*asked.case.messages, case.messages[-1]])) if asked.ok else ""
    ending, rest = framing.without_prefill(asked.text).rpartition(specimens.USER)[2], alone.partition(specimens.USER)[2]
    start = framing.reply_start(ending, rest)
    turn = None if start.header == "further on" else after_opening(start.unwritten, rest[start.at :])
    if not turn or not closed.endswith(turn):
        raise RemedyError(f"the template does not start messages[{len(case.messages) - 1}] with its generation prompt")
    return turn


def _reasons(chat: ChatFormat, reply: Message) -> bool:
    return bool(reasoning_of(reply).strip()) or any(map(text_of(reply).__contains__, _tags(chat)))


def _tags(chat: ChatFormat) -> list[str]:
    return list(filter(MARKER.fullmatch, chat.dialect.think_markup))


def _with_empty_reasoning(writer: Writer, case: Case, header: str, prefill: str) -> str | None:
    """A template that leaves an empty block out still shows how to close the one that its prompt opens."""
    chat, word = writer.chat, secret_mark()
    if not prefill or not chat.dialect.reasoning.usable:
        return None
    bare = {key: value for key, value in case.messages[-1].items() if key not in REASONING_FIELDS}
    marked = case.with_messages([*case.messages[:-1], bare | {chat.dialect.reasoning_field: word}])
    try:
        block, found, rest = _turn_in(writer, marked, header, writer.write(marked)).partition(word)
    except RemedyError:
        return None
    return rest if found and squeeze(block) == squeeze(prefill) else None


def _after_lost_prefill(writer: Writer, case: Case, found: Written, prefill: str) -> Written:
    """The prompt opens a reasoning block or writes an empty one, and the finished turn does not."""
    chat, reply, at = writer.chat, case.messages[-1], len(case.messages) - 1
    body = found.turn
    while markup := next((it for it in _tags(chat) if body.lstrip().startswith(it)), None):
        body = body.lstrip().removeprefix(markup).lstrip()
    if not open_block(chat.framing(case.kwargs), prefill):
        if reasoning_of(reply).strip() or any(map(body.__contains__, _tags(chat))):
            raise RemedyError(
                f"messages[{at}] has reasoning, but its generation prompt ends in {prefill.strip()!r} and leaves no "
                "room for any; set the template's thinking switch, or remove the reasoning"
            )
        return found._replace(turn=body)
    opener = prefill.strip()
    closer = next((it for it in _closers(chat) if are_partners(it, opener) or len(_closers(chat)) == 1), None)
    if closer is None or not MARKER.fullmatch(opener):
        raise RemedyError(f"the prompt of messages[{at}] ends in {opener!r}, and the template never writes a turn so")
    if closer in body:
        return found._replace(turn=body)
    inline, is_inline, _ = text_of(reply).partition(closer)
    space = prefill.rpartition(opener)[2]
    reasoning = (
        (after_opening(prefill, inline) or inline.replace(opener, "")) if is_inline else reasoning_of(reply) + space
    )
    turn = writer.as_reply(reasoning) + closer + space * (not body[:1].isspace()) + body
    return found._replace(turn=turn, supplies_reasoning=True)


class Marks:
    """Shows which parts of some replies a template writes, and what else it writes between them and their stop."""

    def __init__(self, chat: ChatFormat, case: Case, replies: set[int], prompt: bool = False) -> None:
        self._chat, self._parts = chat, {at: list[str]() for at in replies}
        marked = [
            self._marked_reply(message, at) if at in replies else self._marked_context(message, at, min(replies))
            for at, message in enumerate(case.messages)
        ]
        rendered = chat.render(case.with_messages(marked), prompt)
        if rendered.failure:
            raise RemedyError(f"the template rejects the conversation with other texts: {rendered.failure.message}")
        self._text = rendered.text
        self._places = {it[0]: it.start() for it in reversed(list(_SECRET_MARK.finditer(self._text)))}

    def flaw(self, at: int, ignore_reasoning: bool = False) -> str | None:
        """What the template does wrong to that reply."""
        places = []
        for number, part in enumerate(self._parts[at]):
            if (place := self._places.get(secret_mark(at, number))) is not None:
                places.append(place)
            elif not (ignore_reasoning and part == "reasoning"):
                return f"leaves out the {part} of messages[{at}]"
        stop = self._chat.stop_text.search(self._text, min(places)) if places else None
        if stop and stop.start() < max(places):
            return f"writes part of messages[{at}] after the stop token {stop[0]}"
        end = stop.start() if stop else len(self._text)
        if places and any(int(index) > at for index, _ in _SECRET_MARK.findall(self._text, min(places), end)):
            return f"ends messages[{at}] with no stop token"
        return None

    def _marked_context(self, message: Message, at: int, first_reply: int) -> Message:
        is_text = isinstance(message.get("content"), str | list) and not calls_of(message)
        return with_end_marked(message, secret_mark(at)) if is_text and at > first_reply else message

    def _marked_reply(self, reply: Message, at: int) -> Message:
        def word(part: str) -> str:
            self._parts[at].append(part)
            return secret_mark(at, len(self._parts[at]) - 1)

        def marked_text(text: str) -> str:
            pieces = _pieces(self._chat, text)
            for number in filter(lambda it: pieces[it].strip(), range(0, len(pieces), 2)):
                pieces[number] += word("text" if number == len(pieces) - 1 else "reasoning")
            return "".join(pieces)

        marked, content = dict(reply), reply.get("content")
        if reasoning_of(reply).strip():
            thought = word("reasoning")
            marked |= {field: reply[field] + thought for field in REASONING_FIELDS if isinstance(reply.get(field), str)}
        if isinstance(content, list):
            marked["content"] = [it | {"text": marked_text(it["text"])} if is_text_part(it) else it for it in content]
        elif isinstance(content, str):
            marked["content"] = marked_text(content)
        if calls := calls_of(reply):
            names = [f"call number {number + 1}" if len(calls) > 1 else "call" for number in range(len(calls))]
            marked["tool_calls"] = list(map(with_marked_arguments, calls, map(word, names)))
        return marked if self._parts[at] else with_end_marked(marked, word("place"))


def _pieces(chat: ChatFormat, text: str) -> list[str]:
    """A reply's text, split at inline reasoning tags. The tags are every second item."""
    tags = [tag for tag in _tags(chat) if tag in text]
    return re.split(f"({'|'.join(map(re.escape, tags))})", text) if tags else [text]


def lost_value(chat: ChatFormat, reply: Message, run: str) -> str | None:
    """The part of a reply that its run of text lacks. Marks cannot show that, where the loss depends on the value."""
    run = revealed(run)
    for part, value in _values(chat, reply, run):
        if value.strip() not in run and not any(squeeze(form) in squeeze(run) for form in _escaped(value)):
            return part
    return None


def closes_reasoning_twice(chat: ChatFormat, reply: Message, run: str) -> bool:
    """A template that does not look for inline reasoning writes an empty block of its own before it."""
    inline = (closer for closer in chat.dialect.think_closers if closer in text_of(reply))
    return any(run.count(closer) > repr(reply).count(closer) for closer in inline) and not reasoning_of(reply)


def _values(chat: ChatFormat, reply: Message, run: str) -> Iterator[tuple[str, str]]:
    yield "reasoning", reasoning_of(reply)
    content = reply.get("content")
    for part in content if isinstance(content, list) else [{"text": text_of(reply)}]:
        for field in ("text", *REASONING_FIELDS) if isinstance(part, dict) else ():
            if isinstance(part.get(field), str):
                *thoughts, text = _pieces(chat, part[field])[::2]
                yield from (("reasoning", thought) for thought in thoughts)
                yield "text" if field == "text" else "reasoning", text
    for function in map(function_of, calls_of(reply)):
        yield "function name", str(function.get("name") or "")
        arguments = function.get("arguments")
        if isinstance(arguments, str) and any(form in run for form in (arguments.strip(), *_escaped(arguments))):
            continue
        parsed = arguments_of({"function": function})
        if isinstance(arguments, str) and not parsed and squeeze(arguments) != "{}":
            yield "arguments", arguments
        for path, leaf in leaves(parsed, ()):
            yield from (("arguments", key) for key in path if isinstance(key, str))
            if type(leaf) in (str, int, float):
                yield "arguments", str(leaf)


def _escaped(value: str) -> Iterator[str]:
    """The ways in which templates quote a value."""
    yield value
    yield from (json.dumps(value, ensure_ascii=is_ascii)[1:-1] for is_ascii in (False, True))
    yield from (repr(value)[1:-1], repr(value + '"')[1:-2], value.replace('"', '\\"'), html.escape(value, quote=False))
