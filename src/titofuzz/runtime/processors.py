"""Lets the helpers take a processor: they work on its tokenizer, and then each placeholder gets its image's ids."""

from collections.abc import Iterator, Sequence
from typing import Any

from titofuzz.data.case import Case
from titofuzz.format.images import (
    ImageError,
    ProcessorError,
    expand,
    image_token_ids,
    images_of,
    is_processor,
    open_image,
)
from titofuzz.runtime.errors import RemedyError


def with_image_ids(
    processor: Any, messages: Sequence[Any], ids: list[int], mask: list[int] | None = None, kept: int | None = None
) -> tuple[list[int], list[int]]:
    """The images are those that the parts of `messages` hold. No image is trained. A tokenizer changes nothing.

    The ids may end after the first `kept` messages.
    """
    mask = [0] * len(ids) if mask is None else mask
    if not is_processor(processor):
        return ids, mask
    tokenizer, images = processor.tokenizer, _images_in(messages)
    placeholder = tokenizer.convert_tokens_to_ids(str(processor.image_token))
    if ids.count(placeholder) not in (len(images), len(_images_in(messages[:kept]))):
        raise RemedyError(
            f"the template writes {ids.count(placeholder)} image placeholders, and the messages hold {len(images)} "
            'images; give each as {"type": "image", "image": ...}'
        )
    expanded, spread, done, waiting = list[int](), list[int](), 0, iter(images)
    for start, end in _windows(tokenizer, ids, placeholder):
        try:
            own = [open_image(next(waiting)) for _ in range(ids[start:end].count(placeholder))]
            expansion = expand(processor, _text_of(tokenizer, ids[start:end]), ids[start:end], own)
        except (ImageError, ProcessorError) as error:
            raise RemedyError(str(error)) from None
        expanded += ids[done:start] + expansion.ids
        spread += mask[done:start] + expansion.without_image_loss(mask[start:end])
        done = end
    return expanded + ids[done:], spread + mask[done:]


def refuse_cut_image(processor: Any, cut_off: list[int]) -> None:
    """The model would get more pixels than it has tokens for."""
    if is_processor(processor) and not set(image_token_ids(processor)).isdisjoint(cut_off):
        raise RemedyError("max_length cuts off all or part of an image")


def _images_in(messages: Sequence[Any]) -> list[Any]:
    return images_of(Case([it for it in messages if isinstance(it, dict)]), ())


def _text_of(tokenizer: Any, ids: list[int]) -> str:
    return str(tokenizer.backend_tokenizer.decode(ids, skip_special_tokens=False))


def _windows(tokenizer: Any, ids: list[int], placeholder: int) -> Iterator[tuple[int, int]]:
    """Each run of placeholders with the whitespace around it, which may merge with what the processor writes.

    The other ids are left alone, since they may be sampled, or spell a control token as text.
    """

    def joins(at: int) -> bool:
        return 0 <= at < len(ids) and (ids[at] == placeholder or _text_of(tokenizer, [ids[at]]).isspace())

    end = 0
    for at in (at for at, id in enumerate(ids) if id == placeholder):
        if at < end:
            continue
        start, floor, end = at, end, at + 1
        while start > floor and joins(start - 1):
            start -= 1
        while joins(end):
            end += 1
        # Some tokenizers put a space before a text that stands alone.
        is_exact = tokenizer.encode(_text_of(tokenizer, ids[start:end]), add_special_tokens=False) == ids[start:end]
        yield start if is_exact else at, end
