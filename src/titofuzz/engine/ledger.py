"""One finding per cause. Search goes on after a failure, so most violations are ones that it has seen already."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from titofuzz.data.finding import SEVERITIES, TIERS, Finding, Use
from titofuzz.engine.findings import describe, is_once, refutation, trigger_of
from titofuzz.engine.shrinking.violations import shrink
from titofuzz.properties import Property, Trial, Violation
from titofuzz.strategies.traits import GUESSED, UNSUPPORTED, WIRE, tier_of

_MAX_SHRINKS = 12
"""For one signature. It bounds the work on a template that fails in every way."""


@dataclass(frozen=True)
class _Cause:
    signature: tuple[Any, ...]
    trigger: frozenset[str]
    once: bool
    finding: Finding

    def explains(self, signature: tuple[Any, ...], traits: frozenset[str]) -> bool:
        if self.once:
            return _wildness(self.trigger) <= _wildness(traits)
        # A shape that the template mishandles is one cause, in whichever message it stands.
        anywhere = GUESSED in self.trigger or not WIRE.isdisjoint(self.trigger)
        return self.trigger <= traits and (anywhere or signature == self.signature)


class Ledger:
    """The causes found for one property on one model."""

    def __init__(self, property: Property, uses: Collection[Use], pulse: Callable[[], None] = lambda: None) -> None:
        self.property, self.uses, self.pulse = property, uses, pulse
        self.unconfirmed: str | None = None
        self._causes: dict[str, list[_Cause]] = defaultdict(list)
        self._shrinks: Counter[tuple[Any, ...]] = Counter()

    def record(self, trial: Trial, violation: Violation) -> Finding | None:
        """The finding, if the cause is new."""
        known, signature = self._causes[violation.fault.kind], (*violation.signature, violation.place)
        if known and known[-1].once and not known[-1].trigger:
            return None
        if any(cause.explains(signature, trial.traits) for cause in known):
            return None
        budget = (*signature, _wildness(trial.traits))
        self._shrinks[budget] += 1
        if self._shrinks[budget] > _MAX_SHRINKS:
            return None
        trial, violation = shrink(self.property, trial, violation, self.pulse)
        if any(cause.explains(signature, trial.traits) for cause in known):
            return None
        finding = describe(self.property, trial, violation, self.uses)
        if doubt := refutation(trial.model, finding, violation):
            self.unconfirmed = f"{finding.id} did not reproduce through apply_chat_template: {doubt}"
            return None
        once = is_once(violation)
        trigger = frozenset() if once and not _wildness(trial.traits) else trigger_of(trial.traits)
        known.append(_Cause(signature, trigger, once, finding))
        return finding

    def findings(self) -> list[Finding]:
        """Without those that a tamer or smaller one, found later, turned out to explain."""
        distinct: dict[Any, Finding] = {}
        for causes in self._causes.values():
            kept: list[_Cause] = []
            for cause in sorted(causes, key=_preference):
                if not any(it.explains(cause.signature, cause.trigger) for it in kept):
                    kept.append(cause)
                    distinct.setdefault(_root(cause), cause.finding)
        by_id = {finding.id: finding for finding in reversed(distinct.values())}
        return sorted(by_id.values(), key=lambda finding: (-SEVERITIES.index(finding.severity), finding.id))


def _wildness(traits: frozenset[str]) -> int:
    return len(TIERS) if GUESSED in traits or UNSUPPORTED in traits else TIERS.index(tier_of(traits))


def _preference(cause: _Cause) -> tuple[Any, ...]:
    return _wildness(cause.trigger), len(cause.trigger), len(cause.finding.case.messages), cause.finding.id


def _root(cause: _Cause) -> tuple[Any, ...]:
    """Faults of one kind that one line causes are one fault. On a long line, the quoted part tells them apart."""
    finding, blame = cause.finding, cause.finding.blame
    place = cause.signature if blame.line is None else (blame.template, blame.line, blame.source)
    wildness = _wildness(cause.trigger)
    return finding.kind, place, wildness and cause.trigger
