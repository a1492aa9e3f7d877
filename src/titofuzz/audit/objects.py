"""From the objects that a training script holds to a model and plain data."""

import copy
import os
from datetime import datetime
from pathlib import Path
from typing import Any

from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.format.images import is_processor
from titofuzz.models.loading import load_model
from titofuzz.models.model import Model, Origin
from titofuzz.models.processor import attach_processor
from titofuzz.runtime.formats import stops_beside

_NOT_TOKENS = ("pixel_values", "input_features")
"""The starts of the names of a batch's large tensors, which say nothing about its ids."""


def model_of(given: Any) -> Model:
    if isinstance(given, Model):
        return given
    if isinstance(given, str | Path | ModelSpec):
        return load_model(given)
    tokenizer = given.tokenizer if is_processor(given) else given
    if not getattr(tokenizer, "is_fast", False):
        raise UsageError(f"expected a fast transformers tokenizer or a processor, not {type(given).__name__}")
    if given.chat_template != tokenizer.chat_template and given.chat_template:
        tokenizer = copy.copy(tokenizer)
        tokenizer.chat_template = given.chat_template
    folder = Path(tokenizer.name_or_path) if os.path.isdir(tokenizer.name_or_path) else None
    model = Model(tokenizer, None, Origin(folder, declared_stops=stops_beside(tokenizer)))
    for template in model.templates.values():
        template.sandbox.now = datetime.now()  # As in the caller's own renders.
    if is_processor(given):
        attach_processor(model, given)
    return model


def as_lists(value: Any) -> Any:
    """Tensors and arrays as lists."""
    if hasattr(value, "items") and hasattr(value, "keys"):
        return {key: as_lists(item) for key, item in value.items() if not str(key).startswith(_NOT_TOKENS)}
    if isinstance(value, list | tuple):
        return list(value) if value and type(value[0]) is int else list(map(as_lists, value))
    return as_lists(value.tolist()) if hasattr(value, "tolist") else value
