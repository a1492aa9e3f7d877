"""One property on one model."""

import threading
import traceback
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from titofuzz.data.finding import Finding, Use, at_least
from titofuzz.data.report import Result, Status
from titofuzz.engine.ledger import Ledger
from titofuzz.errors import LimitError, TitofuzzError, first_line
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial
from titofuzz.properties.preconditions import Blocked


class Cell:
    def __init__(self, property: Property, model: Model, uses: Collection[Use], pulse: Callable[[], None]) -> None:
        self.property, self.model = property, model
        self.ledger = Ledger(property, uses, pulse)
        self.cases = 0
        self.inapplicable: str | None = None
        self.failure: str | None = None
        """Why the property itself could not go on."""
        self.foreseen: bool | None = None
        """While a scout vouches that the case at hand shows nothing new: whether the property asserted on it."""
        try:
            if property.prepare:
                with _pulsing(pulse):
                    property.prepare(model)
            self.inapplicable = property.inapplicable(model) if property.inapplicable else None
        except TitofuzzError as error:
            self.failure = str(error)

    @property
    def is_open(self) -> bool:
        return not (self.inapplicable or self.failure)

    def check(self, trial: Trial, on_finding: Callable[[str, Finding], None]) -> bool:
        """Whether the property asserted anything on this case."""
        if self.foreseen is not None:
            self.cases += self.foreseen
            return self.foreseen
        asserted = False
        try:
            for violation in list(self.property.outcomes(trial)):
                asserted = True
                if violation and (finding := self.ledger.record(trial, violation)):
                    on_finding(self.property.name, finding)
        except (LimitError, MemoryError):
            raise
        except TitofuzzError as error:
            self.failure = str(error)
            # Waiting for a function that hangs has used up most of the time that the other cells need.
            self.ledger.pulse()
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            self.failure = f"the property raised {type(error).__name__} at {place}: {first_line(error)}"
        self.cases += asserted
        return asserted

    def result(self, least_cases: int) -> Result:
        name, findings = self.model.spec.name, self.ledger.findings()
        if self.inapplicable:
            blocked = isinstance(self.inapplicable, Blocked)
            status: Status = "unchecked" if blocked else "not-applicable"
            return Result(name, self.property.name, status, reason=str(self.inapplicable), blocked=blocked)
        doubt = self.failure or self.ledger.unconfirmed
        remark = self.property.remark(self.model) if self.property.remark else None
        if any(at_least(finding.severity, "warning") for finding in findings) and not self.failure:
            return Result(name, self.property.name, "broken", self.cases, _both(doubt, remark), findings)
        if not doubt and self.cases < max(1, least_cases):
            doubt = f"too few usable cases: {self.cases}"
        reason = _both(doubt, remark)
        return Result(name, self.property.name, "unchecked" if doubt else "holds", self.cases, reason, findings)


def _both(doubt: str | None, remark: str | None) -> str | None:
    return "; ".join(filter(None, (doubt, remark))) or None


@contextmanager
def _pulsing(pulse: Callable[[], None]) -> Iterator[None]:
    done = threading.Event()

    def keep_alive() -> None:
        while not done.wait(1):
            pulse()

    thread = threading.Thread(target=keep_alive, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
