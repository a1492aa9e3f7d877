"""Shrinks a case until no message, call, field or character can go."""

from collections.abc import Callable
from itertools import islice

from titofuzz.data.case import Case
from titofuzz.data.messages import is_valid
from titofuzz.engine.reductions import PASSES
from titofuzz.models.model import Model
from titofuzz.strategies.traits import UNUSUAL, traits_of


def reduce(case: Case, model: Model, still_fails: Callable[[Case], bool]) -> Case:
    """The conversation stays valid, and never gains a trait of a wilder tier than it had."""
    tried = {hash(case.key())}
    unusual = traits_of(case, model) & UNUSUAL
    improved = True
    while improved:
        improved = False
        for candidates in PASSES:
            # After a success a pass goes on from where it was, since the candidates before that have just failed.
            position = 0
            while True:
                for candidate in islice(candidates(case, model.dialect), position, None):
                    key = hash(candidate.key())
                    if key not in tried:
                        tried.add(key)
                        traits = traits_of(candidate, model) & UNUSUAL if is_valid(candidate) else None
                        if traits is not None and traits <= unusual and still_fails(candidate):
                            case, unusual, improved = candidate, traits, True
                            break
                    position += 1
                else:
                    break
    return case
