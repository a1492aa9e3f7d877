"""The fast equivalent of `apply_chat_template`. Findings are confirmed through the real one."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import accumulate
from typing import Any

from jinja2 import TemplateError

from titofuzz.data.case import Case, Message
from titofuzz.data.rendering import Failure, Rendered
from titofuzz.errors import LimitError, first_line
from titofuzz.format.markers import any_of
from titofuzz.format.marks import mark
from titofuzz.models.template import Template

MAX_RENDER_CHARS = 50_000_000
_EDGE = mark("edge")
_MAX_CACHED_CHARS = 50_000_000
_LIBRARY_OPTIONS = frozenset({"continue_final_message", "sanitize_control_tokens"})
_SANITIZER_MARKS = "\U000f0000\U000f0001"
"""With `sanitize_control_tokens`, transformers deletes these from the input."""


class Renderer:
    def __init__(
        self, tokenizer: Any, templates: dict[str, Template], kwargs: dict[str, Any], encode: Callable[[str], list[int]]
    ) -> None:
        self._tokenizer, self._encode = tokenizer, encode
        self.templates, self._kwargs = templates, kwargs
        self.sanitizes = getattr(tokenizer, "sanitize_control_tokens", False)
        self._unsanitized = {"sanitize_control_tokens": False} if hasattr(tokenizer, "sanitize_control_tokens") else {}
        self._variables = {"documents": None, **tokenizer.special_tokens_map, **kwargs}
        self._may_need_library = self.sanitizes or not _LIBRARY_OPTIONS.isdisjoint(kwargs)
        self._rewrites: dict[tuple[Any, ...], dict[str, Any] | None] = {}
        self._unchanged_keys: set[tuple[str, ...]] = set()
        self._cache: dict[tuple[bytes, bool], Rendered] = {}
        self._cached_chars = 0

    def template_for(self, case: Case) -> Template:
        if case.tools is not None and "tool_use" in self.templates:
            return self.templates["tool_use"]
        return self.templates["default"]

    def render(self, case: Case, prompt: bool = False) -> Rendered:
        """Memoised. `prompt` is `add_generation_prompt`."""
        key = (case.key(), prompt)
        rendered = self._cache.get(key)
        if rendered is None:
            if self._cached_chars > _MAX_CACHED_CHARS:
                self.forget()
            rendered = self._cache[key] = self.render_afresh(case, prompt)
            # Ids take eight bytes each, and a stand-in vocabulary has one for each character.
            self._cached_chars += 4 * len(rendered.text) + 2 * len(key[0]) + 500
        return rendered

    def forget(self) -> None:
        self._cache.clear()
        self._cached_chars = 0

    def render_afresh(self, case: Case, prompt: bool) -> Rendered:
        template, variables = self.template_for(case), self.variables(case, prompt)
        try:
            text = "".join(template.chunks(variables))
        except LimitError:
            raise
        except MemoryError:
            raise LimitError("the template ran out of memory") from None
        except Exception as error:
            place = template.failing_place(error.__traceback__)
            # Accidents such as UndefinedError are subclasses, so the exact type matters.
            failure = Failure(type(error) is TemplateError, type(error).__name__, first_line(error), place)
            return Rendered(case, prompt, "", failure, self._encode)
        if len(text) > MAX_RENDER_CHARS:
            raise LimitError(f"the template wrote more than {MAX_RENDER_CHARS:,} characters")
        if (case.kwargs or self._may_need_library) and self._needs_library(case, variables):
            return self._render_with_library(case, prompt)
        return Rendered(case, prompt, text, None, self._encode)

    def _needs_library(self, case: Case, variables: dict[str, Any]) -> bool:
        return bool(variables.get("continue_final_message")) or self._would_be_sanitized(case, variables)

    def _would_be_sanitized(self, case: Case, variables: dict[str, Any]) -> bool:
        """Whether transformers would encode a control token in the case as text, so that ids and text part ways."""
        asked = variables.get("sanitize_control_tokens")
        if not (self.sanitizes and asked is not False) and not asked:
            return False
        return any(map(self._sanitized.search, _strings_in([case.messages, case.tools, case.kwargs])))

    @cached_property
    def _sanitized(self) -> re.Pattern[str]:
        return any_of([*self._tokenizer.get_added_vocab(), *_SANITIZER_MARKS])

    def _render_with_library(self, case: Case, prompt: bool) -> Rendered:
        """For the options that transformers applies around the template. They are rare, so they have no fast path."""
        options = self._kwargs | case.kwargs | {"tools": case.tools, "add_generation_prompt": prompt}
        apply = partial(self._tokenizer.apply_chat_template, case.messages, return_dict=False, **options)
        try:
            text, ids = apply(tokenize=False, **self._unsanitized), apply()
        except Exception as error:
            # transformers says with a ValueError that it will not do this.
            failure = Failure(isinstance(error, ValueError), type(error).__name__, first_line(error), None)
            return Rendered(case, prompt, "", failure, self._encode)
        return Rendered(case, prompt, text, None, lambda _: list(ids))

    def generation_spans(self, case: Case, rendered: Rendered | None = None) -> list[tuple[int, int]] | None:
        """The characters inside generation tags, if that is certain: of `rendered`, or else the finished case."""
        template = self.template_for(case)
        if not template.spans_are_exact or self._needs_library(case, self._variables | case.kwargs):
            return None
        rendered = rendered or self.render(case)
        template.sandbox.span_edge = _EDGE
        try:
            pieces = self.render_afresh(case, rendered.prompt).text.split(_EDGE)
        finally:
            template.sandbox.span_edge = ""
        ends = list(accumulate(map(len, pieces)))
        return list(zip(ends[::2], ends[1::2], strict=False)) if "".join(pieces) == rendered.text else None

    def variables(self, case: Case, prompt: bool) -> dict[str, Any]:
        unchanged = self._unchanged_keys
        messages = [
            it if tuple(it) in unchanged and None not in it.values() else self._as_seen(it) for it in case.messages
        ]
        return {
            **self._variables,
            **case.kwargs,
            "messages": messages,
            "tools": case.tools,
            "add_generation_prompt": prompt,
        }

    def _as_seen(self, message: Message) -> Message:
        """Later releases of transformers drop null fields and alias reasoning. Ask, once for each shape of message."""
        shape = (*message, *[value is None for value in message.values()])
        if shape not in self._rewrites:
            asked = {key: None if value is None else key for key, value in message.items()}
            echo = self._tokenizer.apply_chat_template([asked], chat_template="{{ messages | tojson }}", tokenize=False)
            seen = json.loads(echo)[0]
            self._rewrites[shape] = None if seen == asked else seen
        rewrite = self._rewrites[shape]
        if rewrite is None:
            if None not in message.values():
                self._unchanged_keys.add(tuple(message))
            return message
        return {key: None if source is None else message[source] for key, source in rewrite.items()}


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _strings_in(item)
