"""A short record of what a model gives for fixed conversations."""

import hashlib

from titofuzz.models.model import Model
from titofuzz.strategies.ladder import conversation


def fingerprints_of(model: Model) -> dict[str, str]:
    renders = {shape: model.render(conversation(shape)) for shape in ("ua", "suaua", "u1a")}
    return {shape: hashlib.sha256(repr(it.ids).encode()).hexdigest()[:12] for shape, it in renders.items()}
