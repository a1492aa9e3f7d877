"""A short record of what a model gives for fixed conversations."""

import random
import zlib
from collections.abc import Callable
from functools import partial
from itertools import compress

from jinja2 import TemplateError

from titofuzz.data.case import Case
from titofuzz.data.fixed_cases import FIXED_CASES, MASK_CASES
from titofuzz.models.model import Model

_MAX_TOKENS = 5_000_000
"""An added token can be given any id, and nothing lies in the gap below it."""


def fingerprints_of(model: Model) -> dict[str, str]:
    """Each is "refused", "crashed", or `TEXT:IDS`, two checksums.

    They come from the real `apply_chat_template`, because a change in the library is what they are there to show.
    """
    measures = {name: partial(_of_render, model, case) for name, case in FIXED_CASES.items()}
    for name, case in MASK_CASES.items():
        if model.renderer.template_for(case).has_generation_tags:
            measures[name] = partial(_of_mask, model, case)
    luck = random.getstate()
    try:
        return {name: _outcome(measure) for name, measure in measures.items()}
    finally:
        random.setstate(luck)


def vocabulary_of(model: Model, size: int | None = None) -> str | None:
    """`SIZE:CHECKSUM` of the first tokens in the order of their ids, however the files are laid out."""
    if model.stand_in:
        return None
    backend = model.tokenizer.backend_tokenizer
    if size is None:
        size = max([backend.get_vocab_size(with_added_tokens=False), *(id + 1 for id in model.added_tokens)])
    tokens = "\0".join([it or "" for it in map(backend.id_to_token, range(min(size, _MAX_TOKENS)))])
    return f"{size}:{zlib.crc32(tokens.encode()):08x}"


def mask_of(model: Model, case: Case, prompt: bool = False) -> list[int]:
    """What the generation tags give through the real `apply_chat_template`."""
    output = model.apply(case, add_generation_prompt=prompt, return_dict=True, return_assistant_tokens_mask=True)
    return list(output["assistant_masks"])


def _outcome(measure: Callable[[], str]) -> str:
    random.seed(0)  # Jinja's `random` filter draws from the global generator.
    try:
        return measure()
    except Exception as error:
        return "refused" if type(error) is TemplateError else "crashed"


def _of_render(model: Model, case: Case) -> str:
    apply = partial(model.apply, case, add_generation_prompt=case.messages[-1]["role"] != "assistant")
    return _checksums(apply(tokenize=False), None if model.stand_in else apply(return_dict=False))


def _of_mask(model: Model, case: Case) -> str:
    output = model.apply(case, return_dict=True, return_assistant_tokens_mask=True)
    trained = list(compress(output["input_ids"], output["assistant_masks"]))
    return _checksums(model.decode(trained), None if model.stand_in else trained)


def _checksums(text: str, ids: list[int] | None) -> str:
    """A stand-in vocabulary numbers whichever markers were probed, so there the text stands for the ids."""
    return ":".join(f"{zlib.crc32(ascii(it).encode()) >> 8:06x}" for it in (text, text if ids is None else ids))
