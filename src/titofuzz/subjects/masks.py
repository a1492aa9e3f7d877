"""The mask functions that `--mask` can name.

A mask function takes `(tokenizer, messages, tools)`. It returns ids and a mask, or None to decline.
"""

from dataclasses import replace

from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.subjects.guard import time_limit
from titofuzz.subjects.subjects import IMPORT_SECONDS, Subject, own_function
from titofuzz.subjects.trl_mask import load_trl, trl_mask


@per_model
def mask_function_of(model: Model) -> Subject | None:
    """None if the template's own generation tags are under test."""
    choice = model.spec.mask
    if isinstance(choice, str) and choice.lower() == "trl":
        with time_limit(IMPORT_SECONDS, "importing trl"):
            load_trl()
        return replace(own_function(model, trl_mask, "mask"), name="trl", layer="library")
    return own_function(model, choice, "mask") if choice else None
