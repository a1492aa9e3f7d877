"""From the value of `--parser` to something that reads calls back from ids.

A parser is a function `(tokenizer, ids, prefix, tools, **template_variables)` that returns the assistant's message, or
`NotImplemented` for a reply that it cannot be asked about. To add a library's, put its maker in `_LIBRARIES`.
"""

import copy
import json
from collections.abc import Callable
from dataclasses import dataclass
from pprint import pformat
from typing import Any, NamedTuple

from titofuzz.data.case import Tool
from titofuzz.data.messages import function_of
from titofuzz.data.parser_choice import parse_parser, read_response_template
from titofuzz.errors import UsageError, first_line
from titofuzz.format.chat_format import per_model
from titofuzz.format.response_template import NoParser, derive
from titofuzz.format.response_template.typed_calls import Call
from titofuzz.models.model import Model
from titofuzz.subjects.adapters import import_library, renderers_for
from titofuzz.subjects.engines import EngineError, served_parser
from titofuzz.subjects.guard import time_limit
from titofuzz.subjects.subjects import IMPORT_SECONDS, Subject, own_function

_PROMPT_END = 512
"""This many of a prompt's last ids hold its header and prefill, even at one id to a byte."""


class Reply(NamedTuple):
    """What a parser is given."""

    ids: list[int]
    prefix: list[int]
    tools: list[Tool]


class Reading(NamedTuple):
    calls: list[Call]
    error: str | None = None

    def __str__(self) -> str:
        return self.error or ", ".join(map(str, self.calls)) or "no call"


@dataclass
class Parser:
    subject: Subject
    is_response_template: bool = False

    def read(self, reply: Reply, kwargs: dict[str, Any]) -> Reading | None:
        """None if it declines. A parser that cannot be told the switches has the prompt to go by."""
        called = self.subject.call(reply._asdict(), self.subject.keywords(kwargs) or {})
        if isinstance(called.value, EngineError):  # A server that is down is not a parser that failed.
            raise called.value
        if called.error:
            is_users = self.subject.layer == "your-code"
            return Reading([], called.error if is_users else first_line(called.value))
        return None if called.value is NotImplemented else Reading(_calls_from(called.value, self.subject.name))


class DerivedParser:
    """It is ours, so it needs no guard, and no more of the prompt than its end."""

    def __init__(self, model: Model) -> None:
        self._parse = _text_parser(model, derive(model).template)

    def read(self, reply: Reply) -> Reading:
        try:
            return Reading(_calls_from(self._parse(None, reply.ids, reply.prefix[-_PROMPT_END:], reply.tools), ""))
        except (ValueError, KeyError, UsageError) as error:
            return Reading([], first_line(error))


def _text_parser(model: Model, template: Any) -> Callable[..., Any]:
    """Parses decoded text: given ids, transformers would go through all added tokens on every call.

    The two differ only where a control token is spelled with other tokens, which no render does.
    """
    from transformers.utils.chat_parsing import parse_response
    from transformers.utils.chat_parsing.response_templates import load_response_template

    loaded = load_response_template(template)

    def parser(_: Any, ids: list[int], prefix: list[int], tools: list[Tool]) -> Any:
        return parse_response(model.decode(ids), loaded, prefix=model.decode(prefix), tools=tools)

    return parser


@per_model
def derived_parser_of(model: Model) -> DerivedParser | None:
    try:
        return DerivedParser(model) if derive(model).notation else None
    except NoParser:
        return None


