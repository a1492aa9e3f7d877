"""Images in a conversation, and the tokens that a processor puts in the place of each."""

import base64
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path as FilePath
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Path
from titofuzz.data.sequences import shared_length
from titofuzz.errors import TitofuzzError, first_line

IMAGE_PARTS = ("image", "image_url")
PAYLOADS = ("image", "image_url", "url", "path", "base64", "source")


class ImageError(TitofuzzError):
    """An image cannot be opened here. That says nothing against the conversation."""


class ProcessorError(TitofuzzError):
    """The processor refuses a conversation."""


def is_processor(candidate: Any) -> bool:
    return hasattr(candidate, "image_processor") and hasattr(candidate, "tokenizer")


def image_token_ids(processor: Any) -> list[int]:
    """The tokens whose places the model fills with pixels."""
    ids = getattr(processor, "image_token_ids", None) or [getattr(processor, "image_token_id", None)]
    return [id for id in ids if id is not None]


def image_parts(case: Case) -> Iterator[tuple[Path, Any]]:
    """The place of each image part, with the image that it holds. None for a placeholder."""
    for at, message in enumerate(case.messages):
        for number, part in enumerate(content if isinstance(content := message.get("content"), list) else ()):
            if isinstance(part, dict) and part.get("type") in IMAGE_PARTS:
                held = next((part[key] for key in PAYLOADS if part.get(key) is not None), None)
                yield ("messages", at, "content", number), held


def without_images(case: Case) -> Case:
    """The parts keep their keys, which a template may test for, and lose the pixels, which are no JSON."""
    for path, _ in list(image_parts(case)):
        part = case.get(path)
        case = case.put(path, {key: "" if key in PAYLOADS else value for key, value in part.items()})
    return case


def images_of(case: Case, listed: Sequence[Any]) -> list[Any]:
    """In order: those that the parts hold, with the listed ones in the place of the placeholders."""
    waiting = iter(listed)
    images = [next(waiting, None) if held is None else held for _, held in image_parts(case)]
    return [image for image in [*images, *waiting] if image is not None]


def open_image(image: Any, folder: FilePath | None = None) -> Any:
    """From pixels, bytes, base64 or a path, alone or as datasets and APIs wrap them. Nothing is downloaded."""
    try:
        from PIL import Image, UnidentifiedImageError
    except ImportError:
        raise ImageError("images need Pillow: pip install 'titofuzz[images]'") from None
    while isinstance(image, dict):
        image = next((image[key] for key in ("bytes", "data", *PAYLOADS) if image.get(key) is not None), None)
    if isinstance(image, Image.Image) or hasattr(image, "shape"):
        return image
    try:
        return Image.open(_readable(image, folder)).convert("RGB")
    except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
        name = f"the image {image[:80]!r}" if isinstance(image, str) else "an image"
        reason = "it is no image" if isinstance(error, UnidentifiedImageError) else first_line(error)
        raise ImageError(f"{name} cannot be opened: {reason}") from None


def _readable(image: Any, folder: FilePath | None) -> Any:
    if isinstance(image, bytes):
        return io.BytesIO(image)
    name = str(image).removeprefix("file://")
    if name.startswith(("http://", "https://")):
        raise ValueError("titofuzz downloads no images")
    for path in (name, os.path.join(folder or "", name)):
        if os.path.isfile(path):
            return path
    try:
        return io.BytesIO(base64.b64decode(name.rpartition(";base64,")[2], validate=True))
    except ValueError:
        raise ValueError("there is no such file") from None


class Expansion(NamedTuple):
    ids: list[int]
    """What the model gets."""
    origins: list[int]
    """For each of them, the place of the tokenizer's id that it is, or stands in for."""
    spans: list[tuple[int, int]]
    """The runs of image tokens."""

    def place_of(self, at: int) -> int:
        """Where the tokenizer's id number `at` went. The length maps to the length."""
        return next((place for place, origin in enumerate(self.origins) if origin >= at), len(self.ids))

    def spread[Bit](self, mask: Sequence[Bit]) -> list[Bit]:
        return [mask[origin] for origin in self.origins]

    def without_image_loss(self, mask: Sequence[int]) -> list[int]:
        """No model writes an image's tokens, so they are not trained even inside a reply."""
        spread = self.spread(mask)
        for start, end in self.spans:
            spread[start:end] = [0] * (end - start)
        return spread


def expand(processor: Any, text: str, ids: list[int], images: Sequence[Any]) -> Expansion:
    """Runs the processor on a render, whose `ids` are the tokenizer's alone, and lines the two results up."""
    try:
        output = processor(text=[text], images=[list(images)] if images else None, add_special_tokens=False)
    except Exception as error:
        raise ProcessorError(f"{type(error).__name__}: {first_line(error)}") from None
    expanded = [int(id) for id in output["input_ids"][0]]
    before, after = Counter(ids), Counter(expanded)
    controls = {id for id, token in processor.tokenizer.added_tokens_decoder.items() if token.content.strip()}
    changed = {id for id in controls if before[id] != after[id]}
    origins = _origins(ids, expanded, controls - changed)
    spans, start = [], 0
    for is_image, run in groupby(expanded, changed.__contains__):
        end = start + len(list(run))
        spans += [(start, end)] if is_image else []
        start = end
    return Expansion(expanded, origins, spans)


def _origins(ids: list[int], expanded: list[int], anchors: set[int]) -> list[int]:
    """Both have the same anchors. Between two, what differs stands for the last id before it or the first of it."""
    own, theirs = ([0, *(at for at, id in enumerate(it) if id in anchors), len(it)] for it in (ids, expanded))
    origins: list[int] = []
    for start, end, their_start, their_end in zip(own, own[1:], theirs, theirs[1:], strict=False):
        old, new = ids[start:end], expanded[their_start:their_end]
        head = shared_length(old, new)
        tail = shared_length(old[head:][::-1], new[head:][::-1])
        middle = start + head - (head + tail == len(old))
        origins += [*range(start, start + head), *[middle] * (len(new) - head - tail), *range(end - tail, end)]
    return origins
