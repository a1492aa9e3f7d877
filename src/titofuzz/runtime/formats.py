"""The format of a tokenizer that a training job is using. It renders with the real `apply_chat_template`."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import TemplateError, TemplateSyntaxError

from titofuzz.data.case import Case
from titofuzz.data.rendering import Failure, Rendered
from titofuzz.errors import LoadError, first_line
from titofuzz.format.chat_format import ChatFormat
from titofuzz.format.clues import clues_in, merge
from titofuzz.format.images import is_processor
from titofuzz.format.vocabulary import Encoder
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.inputs import token_ids
from titofuzz.runtime.tokenizing import QuickEncoder


class PrivateEncoder(Encoder):
    """Neither reads nor changes what other calls have set on the tokenizer, so threads can share it."""

    def __init__(self, backend: Any, frequent_tokens: Iterable[str]) -> None:
        super().__init__(backend, frequent_tokens)
        self._quick = QuickEncoder(backend)

    def _encode_piece(self, piece: str) -> list[int]:
        return self._quick.encode(piece)


@dataclass(frozen=True)
class _Setup:
    """All that a format depends on. It is the key under which the format is kept."""

    tokenizer: Any = field(compare=False)
    identity: tuple[int, int]
    sources: tuple[str, ...]
    named_tokens: str
    template: str | None
    stop_ids: tuple[int, ...]
    variables: dict[str, Any] = field(hash=False)


class LiveFormat(ChatFormat):
    def __init__(self, setup: _Setup) -> None:
        tokenizer = setup.tokenizer
        self._options = setup.variables | {"chat_template": setup.template, "tokenize": False}
        eos = [tokenizer.eos_token] if tokenizer.eos_token else []
        known = setup.stop_ids or stops_beside(tokenizer)
        stops = setup.stop_ids or [*known, *eos]
        clues = merge([clues_in(source) for source in setup.sources])
        super().__init__(tokenizer, self._render, clues, kwargs=setup.variables, declared_stops=stops)
        self.stops_inferred = not known
        self._next_id = max([*self.added_tokens, self._backend.get_vocab_size(False) - 1]) + 1

    def _make_encoder(self) -> Encoder:
        return PrivateEncoder(self._backend, self.dialect.markers)

    def _render(self, case: Case, prompt: bool = False) -> Rendered:
        options = self._options | {"add_generation_prompt": prompt} | case.kwargs
        try:
            text, failure = self.tokenizer.apply_chat_template(case.messages, tools=case.tools, **options), None
        except Exception as error:  # A template can raise whatever Python can.
            text, failure = "", Failure(type(error) is TemplateError, type(error).__name__, first_line(error), None)
        return Rendered(case, prompt, text, failure, self.encode)

    def has_new_tokens(self) -> bool:
        return self._backend.id_to_token(self._next_id) is not None


@lru_cache(maxsize=8)
def _probed(setup: _Setup) -> LiveFormat:
    try:
        return LiveFormat(setup)
    except TemplateSyntaxError as error:
        raise RemedyError(f"the chat template has a syntax error on line {error.lineno}: {error.message}") from error
    except LoadError as error:
        raise RemedyError(str(error)) from error


def format_for(tokenizer: Any, template: str | None = None, stop_ids: Iterable[int] | None = None) -> ChatFormat:
    """What a helper's first argument stands for. Each tokenizer is probed once, and a loaded model not at all."""
    given = [] if stop_ids is None else list(stop_ids) if isinstance(stop_ids, Iterable) else [stop_ids]
    stops = tuple(token_ids(given, "stop_ids")) if given else ()
    variables: dict[str, Any] = {}
    if isinstance(loaded := tokenizer, ChatFormat):
        if not template and not stops:
            return loaded
        tokenizer, variables = loaded.tokenizer, loaded.kwargs
        stops = stops or (() if loaded.stops_inferred else tuple(loaded.stop_ids))
    if is_processor(processor := tokenizer):
        tokenizer, own = processor.tokenizer, processor.chat_template
        template = template or (own.get("default") if isinstance(own, dict) else own)
    if not getattr(tokenizer, "is_fast", False):
        raise RemedyError(f"expected a fast transformers tokenizer, not {type(tokenizer).__name__}")
    if tokenizer.split_special_tokens:
        raise RemedyError(
            "with split_special_tokens=True the tokenizer spells the template's own control tokens as text; "
            "load it without, since the helpers keep typed control tokens as text anyway"
        )
    own = tokenizer.chat_template
    if not (template or own):
        raise RemedyError("the tokenizer has no chat template; set its chat_template, or pass chat_template=")
    sources = [tokenizer.get_chat_template(template)] if template else own.values() if isinstance(own, dict) else [own]
    identity, named = (id(tokenizer), id(tokenizer.backend_tokenizer)), repr(tokenizer.special_tokens_map)
    setup = _Setup(tokenizer, identity, tuple(sources), named, template, stops, variables)
    found = _probed(setup)
    if found.has_new_tokens():
        _probed.cache_clear()
        return _probed(setup)
    return found


def stops_beside(tokenizer: Any) -> list[int]:
    """A tokenizer does not carry its model's stop ids, but they may lie in its folder. Nothing is downloaded."""
    from transformers.utils import cached_file

    for name in ("generation_config.json", "config.json") if tokenizer.name_or_path else ():
        try:
            path = cached_file(tokenizer.name_or_path, name, local_files_only=True)
        except (OSError, ValueError):
            continue
        try:
            config = json.loads(Path(path).read_bytes()) if path else {}
            declared = config.get("eos_token_id", (config.get("text_config") or {}).get("eos_token_id"))
        except (ValueError, AttributeError) as error:
            raise RemedyError(f"the {name} beside the tokenizer is damaged: {error}") from None
        if declared not in (None, []):
            return token_ids(declared if isinstance(declared, list) else [declared], f"eos_token_id in {name}")
    return []


def render(chat: ChatFormat, case: Case, prompt: bool = False) -> str:
    rendered = chat.render(case, prompt)
    if rendered.failure:
        raise RemedyError(f"the template rejects the conversation: {rendered.failure.type}: {rendered.failure.message}")
    return rendered.text
