"""Runs the usual search from each side in turn, and keeps the smallest conversation for each cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.finding import TIERS, USES, Finding
from titofuzz.data.report import Result
from titofuzz.data.spec import Settings
from titofuzz.engine.diff.comparison import Cause, Comparison, Difference, Version
from titofuzz.engine.diff.describing import describe_difference, is_confirmed
from titofuzz.engine.diff.pair import Pair
from titofuzz.engine.search import Search
from titofuzz.engine.shrinking.reducer import reduce
from titofuzz.errors import LimitError
from titofuzz.models.model import Model
from titofuzz.properties import HELD, Property, Trial
from titofuzz.properties.violation import Outcomes
from titofuzz.strategies.sketch import Sketch
from titofuzz.strategies.traits import GUESSED, tier_of, traits_of

MAX_CAUSES = 30
"""For one aspect. Unrelated templates differ everywhere, and a longer list would tell no more."""
_MAX_SHRINKS = 4
_SHORT_MESSAGES, _SHORT_BYTES = 6, 1_500


class _Size(NamedTuple):
    wildness: int
    unusual_prompt: bool
    messages: int


@dataclass(frozen=True)
class _Example:
    size: _Size
    traits: frozenset[str]
    difference: Difference


class DiffSearch:
    """The aspects are ids, masks and refusals."""

    def __init__(
        self, pair: Pair, aspects: Sequence[str], settings: Settings, pulse: Callable[[], None] = lambda: None
    ) -> None:
        self.pair, self.aspects, self.settings, self.pulse = pair, aspects, settings, pulse
        self._comparison = Comparison(pair)
        self._examples: dict[str, dict[Cause, _Example]] = {aspect: {} for aspect in aspects}
        self._shrinks: Counter[tuple[Cause, int]] = Counter()
        self._compared: dict[str, set[int]] = {aspect: set() for aspect in aspects}
        self._overflowed: set[str] = set()

    def run(self, sketches: Sequence[Sketch], name: str, until_different: bool = False) -> list[Result]:
        """Each side has its own dialect, markers and branches, so each leads the search once.

        With `until_different`, one side's search is enough if it finds anything.
        """
        agreement = Property("diff", "custom", self._check, USES, None, (), any_feature=True)
        settings = replace(self.settings, time=self.settings.time and self.settings.time / 2)
        failure = None
        for model in (self.pair.old, self.pair.new):
            try:
                (cell,) = Search(model, [agreement], settings, pulse=self.pulse).run(sketches)
            except LimitError as error:  # What was found until then still stands.
                failure = str(error)
                break
            failure = failure or (cell.reason if cell.status == "unchecked" else None)
            if until_different and any(self._examples.values()):
                break
        return [self._result(name, aspect, failure) for aspect in self.aspects]

    def _check(self, trial: Trial) -> Outcomes:
        for prompt in (trial.awaits_reply, not trial.awaits_reply):
            old, new = self._comparison.versions(trial.case, prompt)
            for aspect in self.aspects:
                if aspect == "refusals" or (old.rendered.ok and new.rendered.ok and _can_compare(aspect, old, new)):
                    self._compared[aspect].add(hash(trial.case.key()))
                if not self._is_settled(aspect, old, new):
                    for difference in self._believable(trial.case, self._comparison.differences(aspect, old, new)):
                        self._record(trial, difference)
        yield HELD

    def _is_settled(self, aspect: str, old: Version, new: Version) -> bool:
        """A mask is slow to get, and where only one side has tags, one example says all there is."""
        one_sided = old.template.has_generation_tags != new.template.has_generation_tags
        return aspect == "masks" and one_sided and any(cause.place is None for cause in self._examples[aspect])

    def _believable(self, case: Case, differences: Iterable[Difference]) -> list[Difference]:
        """Where long renders differ for a known cause, their alignment slips and points at lines that are innocent."""
        found = list(differences)
        is_long = len(case.messages) > _SHORT_MESSAGES or len(case.key()) > _SHORT_BYTES
        known = [it for it in found if it.cause in self._examples[it.cause.aspect]]
        if not (is_long and known):
            return found
        spent = {None, *(it.edit for it in known)}
        return [it for it in found if it.hunk is None or it.edit not in spent]

    def _record(self, trial: Trial, difference: Difference) -> None:
        cause, size = difference.cause, _size(difference, trial.traits)
        examples = self._examples[cause.aspect]
        known = examples.get(cause)
        if known is None and len(examples) >= MAX_CAUSES:
            self._overflowed.add(cause.aspect)
        elif known is None or (size < known.size and self._shrinks[cause, size.wildness] < _MAX_SHRINKS):
            self._shrinks[cause, size.wildness] += 1
            difference = self._shrink(trial.model, difference)
            traits = traits_of(difference.new.rendered.case, trial.model)
            examples[cause] = _Example(_size(difference, traits), traits, difference)

    def _shrink(self, model: Model, difference: Difference) -> Difference:
        smallest, cause = difference, difference.cause

        def still_differs(case: Case) -> bool:
            nonlocal smallest
            self.pulse()
            usual = _awaits_reply(case)
            for prompt in (usual, not usual):
                found = self._comparison.differences(cause.aspect, *self._comparison.versions(case, prompt))
                if same := next((it for it in found if it.cause == cause), None):
                    smallest = same
                    return True
            return False

        reduce(difference.new.rendered.case, model, still_differs)
        return smallest

    def _result(self, name: str, aspect: str, doubt: str | None) -> Result:
        findings, cases = self._findings(aspect), len(self._compared[aspect])
        confirmed = [finding for finding in findings if is_confirmed(self.pair, finding)]
        if len(confirmed) < len(findings):
            doubt = "a difference did not reproduce through apply_chat_template"
        if aspect in self._overflowed:
            doubt = f"only the first {MAX_CAUSES} causes were followed up"
        if confirmed or doubt:
            return Result(name, aspect, "broken" if confirmed else "unchecked", cases, doubt, confirmed)
        templates = [*self.pair.old.templates.values(), *self.pair.new.templates.values()]
        if aspect == "masks" and not any(template.has_generation_tags for template in templates):
            return Result(name, aspect, "not-applicable", reason="neither template has {% generation %} tags")
        if not cases:
            return Result(name, aspect, "unchecked", reason=f"there is no conversation to compare their {aspect} on")
        return Result(name, aspect, "holds", cases)

    def _findings(self, aspect: str) -> list[Finding]:
        by_conversation: dict[bytes, list[_Example]] = defaultdict(list)
        effects: set[object] = set()
        for example in sorted(self._examples[aspect].values(), key=_order):
            if (effect := _effect(example.difference)) not in effects:
                effects.add(effect)
                by_conversation[example.difference.new.rendered.case.key()].append(example)
        findings, seen = [], Counter[str]()
        for group in by_conversation.values():
            finding = describe_difference(self.pair, [it.difference for it in group], group[0].traits)
            seen[finding.id] += 1
            findings.append(
                replace(finding, id=f"{finding.id}/{seen[finding.id]}") if seen[finding.id] > 1 else finding
            )
        return findings


def _can_compare(aspect: str, old: Version, new: Version) -> bool:
    """Masks line up only over the same ids."""
    return aspect != "masks" or old.rendered.ids == new.rendered.ids


def _awaits_reply(case: Case) -> bool:
    return bool(case.messages[-1]["role"] != "assistant")


def _size(difference: Difference, traits: frozenset[str]) -> _Size:
    rendered = difference.new.rendered
    wildness = TIERS.index(tier_of(traits)) + (GUESSED in traits)
    return _Size(wildness, rendered.prompt != _awaits_reply(rendered.case), len(rendered.case.messages))


def _order(example: _Example) -> tuple[_Size, int, int]:
    difference = example.difference
    return example.size, len(difference.new.rendered.case.key()), difference.hunk.new_at if difference.hunk else 0


def _effect(difference: Difference) -> object:
    """Short of an edit to tell them apart, lines that change the text in the same way are one cause."""
    hunk = difference.hunk
    return (hunk.old, hunk.new) if hunk and difference.cause.kind != "edit" else difference.cause
