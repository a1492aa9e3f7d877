"""Shrinks a case until no message, call, field or character can go."""

from collections.abc import Callable, Iterator
from itertools import islice

from titofuzz.data.case import Case
from titofuzz.data.messages import is_valid
from titofuzz.engine.shrinking import structure, texts
from titofuzz.engine.shrinking.own_values import neutralize_rest
from titofuzz.format.dialect import Dialect
from titofuzz.models.model import Model
from titofuzz.strategies.traits import UNUSUAL, traits_of

_PASSES: tuple[Callable[[Case, Dialect], Iterator[Case]], ...] = (
    structure.keep_one_stretch,
    structure.drop_context,
    structure.drop_messages,
    structure.drop_calls,
    texts.letters_for_all,
    structure.tame,
    structure.drop_fields,
    texts.shorten_texts,
    texts.shorten_names,
    texts.neutralize,
    neutralize_rest,
    texts.letters_in_order,
)
"""Boldest first."""


def reduce(case: Case, model: Model, still_fails: Callable[[Case], bool]) -> Case:
    """The conversation stays valid, and never gains a trait of a wilder tier than it had."""
    tried = {hash(case.key())}
    unusual = traits_of(case, model) & UNUSUAL
    improved = True
    while improved:
        improved = False
        for candidates in _PASSES:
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
