"""Repairs of the JSON files beside a template: stop ids, the pad token and saved truncation."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from titofuzz.format import specimens
from titofuzz.models.files import read_json, saved_window
from titofuzz.models.model import Model

TOKENIZER_CONFIG, GENERATION_CONFIG, MODEL_CONFIG = "tokenizer_config.json", "generation_config.json", "config.json"
_WINDOW_KEYS = ("max_length", "stride", "truncation_strategy", "pad_to_multiple_of")
_MEANT_FOR_PADDING = re.compile(r"(?<![a-z])pad(ding)?(?![a-z])", re.IGNORECASE)
_PADS_SOMETHING_ELSE = re.compile("image|img|video|audio|vision|fim", re.IGNORECASE)
_MEANT_FOR_NOTHING = re.compile(r"reserved|unused|place.?holder|dummy", re.IGNORECASE)
DROP: Any = object()
"""A value that takes its key out."""


class Setting(NamedTuple):
    file: str
    keys: tuple[str, ...]
    """The way to the value."""
    value: Any
    summary: str


def stop_ids(model: Model, folder: Path) -> Iterator[Setting]:
    """Generation stops on whatever ends a turn, whichever file the server takes that from."""
    if model.origin.stops_unknown:
        return
    declared = list(model.origin.declared_stops)
    stops = list(dict.fromkeys([*declared, *model.stop_ids, *_endings(model)]))
    value = stops[0] if len(stops) == 1 else stops
    summary = "stop on " + ", ".join(map(model.token_text, stops))
    generation, config = read_json(folder / GENERATION_CONFIG), read_json(folder / MODEL_CONFIG)
    is_needed = generation or (not declared and stops != [model.eos_id])
    if stops and is_needed and _as_set(generation.get("eos_token_id")) != set(stops):
        yield Setting(GENERATION_CONFIG, ("eos_token_id",), value, summary)
    for keys, old in _in_config(config, "eos_token_id"):
        if _as_set(old) != set(stops):
            yield Setting(MODEL_CONFIG, keys, value, summary)


def _endings(model: Model) -> Iterator[int]:
    framing = model.framing()
    for turn in (specimens.reply, specimens.calling) if model.dialect.calls.usable else (specimens.reply,):
        prompt, closed = framing.render(specimens.user), framing.render(specimens.user, turn)
        if prompt.ok and closed.ok and (sampled := framing.span(prompt, closed).sampled):
            yield sampled[-1]


def pad_token(model: Model, folder: Path) -> Iterator[Setting]:
    """A collator masks the pad token, so a model whose stop token pads too never learns to stop."""
    endings = {model.eos_id, *_endings(model)}
    if model.pad_id not in (None, *endings) or "pad_token" in model.clues.variables:
        return
    configs = {file: read_json(folder / file) for file in (GENERATION_CONFIG, MODEL_CONFIG)}
    if (token := _spare_token(model, configs[MODEL_CONFIG], endings)) is None:
        return
    id, summary = model.id_of(token), f"pad with {token}, which ends no reply"
    yield Setting(TOKENIZER_CONFIG, ("pad_token",), token, summary)
    if "pad_token" in read_json(folder / "special_tokens_map.json"):
        yield Setting("special_tokens_map.json", ("pad_token",), token, summary)
    for file, config in configs.items():
        yield from (Setting(file, keys, id, summary) for keys, old in _in_config(config, "pad_token_id") if old != id)


def _spare_token(model: Model, config: dict[str, Any], endings: set[int | None]) -> str | None:
    """A special token that no conversation holds. One whose name does not say so might stand for an image."""
    tokenizer = model.tokenizer
    named = {it for key, it in tokenizer.special_tokens_map.items() if key != "unk_token" and isinstance(it, str)}
    taken = {
        *endings,
        *model.stop_ids,
        *(id for key, id in config.items() if "_token_i" in key and type(id) is int and key != "pad_token_id"),
    }
    rows = config.get("vocab_size") or len(tokenizer)
    spare = [
        token.content
        for id, token in sorted(model.added_tokens.items())
        if token.special and id not in taken and id < rows and token.content not in (*named, *model.dialect.markers)
    ]
    preferred = (
        *filter(_MEANT_FOR_PADDING.search, (it for it in spare if not _PADS_SOMETHING_ELSE.search(it))),
        *(it for it in spare if it == tokenizer.unk_token),
        *filter(_MEANT_FOR_NOTHING.search, reversed(spare)),
    )
    return next(iter(preferred), None)


def saved_truncation(model: Model, folder: Path) -> Iterator[Setting]:
    """A tokenizer that was saved after a call with `truncation=True` cuts every text for whoever reads its file."""
    saved = sorted(set(saved_window(folder)))
    summary = f"forget the saved {' and '.join(saved)}"
    yield from (Setting("tokenizer.json", (key,), None, summary) for key in saved)
    stale = (key for key in _WINDOW_KEYS if saved and key in read_json(folder / TOKENIZER_CONFIG))
    yield from (Setting(TOKENIZER_CONFIG, (key,), DROP, summary) for key in stale)


CONFIG_REPAIRS: dict[str, Callable[[Model, Path], Iterator[Setting]]] = {
    "stop-ids": stop_ids,
    "pad-token": pad_token,
    "saved-truncation": saved_truncation,
}


def put(path: Path, keys: tuple[str, ...], value: Any) -> Any:
    """Sets one value of a JSON file, and returns what was there. A file that has it already is not rewritten."""
    holder = content = read_json(path)
    for key in keys[:-1]:
        holder = holder[key]
    old = holder.get(keys[-1], DROP)
    if old != value:
        holder[keys[-1]] = value
        if value is DROP:
            del holder[keys[-1]]
        path.write_text(as_json(content), encoding="utf-8", newline="\n")
    return old


def as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


def _in_config(config: dict[str, Any], key: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    for keys, holder in (((), config), (("text_config",), config.get("text_config"))):
        if isinstance(holder, dict) and holder.get(key) is not None:
            yield (*keys, key), holder[key]


def _as_set(ids: Any) -> set[Any]:
    return set(ids) if isinstance(ids, list) else {ids}
