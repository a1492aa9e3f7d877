"""What every repair of a template hands back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.rendering import Render, Rendered
from titofuzz.models.model import Model
from titofuzz.repair.variants import Variant

type Ask = tuple[Case, bool]
"""A conversation, and whether it gets the generation prompt."""


class Step(NamedTuple):
    summary: str
    variant: Variant
    is_unsound: Callable[[Render, Case, bool], bool]
    """Whether the template before this step had the fault that it repairs, on a case. No other render may change."""


class Task(NamedTuple):
    """One template to repair, as the steps before have left it."""

    model: Model
    text: str
    guarded: Sequence[Ask] = ()
    """Renders that an earlier attempt changed and should not have."""
    explored: Sequence[Case] = ()
    """Conversations that between them reach the template's rarer branches."""


type Operator = Callable[[Task], Step | None]
"""None if the template does not have the fault."""


def natural(cases: Iterable[Case]) -> Iterator[Ask]:
    """As a model meets them: finished, or with the generation prompt if they await a reply."""
    return ((case, case.messages[-1]["role"] != "assistant") for case in cases)


def is_same(old: Rendered, new: Rendered) -> bool:
    """Where neither renders, no model sees a difference, but a refusal must not turn into a crash."""
    if old.failure and new.failure:
        return new.failure.refused or not old.failure.refused
    return old.ok == new.ok and old.text == new.text


def is_refused(rendered: Rendered) -> bool:
    return bool(rendered.failure and rendered.failure.refused)
