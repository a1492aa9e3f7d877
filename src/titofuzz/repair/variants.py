"""A model with another template, at two prices: one that only renders, and one that is probed afresh."""

import copy
from dataclasses import replace
from functools import cached_property

from titofuzz.models.model import Model
from titofuzz.models.renderer import Renderer
from titofuzz.models.template import Template


class Variant:
    def __init__(self, model: Model, text: str) -> None:
        """Raises `LoadError` if the text does not compile."""
        self.text, self._model = text, model
        self._templates = {"default": Template(text)}
        self.renderer = Renderer(model.tokenizer, self._templates, model.kwargs, model.encode)
        self.render = self.renderer.render

    @cached_property
    def model(self) -> Model:
        return with_templates(self._model, self.text, self._templates)


def with_templates(model: Model, sources: str | dict[str, str], compiled: dict[str, Template] | None = None) -> Model:
    tokenizer = copy.copy(model.tokenizer)
    tokenizer.chat_template = sources
    origin = replace(model.origin, script=f"{model.origin.script}tokenizer.chat_template = {sources!r}\n")
    return Model(tokenizer, model.spec, origin, compiled)
