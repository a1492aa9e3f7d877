"""The list of properties. Adding one takes a function and the `register_property` decorator."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.finding import USES, Use
from titofuzz.errors import UsageError, first_line
from titofuzz.models.model import Model
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation

FAMILIES = ("injectivity", "round-trip", "prefix", "mask", "tito", "format", "serving", "custom")
_ASSERTION = Fault("assertion", "an assertion in the property failed")
_FALSE = Fault("returned-false", "the property returned False")


@dataclass(frozen=True)
class Property:
    name: str
    family: str
    check: Callable[[Trial], Any]
    uses: tuple[Use, ...]
    """The uses that a violation hurts."""
    inapplicable: Callable[[Model], str | None] | None
    """Gives the reason why the property cannot be asserted on a model. A `Blocked` one leaves it unchecked."""
    faults: tuple[Fault, ...]
    any_feature: bool
    """Also runs on cases with a feature that the template refuses or ignores."""
    prepare: Callable[[Model], object] | None = None
    """Imports the code under test. That may take far longer than a template is given, so it must not render."""
    remark: Callable[[Model], str | None] | None = None
    """Says, after the search, what the count of cases leaves out. It becomes the cell's reason."""
    own_cases: Callable[[Model], Iterable[Case]] | None = None
    """Input that matters to this property alone. The search tries it after the ladder."""
    is_exhaustive: bool = False
    """Its own cases are all that it needs, so it gets no others."""
    is_costly: bool = False
    """It is slow, and hardly depends on what the texts say. It gets its examples, the most novel first, and no more."""
    foresee: Callable[[Model, Iterable[Case]], None] | None = None
    """Where a core is spare, it is told which cases come next, so that another process can start on them."""

    @property
    def definition(self) -> str:
        return inspect.getdoc(self.check) or ""

    def outcomes(self, trial: Trial) -> Outcomes:
        trial.restart_choices()
        if not self._is_built_in:
            return self._own_outcomes(trial)
        outcomes: Outcomes = self.check(trial)
        return outcomes

    @cached_property
    def _is_built_in(self) -> bool:
        return self.check.__module__.startswith("titofuzz.") and inspect.isgeneratorfunction(self.check)

    def _own_outcomes(self, trial: Trial) -> Outcomes:
        """A user's function may assert, return or yield. Whatever cannot be read as a verdict is no pass."""
        if not trial.whole.ok and not inspect.isgeneratorfunction(self.check):
            return
        try:
            result = self.check(trial)
            for outcome in result if isinstance(result, Iterator | list | tuple) else [result]:
                yield self._read(outcome)
        except AssertionError as error:
            yield Violation(_ASSERTION, details=[first_line(error)].copy)

    def _read(self, outcome: Any) -> Violation | None:
        if outcome is HELD or isinstance(outcome, Violation):
            return outcome
        if isinstance(outcome, bool) or getattr(outcome, "dtype", None) == "bool":
            return HELD if outcome else Violation(_FALSE)
        if inspect.iscoroutine(outcome):
            outcome.close()
        raise UsageError(
            f"the property gave a {type(outcome).__name__}; it should assert, or give True, False, HELD or a Violation"
        )


_REGISTERED: dict[str, Property] = {}


def register_property[Check: Callable[[Trial], Any]](
    name: str,
    *,
    family: str = "custom",
    uses: Iterable[Use] = USES,
    inapplicable: Callable[[Model], str | None] | None = None,
    faults: Iterable[Fault] = (),
    any_feature: bool = False,
    prepare: Callable[[Model], object] | None = None,
    remark: Callable[[Model], str | None] | None = None,
    own_cases: Callable[[Model], Iterable[Case]] | None = None,
    is_exhaustive: bool = False,
    is_costly: bool = False,
    foresee: Callable[[Model, Iterable[Case]], None] | None = None,
) -> Callable[[Check], Check]:
    """Register a function of a `Trial`. It uses `assert`, returns a bool, or yields `HELD` and `Violation`s."""

    def register(check: Check) -> Check:
        taken = _REGISTERED.get(name)
        if taken and taken.check.__qualname__ != check.__qualname__:
            raise UsageError(f"there is a property named {name!r} already")
        _REGISTERED[name] = Property(
            name,
            family,
            check,
            tuple(uses),
            inapplicable,
            tuple(faults),
            any_feature,
            prepare,
            remark,
            own_cases,
            is_exhaustive,
            is_costly,
            foresee,
        )
        return check

    return register


def select_properties(names: Sequence[str] = ()) -> list[Property]:
    """By name or family, in the order of the matrix. No names means all."""
    properties = sorted(_REGISTERED.values(), key=lambda it: (*FAMILIES, it.family).index(it.family))
    known = list(dict.fromkeys(word for it in properties for word in (it.name, it.family)))
    wanted = {name.lower().replace("_", "-").replace(" ", "-") if name not in known else name for name in names}
    for name in sorted(wanted - set(known)):
        close = get_close_matches(name, known, n=1)
        advice = f"did you mean {close[0]!r}?" if close else "`titofuzz explain` lists them"
        raise UsageError(f"no property or family is named {name!r}; {advice}")
    # "mask" names both a property and its family; the narrower reading wins.
    families = wanted - _REGISTERED.keys()
    return [it for it in properties if not wanted or it.name in wanted or it.family in families]
