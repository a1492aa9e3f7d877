"""Every way in which two models differ on one case, each traced to the edit behind it."""

import random
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import SequenceMatcher, get_close_matches
from functools import cache, cached_property, lru_cache
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.finding import Blame
from titofuzz.data.rendering import Place, Rendered
from titofuzz.data.sequences import shared_length, squeeze
from titofuzz.engine.blame import WROTE
from titofuzz.engine.diff.pair import Pair
from titofuzz.engine.fingerprints import mask_of
from titofuzz.errors import TitofuzzError
from titofuzz.format.alignment import Hunk, Span, hunks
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
    """One change to the old template. It is made alone, to see what it does."""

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


_MAX_REMEMBERED = 20_000
_CONTEXT_CHARS = 12


@lru_cache(maxsize=8)
def _places_by_instruction(_: Template) -> dict[int, Place]:
    """Python finds a frame's line by reading its function's line table from the start."""
    return {}


class Version:
    """One side's render of a case."""

    def __init__(self, label: str, model: Model, case: Case, prompt: bool) -> None:
        self.label, self.model = label, model
        if "random" in model.renderer.template_for(case).source:
            random.seed(0)  # Jinja's filter of that name draws from the global generator.
        self.rendered = model.renderer.render_afresh(case, prompt)
        self.template = model.renderer.template_for(case)
        self.effects: list[tuple[Edit, Hunk]] | None = None
        """On the old side, what each edit alone does to the render. It is worked out when first needed."""

    @cached_property
    def mask(self) -> list[int]:
        if not self.template.has_generation_tags:
            return [0] * len(self.rendered.ids)
        return mask_of(self.model, self.rendered.case, self.rendered.prompt)

    @cached_property
    def spans(self) -> tuple[str, list[tuple[int, int]]] | None:
        """The text, and its stretches that are inside generation tags. None if only the real mask can tell."""
        spans = self.model.renderer.generation_spans(self.rendered.case, self.rendered)
        return None if spans is None else (self.rendered.text, spans)

    @cached_property
    def _writes(self) -> tuple[list[int], list[Place]]:
        """Where each write ends, and its place. A full trace also watches every read, at four times the cost."""
        chunks: Any = self.template.chunks(self.model.renderer.variables(self.rendered.case, self.rendered.prompt))
        frame, known = chunks.gi_frame, _places_by_instruction(self.template)
        sizes, places = [], []
        for text in chunks:
            if frame.f_lasti not in known:
                known[frame.f_lasti] = self.template.place_of(frame.f_lineno)
            sizes.append(len(text))
            places.append(known[frame.f_lasti])
        return list(accumulate(sizes)), [*places, self.template.places[-1]]

    def place_at(self, offset: int) -> Place:
        ends, places = self._writes
        return places[bisect_right(ends, offset)]

    def blame(self, place: Place | None, reason: str) -> Blame:
        name = " ".join(filter(None, (self.label, self.template.name)))
        return Blame(
            "template", place.line if place else None, self.template.quote(place) if place else None, reason, name
        )


class Root(NamedTuple):
    """Differences with the same root have one cause."""

    aspect: str
    kind: str
    place: Any = None


@dataclass(frozen=True)
class Difference:
    root: Root
    kind: str
    blame: Blame
    old: Version
    new: Version
    hunk: Hunk | None = None
    edit: Edit | None = None
    mark: int | None = None
    """The first token that shows it, where both sides have the same tokens before it."""


