"""A short record of what a model gives for fixed conversations."""

import random
import zlib
from collections.abc import Callable
from functools import partial
from itertools import compress

from jinja2 import TemplateError

from titofuzz.data.case import Case
from titofuzz.data.fixed_cases import FIXED_CASES, MASK, MASK_CASE
from titofuzz.models.model import Model


def fingerprints_of(model: Model) -> dict[str, str]:
    """Each is "refused", "crashed", or `TEXT:IDS`, two checksums.

    They come from the real `apply_chat_template`, because a change in the library is what they are there to show.
    """
    measures = {name: partial(_of_render, model, case) for name, case in FIXED_CASES.items()}
    if model.renderer.template_for(MASK_CASE).has_generation_tags:
        measures[MASK] = partial(_of_mask, model)
    luck = random.getstate()
    try:
        return {name: _outcome(measure) for name, measure in measures.items()}
    finally:
        random.setstate(luck)


def _outcome(measure: Callable[[], str]) -> str:
    random.seed(0)  # Jinja's `random` filter draws from the global generator.
    try:
        return measure()
    except Exception as error:
        return "refused" if type(error) is TemplateError else "crashed"


def _of_render(model: Model, case: Case) -> str:
    text = model.apply(case, tokenize=False, add_generation_prompt=case.messages[-1]["role"] != "assistant")
    return _checksums(text, None if model.stand_in else model.encode(text))


def _of_mask(model: Model) -> str:
    output = model.apply(MASK_CASE, return_dict=True, return_assistant_tokens_mask=True)
    trained = list(compress(output["input_ids"], output["assistant_masks"]))
    return _checksums(model.decode(trained), None if model.stand_in else trained)


def _checksums(text: str, ids: list[int] | None) -> str:
    """A stand-in vocabulary numbers whichever markers were probed, so there the text stands for the ids."""
    return ":".join(f"{zlib.crc32(ascii(it).encode()) >> 8:06x}" for it in (text, text if ids is None else ids))
