"""A model around a tokenizer that a training job is using."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.data.spec import ModelSpec
from titofuzz.models.loading import declared_stops_in
from titofuzz.models.model import Model, Origin
from titofuzz.models.template import compile_templates
from titofuzz.runtime.errors import RemedyError

_NOT_TEMPLATE_VARIABLES = frozenset(
    {
        *("tokenize", "padding", "truncation", "max_length", "tokenizer_kwargs", "sanitize_control_tokens"),
        *("return_tensors", "return_dict", "return_assistant_tokens_mask"),
    }
)
PROMPT_OPTIONS = ("add_generation_prompt", "continue_final_message")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _LiveModel(Model):
    """Sees the clock that transformers sees, and keeps no renders, since a training job seldom repeats one."""

    def __init__(self, tokenizer: Any, template: str | None, stop_ids: tuple[int, ...]) -> None:
        name = tokenizer.name_or_path
        templates = compile_templates(tokenizer.get_chat_template(template)) if template else None
        spec = ModelSpec(name, name, stop_tokens=list(stop_ids) or None)
        super().__init__(tokenizer, spec, Origin(declared_stops=_stops_on_disk(name)), templates)
        self.render = self._render_now
        self._next_id = max([*self.added_tokens, self._backend.get_vocab_size(False) - 1]) + 1

    def _render_now(self, case: Case, prompt: bool = False) -> Rendered:
        from transformers.utils import chat_template_utils

        self.renderer.template_for(case).sandbox.now = chat_template_utils.datetime.now()
        return self.renderer.render_afresh(case, prompt)

    def encode(self, text: str) -> list[int]:
        try:
            return super().encode(text)
        except TypeError:
            if half := _SURROGATE.search(text):
                raise RemedyError(f"the input holds {half[0]!a}, half a character, which cannot be encoded") from None
            raise

    def has_new_tokens(self) -> bool:
        return self._backend.id_to_token(self._next_id) is not None


class _Setup:
    """A tokenizer as a cache key. It changes when the tokenizer's template or named tokens do."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        template = tokenizer.chat_template
        sources = tuple(template.items()) if isinstance(template, dict) else template
        self._key = (id(tokenizer.backend_tokenizer), sources, repr(tokenizer.special_tokens_map))

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Setup) and self._key == other._key


@lru_cache(maxsize=8)
def _probed(setup: _Setup, template: str | None, stop_ids: tuple[int, ...]) -> _LiveModel:
    return _LiveModel(setup.tokenizer, template, stop_ids)


def model_for(tokenizer: Any, template: str | None = None, stop_ids: Iterable[int] | None = None) -> Model:
    """Each tokenizer is probed once. A model that is loaded already stands for itself."""
    if isinstance(tokenizer, Model):
        return tokenizer
    if not getattr(tokenizer, "is_fast", False):
        raise RemedyError(f"expected a fast transformers tokenizer, not {type(tokenizer).__name__}")
    if not (template or tokenizer.chat_template):
        raise RemedyError("the tokenizer has no chat template; set its chat_template, or pass chat_template=")
    key = (_Setup(tokenizer), template, tuple(stop_ids or ()))
    if _probed(*key).has_new_tokens():
        _probed.cache_clear()
    # A call with `split_special_tokens` leaves this on. Transformers sets it anew on each of its own calls.
    if tokenizer.backend_tokenizer.encode_special_tokens:
        tokenizer.backend_tokenizer.encode_special_tokens = False
    return _probed(*key)


def _stops_on_disk(name: str) -> Sequence[int]:
    """A tokenizer does not carry its model's stop ids, but they may lie beside it. Nothing is downloaded."""
    from huggingface_hub import try_to_load_from_cache

    if name and Path(name).is_dir():
        return declared_stops_in(Path(name))
    with suppress(ValueError):  # The name is no hub id.
        if isinstance(cached := try_to_load_from_cache(name, "generation_config.json"), str):
            return declared_stops_in(Path(cached).parent)
    return ()


def case_for(messages: Any, tools: Any, kwargs: dict[str, Any], refused: Iterable[str] = PROMPT_OPTIONS) -> Case:
    """Checks a caller's arguments. Tools may be functions, as in `apply_chat_template`."""
    if kwargs and (unusable := sorted(kwargs.keys() & {*_NOT_TEMPLATE_VARIABLES, *refused})):
        raise RemedyError(f"{unusable[0]} is not supported here; further keywords are template variables")
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        from transformers.utils import get_json_schema

        if not isinstance(tools, list | tuple) or not all(isinstance(it, dict) or callable(it) for it in tools):
            raise RemedyError("tools should be a list of JSON schemas or functions")
        tools = [get_json_schema(tool) if callable(tool) else tool for tool in tools]
    return Case(checked_messages(messages, "messages"), tools, kwargs)


def checked_messages(messages: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(messages, list | tuple) or not messages:
        raise RemedyError(f"{name} should be a list of at least one message")
    for number, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise RemedyError(f"{name}[{number}] should be a dict with a role")
    return list(messages)


def render(model: Model, case: Case, prompt: bool = False) -> Rendered:
    rendered = model.render(case, prompt)
    if rendered.failure:
        raise RemedyError(f"the template rejects the conversation: {rendered.failure.type}: {rendered.failure.message}")
    return rendered