class Comparison:
    def __init__(self, pair: Pair) -> None:
        self.pair = pair
        self._edits = cache(lambda old, new: edits_between(pair.old, old, new))
        self._explained: dict[tuple[Any, ...], Edit | None] = {}

    def versions(self, case: Case, prompt: bool) -> tuple[Version, Version]:
        return Version("old", self.pair.old, case, prompt), Version("new", self.pair.new, case, prompt)

    def edits(self) -> list[Edit]:
        """Those that can be made one at a time. A rewrite has none."""
        old, new = self.pair.old.templates, self.pair.new.templates
        return [edit for name in old.keys() & new.keys() for edit in self._edits(old[name], new[name])]

    def can_compare(self, aspect: str, old: Version, new: Version) -> bool:
        """Masks line up only over the same ids."""
        if aspect == "refusals":
            return True
        return old.rendered.ok and new.rendered.ok and (aspect == "ids" or self._has_same_ids(old, new))

    def _has_same_ids(self, old: Version, new: Version) -> bool:
        is_same_text = self.pair.shares_vocabulary and old.rendered.text == new.rendered.text
        return is_same_text or old.rendered.ids == new.rendered.ids

    def differences(self, aspect: str, old: Version, new: Version) -> Iterator[Difference]:
        if aspect == "refusals":
            yield from _refusals(old, new)
        elif old.rendered.ok and new.rendered.ok:
            if aspect == "masks":
                yield from self._masks(old, new)
            elif not self._has_same_ids(old, new):
                yield from (self._text(old, new, hunk) for hunk in hunks(old.rendered.text, new.rendered.text))
                yield from () if self.pair.shares_vocabulary else _tokens(old, new)

    def _masks(self, old: Version, new: Version) -> Iterator[Difference]:
        tagged = [side for side in (old, new) if side.template.has_generation_tags]
        if len(tagged) == 1 and 1 in tagged[0].mask:
            kind, at = f"only-{tagged[0].label}-has-tags", tagged[0].mask.index(1)
            blame = _blame_token(tagged[0], at)
            yield Difference(Root("masks", kind), kind, blame, old, new, mark=at)
        elif len(tagged) == 2 and self._has_same_ids(old, new):
            # The real mask costs many renders, and the same tokens under the same spans give the same one.
            if self.pair.shares_vocabulary and old.spans is not None and old.spans == new.spans:
                return
            at = 0
            for gain, run in groupby(map(int.__sub__, new.mask, old.mask)):
                if gain:
                    kind, blame = "trains-more" if gain > 0 else "trains-less", _blame_token(new, at)
                    yield Difference(Root("masks", kind, (new.template, blame.line)), kind, blame, old, new, mark=at)
                at += len(list(run))

    def _text(self, old: Version, new: Version, hunk: Hunk) -> Difference:
        kind = "whitespace" if squeeze(hunk.old) == squeeze(hunk.new) else "text"
        places = {old: old.place_at(hunk.old_at), new: new.place_at(hunk.new_at)}
        edit = self._edit_behind(old, new, hunk, *places.values())
        side = new if hunk.new else old
        if edit is None:
            root = Root("ids", kind, (side.template, places[side].line))
            other = old.blame(places[old], "") if hunk.old and hunk.new else None
            return Difference(root, kind, replace(side.blame(places[side], WROTE), counterpart=other), old, new, hunk)
        side, (start, end) = (old, edit.old_stretch) if edit.is_removal else (new, edit.new_stretch)
        place = places[side] if start <= places[side] < end else start
        reason = "removing this makes the difference" if edit.is_removal else "the edit here makes the difference"
        # A block that was rewritten as a whole can hold several causes.
        root = Root("ids", "edit", edit) if edit.is_one_tag else Root("ids", kind, (edit, place.line))
        start, end = edit.old_stretch
        other = old.blame(places[old] if start <= places[old] < end else start, "") if start != end else None
        blame = replace(side.blame(place, reason), counterpart=None if edit.is_removal else other)
        return Difference(root, kind, blame, old, new, hunk, edit)

    def _edit_behind(self, old: Version, new: Version, hunk: Hunk, *places: Place) -> Edit | None:
        # The text before the hunk tells apart two tags on one line that were edited alike.
        before = old.rendered.text[max(0, hunk.old_at - _CONTEXT_CHARS) : hunk.old_at]
        key = (old.template, *places, before, hunk.old, hunk.new)
        if self._explained.get(key) is None:
            if len(self._explained) > _MAX_REMEMBERED:
                self._explained.clear()
            if old.effects is None:
                edits = self._edits(old.template, new.template)
                old.effects = [(edit, it) for edit in edits for it in edit.effect(old.rendered)]
            near = [(edit, it) for edit, it in old.effects if hunk.includes(it)]
            exact = (edit for edit, it in near if (it.old, it.new) == (hunk.old, hunk.new))
            self._explained[key] = next(exact, near[0][0] if near else None)
        return self._explained[key]


def _refusals(old: Version, new: Version) -> Iterator[Difference]:
    """Where neither side renders, no model sees a difference, whatever the two errors say."""
    side = old if new.rendered.ok else new
    if old.rendered.ok != new.rendered.ok and (failure := side.rendered.failure):
        kind = f"{side.label}-{'refuses' if failure.refused else 'crashes'}"
        root = Root("refusals", kind, (side.template, failure.place, failure.type))
        yield Difference(root, kind, side.blame(failure.place, "this line raised"), old, new)


def _tokens(old: Version, new: Version) -> Iterator[Difference]:
    """The two tokenizers on one text, so that a change of template does not count against them."""
    theirs, ours = Counter(new.rendered.ids), Counter(ids := old.model.encode(new.rendered.text))
    if ids != new.rendered.ids:
        unmatched = [(old.model, ours - theirs), (new.model, theirs - ours)]
        controls = {id in model.added_tokens for model, counts in unmatched for id in counts} or {False}
        for kind in sorted("control-tokens" if is_control else "tokenization" for is_control in controls):
            mark = shared_length(old.rendered.ids, new.rendered.ids)
            yield Difference(Root("ids", kind), kind, Blame("tokenizer"), old, new, mark=mark)


def _blame_token(side: Version, at: int) -> Blame:
    return side.blame(side.place_at(len(side.model.decode(side.rendered.ids[:at]))), "this line wrote the token")
