"""Shrinks a violation: the reducer may take any case on which the same fault recurs."""

from collections.abc import Callable

from titofuzz.data.case import Case
from titofuzz.engine.shrinking.reducer import reduce
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial, Violation
from titofuzz.properties.trial import SEARCH, Scope


def recurrence(
    property: Property, model: Model, case: Case, like: Violation, scope: Scope = SEARCH
) -> tuple[Trial, Violation] | None:
    """The same fault on another case."""
    trial = Trial(model, case, thorough=True, focus=like.signature, scope=scope)
    if not (property.any_feature or trial.is_supported):
        return None
    for violation in property.outcomes(trial):
        if violation and violation.signature == like.signature and violation.place == like.place:
            return trial, violation
    return None


def shrink(
    property: Property, trial: Trial, violation: Violation, pulse: Callable[[], None] | None = None
) -> tuple[Trial, Violation]:
    smallest = trial, violation

    def still_fails(case: Case) -> bool:
        nonlocal smallest
        if pulse:
            pulse()
        found = recurrence(property, trial.model, case, violation, trial.scope)
        smallest = found or smallest
        return found is not None

    reduce(trial.case, trial.model, still_fails, trial.scope.is_valid)
    return smallest
