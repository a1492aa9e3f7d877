"""Finds the fewest rewrites that make transformers write what an engine wrote."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import combinations
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.format.marks import mark
from titofuzz.models.library import NOON
from titofuzz.models.model import Model
from titofuzz.properties.parity.rewrites import CATALOGUE, Rewrite, setting
from titofuzz.subjects.engines import Engine, Prompt

type Rewrites = frozenset[Rewrite]

_WORD = re.compile(r"\w+|.", re.DOTALL)
_FAR = 10**9
_CONTEXT_CHARS = 12
_RANK = {rewrite: rank for rank, rewrite in enumerate(CATALOGUE)}
_ZONES = sorted((timedelta(minutes=it) for it in range(-12 * 60, 14 * 60 + 1, 15)), key=abs)


def in_order(rewrites: Iterable[Rewrite]) -> list[Rewrite]:
    return sorted(rewrites, key=lambda it: (_RANK.get(it, len(_RANK)), it.words))


class Explainer:
    """For one conversation and the engine's prompt. `asked` is when the request went out and when it came back."""

    def __init__(
        self, model: Model, engine: Engine, case: Case, prompt: Prompt, asked: tuple[datetime, datetime]
    ) -> None:
        self._model, self._has_text = model, prompt.text is not None
        self.theirs = prompt.text if prompt.text is not None else model.decode(prompt.ids or [])
        self.given: dict[str, Any] = dict(engine.special_tokens) if model.stand_in else {}
        """A bare template has only placeholders for these, so the engine's are no difference."""
        self._case = case
        self._now = self._engines_clock(*asked)
        self._renders: dict[bytes, Rendered] = {}
        self._shingles: dict[str, Counter[tuple[str, ...]]] = {}
        self._texts: dict[str, str] = {}

    def render(self, rewrites: Iterable[Rewrite] = ()) -> Rendered:
        case = self._rewritten(rewrites)
        key = case.key()
        if key not in self._renders:
            sandbox = self._model.renderer.template_for(case).sandbox
            sandbox.now = self._now
            try:
                self._renders[key] = self._model.renderer.render_afresh(case, True)
            finally:
                sandbox.now = NOON
        return self._renders[key]

    def ours(self, rewrites: Iterable[Rewrite] = ()) -> str:
        """Where the engine's text had to be decoded, so is this, or a tokenizer's own losses would be differences."""
        rendered = self.render(rewrites)
        if not self._has_text and rendered.text not in self._texts:
            self._texts[rendered.text] = self._model.decode(rendered.ids)
        return self._texts.get(rendered.text, rendered.text)

    def explain(self, known: Iterable[Rewrite]) -> Rewrites:
        """Those that are `known` of this engine are tried first, which is usually the end of it."""
        chosen: Rewrites = frozenset()
        if not self._distance(chosen):
            return chosen
        known = frozenset(known)
        chosen = min(chosen, known, key=self._distance)
        if self._distance(chosen):
            chosen = self._descend(chosen)
        for rewrite in in_order(chosen)[::-1]:
            if self._distance(chosen - {rewrite}) <= self._distance(chosen):
                chosen -= {rewrite}
        while doubtful := next((it for it in in_order(chosen - known) if not self._is_borne_out(it, chosen)), None):
            chosen -= {doubtful}
        return chosen

    def forget(self) -> None:
        """Frees what the search for an explanation worked out."""
        for worked_out in (self._renders, self._shingles, self._texts):
            worked_out.clear()

    def _descend(self, chosen: Rewrites) -> Rewrites:
        while distance := self._distance(chosen):
            options = [*CATALOGUE, *self._settings(chosen)]
            best = min((_toggled(chosen, it) for it in options), key=self._distance)
            if self._distance(best) == _FAR:  # It may take two before the template renders at all.
                key = self._rewritten(chosen).key()
                relevant = [it for it in options if self._rewritten(_toggled(chosen, it)).key() != key]
                pairs = (_toggled(_toggled(chosen, one), two) for one, two in combinations(relevant, 2))
                best = min(pairs, key=self._distance, default=best)
            if self._distance(best) >= distance:
                break
            chosen = best
        return chosen

    def _is_borne_out(self, rewrite: Rewrite, chosen: Rewrites) -> bool:
        """Coming closer can be luck. All that the rewrite changes must be as the engine has it."""
        others = chosen - {rewrite}
        if not self._distance(chosen):
            return True
        change = self._between(self.ours(others), self.ours(chosen)) if self.render(others).ok else _FAR
        return self._distance(others) == self._distance(chosen) + change

    def _settings(self, chosen: Rewrites) -> Iterator[Rewrite]:
        """A value for each variable that the request leaves unset: a switch, or the engine's text in its place."""
        model = self._model
        is_set = model.kwargs | self._case.kwargs | self.given
        yield from (setting(name, value) for name, value in model.dialect.switches if name not in is_set)
        for name in model.clues.variables:
            if name in is_set:
                continue
            if name in model.tokenizer.special_tokens_map:
                # Any other value could pass for text that the engine adds beside the token.
                if name not in ("bos_token", "eos_token"):
                    yield setting(name, "")
            elif name in model.clues.flags:
                yield from (setting(name, value) for value in (True, False))
            elif (value := self._value_of(name, chosen)) is not None:
                yield setting(name, value)

    def _value_of(self, name: str, chosen: Rewrites) -> str | None:
        before, found, after = self.ours(_toggled(chosen, setting(name, mark("value")))).partition(mark("value"))
        start, end = re.escape(before[-_CONTEXT_CHARS:]) or "^", re.escape(after[:_CONTEXT_CHARS]) or r"\Z"
        match = re.search(f"{start}(.*?){end}", self.theirs, re.DOTALL) if found else None
        return match[1] if match else None

    def _rewritten(self, rewrites: Iterable[Rewrite]) -> Case:
        case = self._case
        for rewrite in in_order(rewrites):
            case = rewrite.apply(case)
        return Case(case.messages, case.tools, self.given | case.kwargs)

    def _distance(self, rewrites: Rewrites) -> int:
        return self._between(self.ours(rewrites), self.theirs) if self.render(rewrites).ok else _FAR

    def _between(self, one: str, other: str) -> int:
        """Counts the runs of three words that only one text has, so differences in separate places add up."""
        if one == other:
            return 0
        for text in {one, other} - self._shingles.keys():
            words = ["", "", *_WORD.findall(text), "", ""]
            self._shingles[text] = Counter(zip(words, words[1:], words[2:], strict=False))
        left, right = self._shingles[one], self._shingles[other]
        return max(1, sum(abs(left[run] - right[run]) for run in {run for run, _ in left.items() ^ right.items()}))

    def _engines_clock(self, start: datetime, end: datetime) -> datetime:
        """A template that reads the clock must see the same time on both sides, whatever the server's time zone."""
        if "strftime_now" not in self._model.renderer.template_for(self._case).source:
            return NOON
        formats = [it for it in self._model.clues.literals if re.search("%-?[a-zA-Z]", it) and it.isprintable()]
        moments = [*(start + timedelta(seconds=it) for it in range((end - start).seconds + 1)), end]
        candidates = [it.astimezone().replace(tzinfo=None) for it in moments]
        candidates += [it.astimezone(UTC).replace(tzinfo=None) + zone for zone in _ZONES for it in moments]
        return max(candidates, key=lambda moment: sum(moment.strftime(it) in self.theirs for it in formats))


def _toggled(chosen: Rewrites, rewrite: Rewrite) -> Rewrites:
    rest = frozenset(it for it in chosen if it.group != rewrite.group)
    return rest if rewrite in chosen else rest | {rewrite}
