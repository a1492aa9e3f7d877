"""Other libraries' loops, called as installed. Each declines the steps that the library never takes itself."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from titofuzz.errors import UsageError, first_line

Bridge = Callable[..., list[int] | None]
LIBRARIES = {"trl": "trl.trainer.grpo_trainer", "renderers": "renderers.configs", "miles": "miles_tito_tokenizers"}


class Adapter(NamedTuple):
    bridge: Bridge
    variant: str | None = None
    """Which of the library's loops it is, where there is one for each family of models."""


def import_library(name: str, module: str | None = None) -> Any:
    try:
        return import_module(module or LIBRARIES[name])
    except Exception as error:
        raise UsageError(f"testing {name} needs `pip install 'titofuzz[{name}]'`: {first_line(error)}") from None


def adapter(name: str, tokenizer: Any, stop_ids: Sequence[int], variant: str | None = None) -> Adapter:
    """The library's loop for this tokenizer, with the signature of `titofuzz.bridge`."""
    library = import_library(name)
    if name == "trl":
        return Adapter(_trl(library, tokenizer, stop_ids))
    return (_renderers if name == "renderers" else _miles)(library, tokenizer, variant)


def _trl(library: Any, tokenizer: Any, stop_ids: Sequence[int]) -> Bridge:
    @cache
    def template() -> str | None:
        """The trainer swaps in a template of its own for one that does not keep its prefix."""
        is_kept = library.is_chat_template_prefix_preserving(tokenizer)
        return None if is_kept else str(library.get_training_chat_template(tokenizer))

    def bridge(tokenizer: Any, messages: Any, ids: Any, new_messages: Any, tools: Any, **kwargs: Any) -> Any:
        # The trainer appends only tool results, always with their names, and drops a turn that was cut off.
        if ids[-1] not in stop_ids or any(it["role"] != "tool" or "name" not in it for it in new_messages):
            return None
        trainer = SimpleNamespace(
            processing_class=tokenizer,
            _tokenizer=tokenizer,
            _is_vlm=False,
            chat_template=template(),
            chat_template_kwargs=kwargs,
            eos_token_ids=list(stop_ids),
        )
        return ids + library.GRPOTrainer._get_tool_suffix_ids(trainer, new_messages)

    return bridge


def _miles(library: Any, tokenizer: Any, variant: str | None) -> Adapter:
    variant = _choose("miles", [it.value for it in library.TITOTokenizerType], variant, tokenizer, "default")

    def bridge(tokenizer: Any, messages: Any, ids: Any, new_messages: Any, tools: Any, **kwargs: Any) -> Any:
        roles = sorted({"tool", *(message["role"] for message in new_messages)})
        if not set(roles) <= {"tool", "user"}:
            return None
        merger = library.get_tito_tokenizer(tokenizer, variant, chat_template_kwargs=kwargs, allowed_append_roles=roles)
        return merger.merge_tokens(messages, messages + new_messages, ids, tools=tools)

    return Adapter(bridge, variant)


def renderers_for(tokenizer: Any, variant: str | None, option: str) -> tuple[Callable[[dict[str, Any]], Any], str]:
    """A function from switches to the library's renderer (None if it has no such switch), and its name."""
    configs = import_library("renderers")
    base = import_module("renderers.base")
    base._populate_registry()
    names = [name for name in base.RENDERER_REGISTRY if name != "default"]
    wanted = variant or base.MODEL_RENDERER_MAP.get(tokenizer.name_or_path)
    variant = _choose("renderers", names, wanted, tokenizer, option=option)

    @cache
    def renderer_for(switches: tuple[tuple[str, Any], ...]) -> Any:
        try:
            config = configs.config_from_name(variant)
            return base.create_renderer(tokenizer, config, chat_template_kwargs=dict(switches))
        except (TypeError, ValueError):
            if not switches:
                raise
            return None

    def for_switches(kwargs: dict[str, Any]) -> Any:
        is_hashable = all(isinstance(value, Hashable) for value in kwargs.values())
        return renderer_for(tuple(kwargs.items())) if is_hashable else None

    return for_switches, variant


def _renderers(_: Any, tokenizer: Any, variant: str | None) -> Adapter:
    renderer_for, variant = renderers_for(tokenizer, variant, "bridge")

    def bridge(_: Any, messages: Any, ids: Any, new_messages: Any, tools: Any, **kwargs: Any) -> Any:
        if (renderer := renderer_for(kwargs)) is None:
            return None
        # The library wants prompt and completion apart. The completion starts after the last generation prompt.
        history, prompt = (
            renderer.render(messages[:-1], tools=tools, add_generation_prompt=it).token_ids for it in (False, True)
        )
        header = prompt[len(history) :]
        ends = (end for end in range(len(ids) - 1, 0, -1) if header and ids[end - len(header) : end] == header)
        start = next(ends, min(len(prompt), len(ids) - 1))
        result = renderer.bridge_to_next_turn(ids[:start], ids[start:], new_messages, tools=tools)
        return None if result is None else list(result.token_ids)

    return Adapter(bridge, variant)


def _choose(
    library: str, names: Iterable[str], wanted: str | None, tokenizer: Any, otherwise: str = "", option: str = "bridge"
) -> str:
    """Unless one is asked for, the longest of the library's names that is part of the model's."""
    names = sorted(names)
    model = _letters(Path(tokenizer.name_or_path).name)
    chosen = wanted or max((name for name in names if _letters(name) in model), key=len, default=otherwise)
    if chosen not in names:
        raise UsageError(f"choose the model's family with --{option} {library}=NAME, out of {', '.join(names)}")
    return chosen


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
