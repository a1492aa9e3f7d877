"""A tokenizer and a way to render with it, and all that can be learned from those two."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property, wraps
from typing import Any

from titofuzz.data.rendering import Render
from titofuzz.format.clues import Clues
from titofuzz.format.framing import Framing
from titofuzz.format.markers import any_of
from titofuzz.format.probe import Prober, probe
from titofuzz.format.stops import learn_stops
from titofuzz.format.vocabulary import Encoder, Vocabulary

_MAX_FRAMINGS = 500
"""Switches have few settings, but a variable such as `documents` may differ in every call."""


class ChatFormat(Vocabulary):
    """It does not know how `render` works, so the search can pass its fast renderer and a trainer the real one."""

    def __init__(
        self,
        tokenizer: Any,
        render: Render,
        clues: Clues,
        *,
        kwargs: dict[str, Any] | None = None,
        declared_stops: Sequence[str | int] = (),
    ) -> None:
        super().__init__(tokenizer)
        self.render = render
        self.clues = clues
        self.kwargs = kwargs or {}
        """Template variables that every render gets."""
        prober = probe(Prober(render, clues), self.control_ids, self.kwargs)
        self.dialect = prober.dialect
        self.encoder = self._make_encoder()
        self.think_markup = any_of(self.dialect.think_markup)

        in_use = [marker for marker in self.dialect.markers if marker in self.control_ids]
        stops = learn_stops(prober, in_use, tokenizer.eos_token)
        self.closers = stops.closers
        """The tokens that close a turn. The others open one, or stand inside it."""
        self.terminator_ids = [self.id_of(token) for token in stops.terminators]
        """What the template ends replies with, whether or not generation stops there."""
        self.stops_inferred = not declared_stops
        self.stop_ids = list(dict.fromkeys(map(self.id_of, declared_stops))) or self.terminator_ids
        self._framings: dict[str, Framing] = {}

    def framing(self, kwargs: dict[str, Any] | None = None) -> Framing:
        """For these template variables."""
        key = repr(kwargs) if kwargs else ""
        framing = self._framings.get(key)
        if framing is None:
            if len(self._framings) > _MAX_FRAMINGS:
                self._framings.clear()
            framing = self._framings[key] = Framing(self, dict(kwargs or {}))
        return framing

    def _make_encoder(self) -> Encoder:
        return Encoder(self._backend, self.dialect.markers)

    @cached_property
    def stop_text(self) -> re.Pattern[str]:
        return any_of(map(self.token_text, (*self.stop_ids, *self.terminator_ids)))


def per_model[Owner: ChatFormat, Fact](learn: Callable[[Owner], Fact]) -> Callable[[Owner], Fact]:
    """Like `cached_property`, for a fact about a model that another module owns."""
    name = f"{learn.__module__}.{learn.__qualname__}"

    @wraps(learn)
    def cached(model: Owner) -> Fact:
        facts = vars(model)
        if name not in facts:
            facts[name] = learn(model)
        fact: Fact = facts[name]
        return fact

    return cached
