"""Values are written in the notation around them, and in their place."""

from titofuzz.properties.format.well_formed.balance import UNBALANCED, unbalanced
from titofuzz.properties.format.well_formed.notation import (
    PYTHON_REPR,
    TOOLS_AS_REPR,
    TWICE,
    UNESCAPED,
    foreign_notation,
    unescaped,
)
from titofuzz.properties.format.well_formed.placement import (
    MISCREDITED,
    REORDERED,
    REPEATED,
    miscredited,
    reordered,
    repeated,
)
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import lacks_text
from titofuzz.properties.violation import Outcomes


@register_property(
    "well-formed",
    family="format",
    inapplicable=lacks_text,
    faults=[PYTHON_REPR, TWICE, UNESCAPED, REORDERED, REPEATED, MISCREDITED, TOOLS_AS_REPR, UNBALANCED],
)
def well_formed(trial: Trial) -> Outcomes:
    """No Python repr, doubly encoded or unescaped value, repeated or reordered text, or miscredited result."""
    if not trial.whole.ok or not trial.tagged.places:
        return
    yield from foreign_notation(trial)
    yield from unescaped(trial)
    yield from reordered(trial)
    yield from repeated(trial)
    yield from miscredited(trial)
    yield from unbalanced(trial)
