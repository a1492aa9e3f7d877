"""The other forms in which clients send the same conversation, and what counts as mishandling each."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from titofuzz.data.case import REMOVE, Case, Message, to_json
from titofuzz.data.messages import (
    as_parts,
    calls_of,
    is_text_part,
    make_result,
    say,
    text_of,
    with_arguments,
)
from titofuzz.data.rendering import Render
from titofuzz.format.dialect import Dialect
from titofuzz.format.marks import MARK, mark
from titofuzz.models.model import Model
from titofuzz.repair.samples import distinct, marked, sample

_IMAGE = {"type": "image"}
_EMPTIES: tuple[object, ...] = (None, "", [])
_VALUE = re.compile(rf"{MARK.pattern}|\d+")
"""What can be followed into a render: a marked text, or a number."""


@dataclass(frozen=True)
class Form:
    examples: Callable[[Model], Iterator[Case]]
    usual: Callable[[Message, Dialect], Message]
    """The message without this form, as the template itself would have it."""
    garbling: re.Pattern[str] | None = None
    """What shows when the form is mistaken for text. With None, any difference from the usual form is a fault."""

    is_plainly_wrong: Callable[[Render, Case, bool], bool] = lambda *_: False
    """Sees the faults that marks cannot."""

    def plain(self, case: Case, dialect: Dialect) -> Case:
        return case.with_messages([self.usual(message, dialect) for message in case.messages])

    def is_mishandled(self, render: Render, case: Case, prompt: bool, dialect: Dialect) -> bool:
        """The template crashes on this form, loses text for it, or garbles it. To refuse it is no fault."""
        if self.plain(case, dialect).key() == case.key():
            return False
        if failure := render(case, prompt).failure:
            return not failure.refused or self.garbling is None
        if self.is_plainly_wrong(render, case, prompt):
            return True
        case = marked(case)
        given, usual = render(case, prompt), render(self.plain(case, dialect), prompt)
        if self.garbling is None or not given.ok or not usual.ok:
            # What the usual form is refused for, or crashes on, does not become sound by being garbled.
            return given.text != usual.text and (self.garbling is None or bool(self.garbling.search(given.text)))
        is_garbled = len(self.garbling.findall(given.text)) > len(self.garbling.findall(usual.text))
        return is_garbled or not Counter(_VALUE.findall(usual.text)) <= Counter(_VALUE.findall(given.text))


def _has_blank_or_printed(render: Render, case: Case, prompt: bool) -> bool:
    return any(_is_blank_or_printed(render, case, prompt, at) for at in range(len(case.messages)))


def _is_blank_or_printed(render: Render, case: Case, prompt: bool, at: int) -> bool:
    """For content that no mark can be put in: data that leaves no trace, or a list that Python printed."""
    message, text = case.messages[at], render(case, prompt).text
    content = message.get("content")
    if content is None or isinstance(content, str):
        return False
    if message["role"] != "tool" and repr(content) in text:
        return True
    if isinstance(content, list) and all(map(_is_part, content)):
        return False
    return text == render(case.put(("messages", at, "content"), ""), prompt).text


def _bases(model: Model) -> list[Case]:
    return distinct(
        [
            sample(model, "suaua", reasoning=True),
            sample(model, "u"),
            sample(model, "su1a", tools=True, preamble=True),
            sample(model, "u1", reasoning=True),
            sample(model, "uc", preamble=True),
        ]
    )


def _each_message(model: Model, keep: Callable[[Message], object]) -> Iterator[tuple[Case, int, Message]]:
    for case in _bases(model):
        yield from ((case, at, message) for at, message in enumerate(case.messages) if keep(message))


def _contents(model: Model) -> Iterator[Case]:
    for case, at, message in _each_message(model, text_of):
        text, path = text_of(message), ("messages", at, "content")
        if isinstance(message["content"], list):
            yield case.put(path, text)
            continue
        yield case.put(path, as_parts(text, mark("more")))
        if message["role"] == "tool":
            yield from (case.put(path, data) for data in ({"k": text}, [text], [{"k": text}], [], 4711))
        if at < 2 or message["role"] == "tool":
            yield case.put(path, [_IMAGE, *as_parts(text)])
    if markup := model.dialect.think_markup[:2]:  # Many templates take reasoning out of a reply's own text.
        for case, at, message in islice(_each_message(model, _is_text_reply), 2):
            inline = as_parts(mark("thought").join(markup) + text_of(message))
            yield case.put(("messages", at), say("assistant", inline))
    yield from _nulls(model)


def _usual_content(message: Message, dialect: Dialect) -> Message:
    content = message.get("content")
    if content is None:
        return _usual_null(message, dialect)
    if isinstance(content, str):
        return message | {"content": dialect.express_message(message).get("content")} if content else message
    is_parts = isinstance(content, list) and (message["role"] != "tool" or all(map(_is_part, content)))
    if is_parts and message["role"] in dialect.roles_in_parts:
        return message
    return message | {"content": text_of(message) if is_parts else to_json(content)}


def _is_part(item: object) -> bool:
    return isinstance(item, dict) and "type" in item and (is_text_part(item) or item.keys() <= {"type", item["type"]})


def _nulls(model: Model) -> Iterator[Case]:
    for case, at, _ in _each_message(model, calls_of):
        yield from (case.put(("messages", at, "content"), empty) for empty in _EMPTIES)
        if "content" in case.messages[at]:
            yield case.put(("messages", at, "content"), REMOVE)


def _usual_null(message: Message, dialect: Dialect) -> Message:
    if message.get("content") or message["role"] != "assistant":
        return message
    return dialect.express_message(message | {"content": ""})


def _arguments(model: Model) -> Iterator[Case]:
    other: Callable[[dict[str, object]], object] = dict if model.dialect.arguments == "string" else to_json
    for case in [*_bases(model), sample(model, "u2a"), sample(model, "u11")]:
        yield case.with_messages([with_arguments(message, other) for message in case.messages])
        yield case.with_messages([with_arguments(message, lambda _: other({})) for message in case.messages])


def _no_calls(model: Model) -> Iterator[Case]:
    for case in _bases(model):
        for empty in (list[object](), None):
            replies = (it | {"tool_calls": empty} if _is_text_reply(it) else it for it in case.messages)
            yield case.with_messages(list(replies))


def _is_text_reply(message: Message) -> bool:
    return message["role"] == "assistant" and not calls_of(message)


def typed_values(model: Model) -> Iterator[Case]:
    """Arguments and results that Python and JSON write differently."""
    case = sample(model, "u1a", tools=True)
    for at, message in enumerate(case.messages):
        for value in (True, None, ["x"], {"k": "x"}, 1.5, "x"):
            if calls_of(message):
                yield case.put(("messages", at), with_arguments(message, lambda _: {"x": value}))  # noqa: B023
            elif message["role"] == "tool" and value is not None:
                yield case.put(("messages", at), make_result(calls_of(case.messages[at - 1])[0], value))


CONTENT = Form(_contents, _usual_content, re.compile(r"'type': '|\bNone\b"), _has_blank_or_printed)
NULL_CONTENT = Form(_nulls, _usual_null, re.compile(r"\bNone\b"))
ARGUMENTS = Form(
    _arguments,
    lambda message, dialect: with_arguments(message, to_json if dialect.arguments == "string" else dict),
    re.compile(r'"\{(\\"|\}")'),
)
NO_CALLS = Form(_no_calls, lambda message, _: {k: v for k, v in message.items() if k != "tool_calls" or v})
FORMS = (NO_CALLS, ARGUMENTS, CONTENT)

PYTHON_REPR = re.compile(r"\b(True|False|None)\b|[\[{:,] ?'|\{\"[^\"]*'[^\"]*\": ")
