"""The list of properties. Adding one takes a function and the `register_property` decorator."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, TypeVar

from titofuzz.data.case import Case
from titofuzz.data.finding import USES, Use
from titofuzz.errors import UsageError, first_line
from titofuzz.models.model import Model
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation

Check = TypeVar("Check", bound=Callable[[Trial], Any])

FAMILIES = ("injectivity", "round-trip", "prefix", "mask", "tito", "format", "serving", "custom")
_ASSERTION = Fault("assertion", "an assertion in the property failed")


@dataclass(frozen=True)
class Property:
    name: str
    family: str
    check: Callable[[Trial], Any]
    uses: tuple[Use, ...]
    """The uses that a violation hurts."""
    inapplicable: Callable[[Model], str | None] | None
    """Gives the reason why the property cannot be asserted on a model."""
    faults: tuple[Fault, ...]
    any_feature: bool
    """Also runs on cases with a feature that the template refuses or ignores."""
    prepare: Callable[[Model], object] | None = None
    """Imports the code under test. That may take far longer than a template is given, so it must not render."""
    remark: Callable[[Model], str | None] | None = None
    """Says, after the search, what the count of cases leaves out. It becomes the cell's reason."""
    own_cases: Callable[[Model], Iterable[Case]] | None = None
    """Input that matters to this property alone. The search tries it after the ladder."""

    @property
    def definition(self) -> str:
        return inspect.getdoc(self.check) or ""

    def outcomes(self, trial: Trial) -> Outcomes:
        trial.restart_choices()
        if inspect.isgeneratorfunction(self.check):
            outcomes: Outcomes = self.check(trial)
            return outcomes
        return self._asserted(trial)

    def _asserted(self, trial: Trial) -> Outcomes:
        """A plain function states its property with `assert`, on conversations that render."""
        if not trial.whole.ok:
            return
        try:
            self.check(trial)
        except AssertionError as error:
            message = first_line(error)
            yield Violation(_ASSERTION, details=lambda: [message])
        else:
            yield HELD


_REGISTERED: dict[str, Property] = {}


def register_property(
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
) -> Callable[[Check], Check]:
    """Register a function of a `Trial`. It either uses `assert`, or yields `HELD` and `Violation`s."""

    def register(check: Check) -> Check:
        taken = _REGISTERED.get(name)
        if taken and taken.check.__qualname__ != check.__qualname__:
            raise UsageError(f"there is a property named {name!r} already")
        _REGISTERED[name] = Property(
            name, family, check, tuple(uses), inapplicable, tuple(faults), any_feature, prepare, remark, own_cases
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
