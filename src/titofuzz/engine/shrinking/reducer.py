"""The loop that shrinks a failing input, and its use on conversations."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import islice

from titofuzz.data.case import Case
from titofuzz.data.messages import is_valid
from titofuzz.engine.shrinking import moves
from titofuzz.engine.shrinking.own_values import neutralize_rest
from titofuzz.models.model import Model
from titofuzz.strategies.traits import UNUSUAL, traits_of

type Move[Input] = Callable[[Input], Iterable[Input]]
"""Proposes simpler inputs to try in place of the given one."""

_BOLDEST_FIRST = (
    moves.keep_one_stretch,
    moves.drop_context,
    moves.drop_messages,
    moves.drop_calls,
    moves.letters_for_all,
    moves.tame,
    moves.drop_fields,
    moves.shorten_texts,
    moves.shorten_names,
    moves.neutralize,
    neutralize_rest,
    moves.letters_in_order,
)


def minimize[Input](
    start: Input, moves: Sequence[Move[Input]], still_fails: Callable[[Input], bool], key: Callable[[Input], Hashable]
) -> Input:
    """Takes each proposal that still fails, until no move has one. Inputs with one key are tried once."""
    smallest, tried, improved = start, {hash(key(start))}, True
    while improved:
        improved = False
        for move in moves:
            # After a success a move goes on from where it was, since its earlier proposals have just failed.
            position = 0
            while True:
                for candidate in islice(move(smallest), position, None):
                    if (digest := hash(key(candidate))) not in tried:
                        tried.add(digest)
                        if still_fails(candidate):
                            smallest, improved = candidate, True
                            break
                    position += 1
                else:
                    break
    return smallest


def reduce(
    case: Case, model: Model, still_fails: Callable[[Case], bool], is_valid: Callable[[Case], bool] = is_valid
) -> Case:
    """The conversation stays valid, and never gains a trait of a wilder tier than it had."""
    unusual = traits_of(case, model) & UNUSUAL

    def is_as_tame_and_fails(candidate: Case) -> bool:
        nonlocal unusual
        if not is_valid(candidate) or not (traits := traits_of(candidate, model) & UNUSUAL) <= unusual:
            return False
        if fails := still_fails(candidate):
            unusual = traits
        return fails

    return minimize(case, [partial(_in_dialect, it, model) for it in _BOLDEST_FIRST], is_as_tame_and_fails, Case.key)


def _in_dialect(move: Callable[..., Iterable[Case]], model: Model, case: Case) -> Iterable[Case]:
    return move(case, model.dialect)
