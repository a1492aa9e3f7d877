"""Two models, loaded so that their ids can be compared."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from titofuzz.data.spec import ModelSpec
from titofuzz.models.gguf_file import read_gguf
from titofuzz.models.gguf_tokenizer import build_tokenizer, tokenizer_source
from titofuzz.models.model import Model, Origin
from titofuzz.models.stand_in import stand_in_source, stand_in_tokenizer

_SETS_TEMPLATE = "tokenizer.chat_template = "


@dataclass(frozen=True)
class Pair:
    old: Model
    new: Model
    script: str
    """Python that builds the tokenizers `old` and `new` without titofuzz."""
    shares_vocabulary: bool

    @property
    def is_edited(self) -> bool:
        """Whether the sides differ in their templates or keywords, and not in their tokenizers alone."""
        old, new = ([side.kwargs, *(it.source for it in side.templates.values())] for side in (self.old, self.new))
        return old != new


def load_pair(old: ModelSpec, new: ModelSpec, host: ModelSpec | None, load: Callable[[ModelSpec], Model]) -> Pair:
    """A bare template takes the tokenizer of `host`, or else of the other side. Two share one stand-in vocabulary."""
    models = [load(old), load(new)]
    real = load(host) if host else next((it for it in models if not it.stand_in), None)
    original = next((it for it in (real, *models) if it and not it.stand_in and not is_gguf(it)), None)
    models = [_exported_from(original, it) if original and is_gguf(it) else it for it in models]
    if real is None:
        markers = sorted({token.content for it in models for token in it.added_tokens.values()})
        tokenizer, origin = stand_in_tokenizer(markers), Origin(stand_in=True, script=stand_in_source(markers))
    else:
        tokenizer, origin = real.tokenizer, real.origin
    first, second = (_rehoused(it, tokenizer, origin) if it.stand_in else it for it in models)
    (base, _), (other_base, template) = _split(first.origin.script), _split(second.origin.script)
    shared = first.tokenizer.backend_tokenizer is second.tokenizer.backend_tokenizer
    if shared and base == other_base and template:
        script = f"import copy\n\n{first.origin.script}old = copy.copy(tokenizer)\n{template}new = tokenizer\n"
    else:
        script = f"{first.origin.script}old = tokenizer\n\n{second.origin.script}new = tokenizer\n"
    return Pair(first, second, script, shared)


def pair_with_earlier(model: Model, sources: dict[str, str], keywords: dict[str, Any]) -> Pair:
    """The model, and as the old side its tokenizer with the templates and keywords that it had before."""
    tokenizer = copy.copy(model.tokenizer)
    tokenizer.chat_template = sources["default"] if sources.keys() == {"default"} else sources
    earlier = Model(tokenizer, replace(model.spec, kwargs=keywords), model.origin)
    sides = f"old, new = copy.copy(tokenizer), tokenizer\nold.chat_template = {tokenizer.chat_template!r}\n"
    return Pair(earlier, model, f"import copy\n\n{model.origin.script}{sides}", True)


def is_gguf(model: Model) -> bool:
    return not model.stand_in and model.spec.source.lower().endswith(".gguf")


def _exported_from(original: Model, export: Model) -> Model:
    """A GGUF file does not spell out how text is split, so it takes that from the original."""
    file = read_gguf(Path(export.spec.source).expanduser())
    tokenizer = build_tokenizer(file, like=original.tokenizer)
    tokenizer.chat_template = export.tokenizer.chat_template
    (base, _), (_, template) = _split(original.origin.script), _split(export.origin.script)
    script = base + tokenizer_source(file.path, like="tokenizer") + template
    return Model(tokenizer, export.spec, replace(export.origin, script=script), export.templates)


def _rehoused(bare: Model, tokenizer: Any, origin: Origin) -> Model:
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = bare.tokenizer.chat_template
    script = _split(origin.script)[0] + _split(bare.origin.script)[1]
    return Model(tokenizer, bare.spec, replace(origin, revision=None, script=script), bare.templates)


def _split(script: str) -> tuple[str, str]:
    """The part that builds the tokenizer, and the part that sets its template."""
    base, start, rest = script.partition(f"\n{_SETS_TEMPLATE}")
    return (base + "\n", _SETS_TEMPLATE + rest) if start else (script, "")