@per_model
def parser_of(model: Model) -> Parser | None:
    """The parser under test: the chosen one, the engine's, or the tokenizer's own. None leaves it to the derived one.

    It renders nothing, since importing a library may take far longer than a template is given.
    """
    given = model.spec.parser
    if given is None:
        if served := served_parser(model):
            return Parser(served)
        own = getattr(model.tokenizer, "response_template", None)
        return _from_template(model, "the tokenizer's response_template", own, "") if own else None
    if callable(given):
        return Parser(own_function(model, given, "parser"))
    choice = parse_parser(given)
    if choice.kind == "function":
        return Parser(own_function(model, choice.value, "parser"))
    if choice.kind == "file":
        template = read_response_template(choice.value)
        return _from_template(model, choice.value, template, pformat(template, width=100, sort_dicts=False))
    if choice.value not in _LIBRARIES:
        return None
    with time_limit(IMPORT_SECONDS, f"importing {choice.value}"):
        function, variant = library_parser(choice.value, model.tokenizer, choice.variant)
    made = f"library_parser({choice.value!r}, tokenizer, {variant!r}).function"
    source = f"from titofuzz.subjects.parsers import library_parser\n\nparser = {made}\n"
    return Parser(Subject(f"{choice.value}={variant}" if variant else choice.value, function, model, source, "library"))


def _from_template(model: Model, name: str, template: Any, literal: str) -> Parser:
    try:
        parser = _text_parser(model, template)
    except (ValueError, TypeError) as error:
        raise UsageError(f"transformers cannot use {name}: {first_line(error)}") from None
    source = f"""response_template = {literal or "tokenizer.response_template"}


def parser(tokenizer, ids, prefix, tools):
    return tokenizer.parse_response(ids, response_template, prefix=prefix, tools=tools)
"""
    return Parser(Subject(name, parser, model, source, "config"), is_response_template=True)


class LibraryParser(NamedTuple):
    function: Callable[..., Any]
    variant: str | None = None


def library_parser(name: str, tokenizer: Any, variant: str | None = None) -> LibraryParser:
    """The library's parser for this tokenizer, called as the library itself calls it."""
    return _LIBRARIES[name](tokenizer, variant)


def _trl(tokenizer: Any, _: str | None) -> LibraryParser:
    library = import_library("trl", "trl.chat_template_utils")
    prepared = copy.copy(tokenizer)
    # The trainer adds a parser of its own only to a tokenizer that has none.
    if not getattr(prepared, "response_template", None):
        try:
            library.add_response_schema(prepared)
        except ValueError:
            raise UsageError("trl has no parser for this template; `titofuzz fix` derives one") from None
    return LibraryParser(lambda _, ids, prefix, tools: library.parse_response(prepared, ids, prefix, tools))


def _renderers(tokenizer: Any, variant: str | None) -> LibraryParser:
    renderer_for, variant = renderers_for(tokenizer, variant, "parser")
    try:
        renderer_for({})
    except Exception as error:
        raise UsageError(f"renderers={variant} does not fit this tokenizer: {first_line(error)}") from None

    def parser(_: Any, ids: list[int], prefix: list[int], tools: list[Tool], **kwargs: Any) -> Any:
        if (renderer := renderer_for(kwargs)) is None:
            return NotImplemented
        attempts = renderer.parse_response(ids, tools=tools, prompt_ids=prefix).tool_calls
        return {"tool_calls": [{"name": it.name, "arguments": it.arguments} for it in attempts if it.status == "ok"]}

    return LibraryParser(parser, variant)


_LIBRARIES: dict[str, Callable[[Any, str | None], LibraryParser]] = {"trl": _trl, "renderers": _renderers}


def plain_calls(message: Any) -> list[list[Any]]:
    """Each call's name and arguments, which may stand under "function" or not, as an object or as JSON text."""
    functions = [function_of(call) for call in (message or {}).get("tool_calls") or []]
    calls = [(function.get("name"), function.get("arguments") or {}) for function in functions]
    return [[name, json.loads(arguments) if isinstance(arguments, str) else arguments] for name, arguments in calls]


def _calls_from(message: Any, parser: str) -> list[Call]:
    try:
        calls = plain_calls(message)
    except ValueError:
        return []  # Arguments that are no JSON leave a caller with no call to make.
    except (AttributeError, TypeError):
        shape = '{"tool_calls": [{"function": {"name": …, "arguments": …}}]}'
        raise UsageError(f"{parser} should return a message such as {shape}, not {message!r:.80}") from None
    return [Call(name, arguments) for name, arguments in calls if isinstance(name, str) and isinstance(arguments, dict)]
