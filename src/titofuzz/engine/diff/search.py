"""Runs the usual search from each side in turn, and keeps the smallest conversation for each cause."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from titofuzz.data.case import Case
from titofuzz.data.finding import USES, Finding
from titofuzz.data.messages import is_valid
from titofuzz.data.report import Result
from titofuzz.data.spec import Settings
from titofuzz.engine.causes import Cause, Causes, Symptom, wildness
from titofuzz.engine.diff.comparison import Comparison, Difference, Root, Version
from titofuzz.engine.diff.config import CONFIG, compare_configs
from titofuzz.engine.diff.describing import describe_difference, is_confirmed
from titofuzz.engine.diff.extremes import Extremes
from titofuzz.engine.diff.pair import Pair
from titofuzz.engine.search import Search
from titofuzz.engine.shrinking.reducer import reduce
from titofuzz.errors import LimitError
from titofuzz.models.model import Model
from titofuzz.properties import HELD, Property, Trial
from titofuzz.properties.violation import Outcomes
from titofuzz.strategies.sketch import Sketch

MAX_CAUSES = 30
"""For one aspect. Unrelated templates differ everywhere, and a longer list would tell no more."""
_MAX_SHRINKS = 4
_SHORT_MESSAGES, _SHORT_BYTES = 6, 1_500


class DiffSearch:
    """The aspects are those of `ASPECTS`."""

    def __init__(
        self, pair: Pair, aspects: Collection[str], settings: Settings, pulse: Callable[[], None] = lambda: None
    ) -> None:
        self.pair, self.settings, self.pulse = pair, settings, pulse
        self.aspects = [aspect for aspect in aspects if aspect != CONFIG]
        """Those that a conversation shows."""
        self._compares_config = CONFIG in aspects
        self._comparison = Comparison(pair)
        self._causes = Causes[Difference](_MAX_SHRINKS)
        self._roots: dict[str, set[Root]] = {aspect: set() for aspect in aspects}
        self._compared: dict[str, set[int]] = {aspect: set() for aspect in aspects}
        self._seen: set[int] = set()
        self._overflowed: set[str] = set()

    def run(self, sketches: Sequence[Sketch], name: str, until_different: bool = False) -> list[Result]:
        """With `until_different`, the search ends after the first stage that finds anything."""
        failure = self._search(sketches, until_different) if self.aspects else None
        results = [self._result(name, aspect, failure) for aspect in self.aspects]
        return [*results, compare_configs(self.pair, name)] if self._compares_config else results

    def _search(self, sketches: Sequence[Sketch], until_different: bool) -> str | None:
        """Each side has its own dialect, markers and branches, so each leads once. Gives why it fell short."""
        agreement = Property("diff", "custom", self._check, USES, None, (), any_feature=True)
        settings = replace(self.settings, time=self.settings.time and self.settings.time / 2)
        failure = None
        try:
            for model, other in ((self.pair.old, self.pair.new), (self.pair.new, self.pair.old)):
                search = Search(model, [agreement], settings, pulse=self.pulse)
                (cell,) = search.run(sketches)
                failure = failure or (cell.reason if cell.status == "unchecked" else None)
                if not (until_different and any(self._roots.values())) and self._has_silent_edits():
                    self._try_extremes(search, Extremes(model, other))
                if until_different and any(self._roots.values()):
                    break
        except LimitError as error:  # What was found until then still stands.
            return str(error)
        return failure

    def _has_silent_edits(self) -> bool:
        """Whether the templates differ in a place that no difference has been traced to."""
        if not any(self._roots.values()):
            return self.pair.is_edited
        traced = {cause.example.edit for root in self._roots.get("ids", ()) for cause in self._causes.of_kind(root)}
        return not traced.issuperset(self._comparison.edits())

    def _try_extremes(self, search: Search, extremes: Extremes) -> None:
        for case in [it for it in search.explorer.corpus if is_valid(it)]:
            for extreme in filter(is_valid, extremes.of(case)):
                self.pulse()
                self._compare(Trial(search.model, extreme))

    def _check(self, trial: Trial) -> Outcomes:
        self._compare(trial)
        yield HELD

    def _compare(self, trial: Trial) -> None:
        key = hash(trial.case.key())
        for prompt in () if key in self._seen else (trial.awaits_reply, not trial.awaits_reply):
            old, new = self._comparison.versions(trial.case, prompt)
            for aspect in self.aspects:
                if self._comparison.can_compare(aspect, old, new):
                    self._compared[aspect].add(key)
                if not self._is_settled(aspect, old, new):
                    for difference in self._believable(trial.case, self._comparison.differences(aspect, old, new)):
                        self._record(trial, difference)
        self._seen.add(key)

    def _is_settled(self, aspect: str, old: Version, new: Version) -> bool:
        """A mask is slow to get, and where only one side has tags, one example says all there is."""
        one_sided = old.template.has_generation_tags != new.template.has_generation_tags
        return aspect == "masks" and one_sided and any(root.place is None for root in self._roots[aspect])

    def _believable(self, case: Case, differences: Iterable[Difference]) -> list[Difference]:
        """Where long renders differ for a known cause, their alignment slips and points at lines that are innocent."""
        found = list(differences)
        known = [it for it in found if it.root in self._roots[it.root.aspect]]
        if not known or (len(case.messages) <= _SHORT_MESSAGES and len(case.key()) <= _SHORT_BYTES):
            return found
        spent = {None, *(it.edit for it in known)}
        return [it for it in found if it.hunk is None or it.edit not in spent]

    def _record(self, trial: Trial, difference: Difference) -> None:
        root = difference.root
        roots = self._roots[root.aspect]
        if root not in roots and len(roots) >= MAX_CAUSES:
            self._overflowed.add(root.aspect)
        elif self._causes.admits(Symptom(root, None, trial.traits)):
            roots.add(root)
            difference = self._shrink(trial.model, difference)
            traits = Trial(trial.model, difference.new.rendered.case).traits
            self._causes.add(Cause(Symptom(root, None, traits), difference, once=True))

    def _shrink(self, model: Model, difference: Difference) -> Difference:
        smallest, root = difference, difference.root

        def still_differs(case: Case) -> bool:
            nonlocal smallest
            self.pulse()
            usual = _awaits_reply(case)
            for prompt in (usual, not usual):
                found = self._comparison.differences(root.aspect, *self._comparison.versions(case, prompt))
                if same := next((it for it in found if it.root == root), None):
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
        causes = [it for it in self._causes.distinct(_size) if it.example.root.aspect == aspect]
        by_conversation: dict[bytes, list[Cause[Difference]]] = defaultdict(list)
        effects: set[object] = set()
        for cause in sorted(causes, key=lambda it: (wildness(it.symptom.traits), _size(it.example))):
            if (effect := _effect(cause.example)) not in effects:
                effects.add(effect)
                by_conversation[cause.example.new.rendered.case.key()].append(cause)
        findings, seen = [], Counter[str]()
        for group in by_conversation.values():
            finding = describe_difference(self.pair, [it.example for it in group], group[0].symptom.traits)
            seen[finding.id] += 1
            findings.append(
                replace(finding, id=f"{finding.id}/{seen[finding.id]}") if seen[finding.id] > 1 else finding
            )
        return findings


def _awaits_reply(case: Case) -> bool:
    return bool(case.messages[-1]["role"] != "assistant")


def _size(difference: Difference) -> tuple[bool, int, int, int]:
    case, hunk = difference.new.rendered.case, difference.hunk
    is_unusual = difference.new.rendered.prompt != _awaits_reply(case)
    return is_unusual, len(case.messages), len(case.key()), hunk.new_at if hunk else 0


def _effect(difference: Difference) -> object:
    """Short of an edit to tell them apart, lines that change the text in the same way are one cause."""
    hunk = difference.hunk
    return (hunk.old, hunk.new) if hunk and difference.root.kind != "edit" else difference.root
