"""Sends conversations to a model's engine, and tells how each prompt differs from that of transformers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise

from titofuzz.data.case import Case, to_json
from titofuzz.data.rendering import Place, Rendered
from titofuzz.data.sequences import shared_length
from titofuzz.format.alignment import Hunk, hunks
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.models.tracing import trace
from titofuzz.properties.parity import faults
from titofuzz.properties.parity.explanation import Explainer, Rewrites, in_order
from titofuzz.properties.parity.requests import request_for, sendable
from titofuzz.properties.parity.residue import Landmark, landmarks, residues
from titofuzz.properties.parity.rewrites import Rewrite
from titofuzz.properties.violation import Fault
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit
from titofuzz.subjects.engines import Prompt, Request, served

_MAX_REMEMBERED = 2_000


@dataclass(frozen=True)
class Difference:
    fault: Fault
    field: str | None = None
    place: Place | None = None
    rewrite: Rewrite | None = None
    hunks: tuple[Hunk, ...] = ()


@dataclass(frozen=True)
class Comparison:
    case: Case
    request: Request
    prompt: Prompt
    plain: Rendered
    """What transformers makes of the case."""
    differences: list[Difference] = field(default_factory=list)
    explainer: Explainer | None = None
    rewrites: Rewrites = frozenset()


class Comparer:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._known: dict[tuple[str, str | None], Rewrite] = {}
        self._standing: set[Landmark] = set()
        self._is_another_template = False
        self._simplest: Comparison | None = None
        self._done: dict[tuple[bytes, str], Comparison] = {}

    @property
    def renders_at_all(self) -> bool:
        return bool(self._simplest and self._simplest.plain.ok)

    @property
    def summary(self) -> str | None:
        """Which engine it was, and what was left out."""
        if not self._simplest:
            return None
        engine, prompt = served(self._model).engine, self._simplest.prompt
        is_text_only = prompt.text is not None and prompt.ids is None
        return f"{engine.name} {engine.version}".strip() + ", text only: its ids were not compared" * is_text_only

    def compare(self, case: Case, request: Request) -> Comparison:
        if not self._simplest and (simplest := sendable(fit(conversation("u"), self._model.dialect), self._model)):
            self._simplest = self._compare(simplest, request_for(simplest, self._model))
            self._hold_fixed(self._simplest)
        key = case.key(), to_json(request)
        if key not in self._done:
            if len(self._done) > _MAX_REMEMBERED:
                self._done.clear()
            self._done[key] = self._compare(case, request)
        return self._done[key]

    def expect(self, cases: Iterable[Case]) -> None:
        asked = ((case.key(), request_for(case, self._model)) for case in cases)
        served(self._model).engine.expect(it for key, it in asked if (key, to_json(it)) not in self._done)

    def _hold_fixed(self, simplest: Comparison) -> None:
        """What differs in the simplest prompt is one finding, wherever else it shows."""
        if explainer := simplest.explainer:
            ours = explainer.ours(simplest.rewrites)
            found = hunks(ours, explainer.theirs)
            self._standing = {it for hunk in found for it in landmarks(ours, hunk)}
            self._is_another_template = sum(len(hunk.old) for hunk in found) > len(ours) / 2

    def _compare(self, case: Case, request: Request) -> Comparison:
        model, engine, start = self._model, served(self._model).engine, datetime.now(UTC)
        prompt = engine.prompt(request)
        if prompt.error is not None:
            plain = model.render(case, True)
            fault = faults.CRASHES if prompt.crashed else faults.REFUSES if plain.ok else None
            return Comparison(case, request, prompt, plain, [Difference(fault)] if fault else [])
        explainer = Explainer(model, engine, case, prompt, prompt.asked or (start, datetime.now(UTC)))
        rewrites = explainer.explain(self._known.values())
        differences = list(self._differences(explainer, rewrites, prompt))
        # A rewrite that gets past a refusal, and still leaves another text, is not what the engine did.
        if not explainer.render().ok and any(it.fault in (faults.TEXT, faults.CONTENT) for it in differences):
            rewrites = frozenset()
            differences = list(self._differences(explainer, rewrites, prompt))
        # Reasoning may have gone for the name that it was sent under, which says nothing of other requests.
        self._known |= {it.group: it for it in rewrites if it.fault is not faults.REASONING_DROPPED}
        explainer.forget()
        return Comparison(case, request, prompt, explainer.render(), differences, explainer, rewrites)

    def _differences(self, explainer: Explainer, rewrites: Rewrites, prompt: Prompt) -> Iterator[Difference]:
        model, rendered = self._model, explainer.render(rewrites)
        if rendered.failure:
            yield Difference(faults.ACCEPTS, place=rendered.failure.place)
            return
        for rewrite in in_order(rewrites):
            yield Difference(rewrite.fault, None if rewrite.fault.once else rewrite.subject, rewrite=rewrite)
        ours, theirs = explainer.ours(rewrites), explainer.theirs
        if self._is_another_template and ours != theirs:
            yield Difference(faults.EVERY_PROMPT, hunks=tuple(hunks(ours, theirs)))
            return
        bos = [model.tokenizer.bos_token, served(model).engine.special_tokens.get("bos_token")]
        for fault, subject, found in (
            residues(ours, theirs, rendered.case, bos, self._standing) if ours != theirs else ()
        ):
            place = self._line_of(rendered, found[0].old_at) if fault is faults.TEXT else None
            yield Difference(fault, subject, place, hunks=tuple(found))
        if prompt.ids is not None and (prompt.text is not None or ours == theirs):
            expected = rendered.ids if prompt.text is None else model.encode(prompt.text)
            kinds = self._faults_in_ids(expected, prompt.ids) if expected != prompt.ids else ()
            yield from map(Difference, dict.fromkeys(kinds))

    def _line_of(self, rendered: Rendered, offset: int) -> Place:
        writes = trace(self._model.renderer, rendered.case, True).writes
        for write in writes:
            offset -= len(write.text)
            if offset < 0:
                break
        return Place(write.place.line)

    def _faults_in_ids(self, ours: list[int], theirs: list[int]) -> Iterator[Fault]:
        """A space after every control token must not hide a difference further on."""
        model = self._model
        left, right = ([at for at, id in enumerate(ids) if id in model.added_tokens] for ids in (ours, theirs))
        if [ours[at] for at in left] != [theirs[at] for at in right]:
            yield faults.CONTROL_TOKENS
            return
        for one, other in zip(_between(ours, left), _between(theirs, right), strict=True):
            if one == other:
                continue
            texts = ["".join(map(model.token_text, it)) for it in (one, other)]
            if is_padded := texts[0] != texts[1] and texts[0].lstrip(" ") == texts[1].lstrip(" "):
                yield faults.LEADING_SPACE
            head = one[: len(one) - shared_length(one[::-1], other[::-1])]
            if not is_padded or len(model.decode(head).split()) > 1:
                yield faults.IDS


def _between(ids: list[int], cuts: list[int]) -> list[list[int]]:
    return [ids[start + 1 : end] for start, end in pairwise([-1, *cuts, len(ids)])]


@per_model
def comparer(model: Model) -> Comparer:
    return Comparer(model)
