"""Traces a difference to the edit behind it, by making one edit at a time in the old template."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher, get_close_matches
from functools import cached_property

from titofuzz.data.rendering import Place, Rendered
from titofuzz.engine.diff.alignment import Hunk, Span, hunks
from titofuzz.errors import TitofuzzError
from titofuzz.models.model import Model
from titofuzz.models.renderer import Renderer
from titofuzz.models.template import Template

_MAX_EDITS = 40
"""With more, the new template is a rewrite, and no edit stands alone."""
_MAX_TAGS = 5_000
_MAX_PAIRS = 25
# By tag and not by line, because many templates are one long line.
_BEFORE_TAG = re.compile(r"(?=\{[%{#])")


class Edit:
    def __init__(self, model: Model, old: list[str], new: list[str], span: Span) -> None:
        self._model, self._old, self._new, self._span = model, old, new, span
        a, b, c, d = span
        self.is_removal = c == d
        self.is_one_tag = b - a <= 1 and d - c <= 1
        self.old_stretch, self.new_stretch = (_place(old, a), _place(old, b)), (_place(new, c), _place(new, d))

    @cached_property
    def _renderer(self) -> Renderer | None:
        model, (a, b, c, d) = self._model, self._span
        try:
            template = Template("".join([*self._old[:a], *self._new[c:d], *self._old[b:]]))
        except TitofuzzError:
            return None
        return Renderer(model.tokenizer, {"default": template}, model.kwargs, model.encode)

    def effect(self, old: Rendered) -> list[Hunk]:
        """What this edit alone does to a render."""
        edited = self._renderer and self._renderer.render_afresh(old.case, old.prompt)
        return hunks(old.text, edited.text) if edited and edited.ok else []


def edits_between(model: Model, old: Template, new: Template) -> list[Edit]:
    ours, theirs = (_BEFORE_TAG.split("\n".join(it.lines)) for it in (old, new))
    spans = list(_spans(ours, theirs)) if max(len(ours), len(theirs)) <= _MAX_TAGS else []
    return [Edit(model, ours, theirs, span) for span in spans] if len(spans) <= _MAX_EDITS else []


def _spans(old: list[str], new: list[str]) -> Iterator[Span]:
    for tag, a, b, c, d in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag == "replace" and b - a == d - c:
            yield from ((a + n, a + n + 1, c + n, c + n + 1) for n in range(b - a))
        elif tag != "equal":
            # A tag that was only retouched is tried alone first, then the block as a whole.
            for at in range(a, b) if (b - a) * (d - c) <= _MAX_PAIRS else ():
                for close in get_close_matches(old[at], new[c:d], n=1, cutoff=0.8):
                    to = new.index(close, c)
                    yield at, at + 1, to, to + 1
            yield a, b, c, d


def _place(tags: list[str], at: int) -> Place:
    lines = "".join(tags[:at]).split("\n")
    return Place(len(lines), len(lines[-1]))
