"""The images of a row: do they match its placeholders, and what does the processor make of them?"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.case import REMOVE, Case
from titofuzz.data.messages import as_parts, is_text_part, text_of
from titofuzz.data.rendering import Rendered
from titofuzz.format.images import Expansion, expand, image_parts, open_image
from titofuzz.models.model import Model
from titofuzz.models.processor import processor_of
from titofuzz.properties.format.processor import processor_render

CELL = "images"
COUNT = DataFault(
    "image-count",
    "the row has more or fewer images than placeholders",
    'Give each image a {"type": "image"} part. `titofuzz audit --repair FILE` does where its place is clear.',
    "your-code",
    cell=CELL,
)
IGNORED = DataFault("image-ignored", "the template writes nothing for an image", "Use the processor's.", cell=CELL)
IN_LOSS = DataFault(
    "image-in-loss",
    "an image is in a part of the row that is trained",
    "Move it to a user's message, or mask its tokens, as titofuzz.assistant_mask does.",
    "your-code",
    cell=CELL,
)
REFUSED = DataFault(
    "processor-refuses",
    "the processor refuses the row",
    "Take typed image tokens out of its texts, and check its images.",
    "library",
    cell=CELL,
)
OTHER_TEMPLATE = DataFault(
    "processor-template",
    "the processor has another template than the tokenizer, and renders the row otherwise",
    "Make the two the same, or audit with the processor's by --template.",
    "config",
    cell=CELL,
)

_TAG = "<image>"
"""How LLaVA's format, which verl and LLaMA-Factory share, marks an image in a text."""


def check_images(model: Model, case: Case, listed: int, trained: Sequence[int], prompt: bool) -> Iterator[Sighting]:
    """`listed` images are in a column of their own. The case still has those that its parts hold."""
    parts = list(image_parts(case))
    tags = sum(text_of(message).count(_TAG) for message in case.messages)
    is_own_token = _TAG in model.control_ids
    places = sum(held is None for _, held in parts) + tags * is_own_token
    # Some datasets list the images that their parts hold once more.
    if places != listed and not (places == 0 and listed == len(parts)):
        typed = f"; {_TAG} is only text to this model" * (tags and not is_own_token)
        yield Sighting(COUNT, f"images: {listed}, placeholders: {places}{typed}")
    render = model.renderer.render_afresh
    whole = render(case, prompt)
    for path, _ in parts:
        if whole.ok and render(case.put(path, REMOVE), prompt).text == whole.text:
            yield Sighting(IGNORED, f"the image is in message {path[1] + 1}")
        elif path[1] in trained:
            yield Sighting(IN_LOSS, f"the image is in message {path[1] + 1}")


def check_template(model: Model, whole: Rendered) -> Iterator[Sighting]:
    if whole.ok and processor_render(model, whole.case, whole.prompt) not in (None, whole.text):
        yield Sighting(OTHER_TEMPLATE)


def expansion_of(model: Model, whole: Rendered, images: Sequence[Any], folder: Path | None) -> Expansion:
    """Raises `ImageError` if that cannot be known here, and `ProcessorError` if a trainer would fail too."""
    return expand(processor_of(model), whole.text, whole.ids, [open_image(it, folder) for it in images])


def with_placeholders(model: Model, case: Case, listed: int) -> Case:
    """A part for each tag. With no tags, the images open the first user message, where TRL puts them."""
    tags = sum(text_of(message).count(_TAG) for message in case.messages)
    if not listed or any(image_parts(case)) or tags not in (0, listed) or (tags and _TAG in model.control_ids):
        return case
    first = next(at for at, message in enumerate(case.messages) if message["role"] == "user")
    for at, message in enumerate(case.messages):
        content = message.get("content")
        parts = as_parts(content) if isinstance(content, str) else content or []
        if tags and _TAG in text_of(message):
            case = case.put(("messages", at, "content"), [made for part in parts for made in _split(part)])
        elif not tags and at == first:
            case = case.put(("messages", at, "content"), [{"type": "image"}] * listed + parts)
    return case


def _split(part: Any) -> list[Any]:
    if not is_text_part(part):
        return [part]
    pieces = filter(None, re.split(f"({_TAG})", part["text"]))
    return [{"type": "image"} if piece == _TAG else part | {"text": piece} for piece in pieces]
