"""One property on one model."""

import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from random import Random

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding, at_least
from titofuzz.data.messages import is_valid
from titofuzz.data.report import Result, Status
from titofuzz.data.spec import Settings
from titofuzz.engine.exploration import Candidate, Novelty, keep_some
from titofuzz.engine.ledger import Ledger
from titofuzz.errors import LimitError, TitofuzzError, first_line
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial
from titofuzz.properties.preconditions import Blocked
from titofuzz.reports.own_code import has_subject
from titofuzz.strategies.mutation import mutate

_TRIES_PER_EXAMPLE = 8
_COSTLY_SHARE = 3
"""In a long search, a costly property gets one case in so many."""


class Cell:
    def __init__(
        self,
        property: Property,
        model: Model,
        settings: Settings,
        pulse: Callable[[], None],
        on_finding: Callable[[str, Finding], None],
    ) -> None:
        self.property, self.model, self.settings = property, model, settings
        self._pulse, self._on_finding = pulse, on_finding
        self.ledger = Ledger(property, model.spec.uses or settings.uses, pulse)
        self.cases = 0
        self.inapplicable: str | None = None
        self.failure: str | None = None
        """Why the property itself could not go on."""
        self._random = Random(settings.seed)
        self._parents: list[Case] = []
        self._offered = 0
        self._quota = settings.examples
        # Nothing is known of somebody else's code, so it gets every case.
        self._is_rationed = property.is_costly and not has_subject(model.spec)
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

    def work_through(self, batch: Sequence[Candidate]) -> None:
        """A costly property takes the most novel cases first. It stops at its quota, which each finding raises."""
        self._offered += sum(not it.is_repeat for it in batch)
        self._quota = max(self._quota, self._offered // _COSTLY_SHARE)
        self._announce(it.trial.case for it in batch)
        ordered = sorted(batch, key=lambda it: it.novelty) if self._is_rationed else batch
        for trial, novelty, can_breed, is_repeat in ordered if self.is_open else ():
            if self._is_rationed and novelty > Novelty.FEATURE and self.cases >= self._quota:
                return
            if self.check(trial, is_repeat) and can_breed:
                keep_some(self._parents, trial.case, self._random)

    def fill_up(self, was_offered: Callable[[Case], bool]) -> None:
        """The property's own cases. Then, if few cases applied to it, mutants of those that did."""
        own_cases, random, seen = self.property.own_cases, self._random, set[int]()

        def is_fresh(case: Case) -> bool:
            known = len(seen)
            seen.add(hash(case.key()))
            return len(seen) > known and is_valid(case)

        own = list(filter(is_fresh, own_cases(self.model))) if own_cases and self.is_open else []
        self._announce(own)
        for case in own:
            self.check(Trial(self.model, case, thorough=True), is_repeat=was_offered(case))
        for _ in range(0 if self.property.is_exhaustive else self.settings.examples * _TRIES_PER_EXAMPLE):
            if not self.is_open or not self._parents or self.cases >= self.settings.examples:
                return
            case = mutate(random.choice(self._parents), random.choice(self._parents), self.model.dialect, random)
            if is_fresh(case) and not was_offered(case):
                if self.check(trial := Trial(self.model, case)) and trial.is_supported:
                    keep_some(self._parents, case, random)
                trial.release()

    def _announce(self, cases: Iterable[Case]) -> None:
        def pulsed() -> Iterator[Case]:
            for case in cases:
                self._pulse()
                yield case

        if self.property.foresee and self.settings.spare_core and self.is_open:
            with suppress(Exception):  # Checking the case will meet the same error, and report it.
                self.property.foresee(self.model, pulsed())

    def check(self, trial: Trial, is_repeat: bool = False) -> bool:
        """Whether the property asserted anything on this case. One that it may have had before is not counted."""
        property, asserted = self.property, False
        if not self.is_open or not (property.any_feature or trial.is_supported):
            return False
        if property.is_exhaustive and not trial.thorough:  # Its own cases are, and so are stored counterexamples.
            return False
        self._pulse()
        try:
            for violation in list(property.outcomes(trial)):
                asserted = True
                if violation and (finding := self.ledger.record(trial, violation)):
                    self._quota = max(self._quota, self.cases + self.settings.examples // 2)
                    self._on_finding(property.name, finding)
        except (LimitError, MemoryError):
            raise
        except TitofuzzError as error:
            self.failure = str(error)
            # Waiting for a function that hangs has used up most of the time that the other cells need.
            self._pulse()
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(frame.filename).name}:{frame.lineno}"
            self.failure = f"the property raised {type(error).__name__} at {place}: {first_line(error)}"
        self.cases += asserted and not is_repeat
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
        if not doubt and self.cases < (1 if self.property.is_exhaustive else max(1, least_cases)):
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
