"""The search on one model. The explorer chooses cases, and each cell works through them by itself."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding
from titofuzz.data.messages import is_valid
from titofuzz.data.report import Result
from titofuzz.data.spec import Settings
from titofuzz.engine.cell import Cell
from titofuzz.engine.echoes import with_echoes_marked
from titofuzz.engine.exploration import Candidate, Explorer
from titofuzz.errors import LimitError
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial
from titofuzz.strategies.sketch import Sketch

_LEAST_CASES = 20
"""With fewer, a cell is unchecked."""
_SECONDS_PER_EXAMPLE = 0.5
"""A hundred times the usual cost. Only a template that is slow on purpose gets here."""
_PULSE_SECONDS = 0.05


class Search:
    def __init__(
        self,
        model: Model,
        properties: Sequence[Property],
        settings: Settings,
        on_finding: Callable[[str, Finding], None] = lambda *_: None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.settings, self.on_finding, self.pulse = model, settings, on_finding, pulse
        self._started = self._pulsed = time.monotonic()
        self._limit = max(60, settings.examples * _SECONDS_PER_EXAMPLE) + (settings.time or 0)
        self._used_before = math.inf  # Importing the code under test does not count.
        self.cells = [Cell(it, model, settings, self._keep_time, self._tell) for it in properties]
        self._used_before = time.process_time()
        self.explorer = Explorer(model, settings, self._keep_time)

    def run(
        self, sketches: Iterable[Sketch], stored: Iterable[Case] = (), carried: Iterable[Case] = ()
    ) -> list[Result]:
        """`stored` are known counterexamples, `carried` an earlier corpus. `settings.time` is this model's share."""
        deadline = self.settings.time and self._started + self.settings.time
        batches = map(self._on_batch, self.explorer.batches(sketches, stored, carried, deadline))
        cells = self._start(batches)
        for batch in batches:
            self._work(cells, batch)
            if deadline and not any(cell.is_open for cell in cells):
                break
        for cell in cells:
            cell.fill_up(self.explorer.has_offered)
        examples = self._gathered({cell: list(self._counterexamples(cell)) for cell in cells})
        self._cross_check(cells, chain.from_iterable(examples))
        least = min(_LEAST_CASES, self.settings.examples)
        return with_echoes_marked(self._gathered({cell: cell.result(least) for cell in cells}), self.model)

    def check(self, case: Case, *, thorough: bool = False) -> None:
        """One case, for a caller that has its own."""
        self._work(self.cells, self.explorer.offer(case, thorough=thorough))

    def results(self) -> list[Result]:
        return with_echoes_marked([cell.result(1) for cell in self.cells], self.model)

    def _on_batch(self, batch: list[Candidate]) -> list[Candidate]:
        """Every batch of a run passes here once, before any cell has it."""
        return batch

    def _start(self, batches: Iterator[list[Candidate]]) -> list[Cell]:
        """The cells that this process is to finish. It may give them some of the batches already."""
        return self.cells

    def _gathered[Value](self, own: dict[Cell, Value]) -> list[Value]:
        """A value for each cell, from those that this process finished."""
        return [own[cell] for cell in self.cells]

    def _work(self, cells: Iterable[Cell], batch: Sequence[Candidate]) -> None:
        for cell in cells:
            cell.work_through(batch)

    def _counterexamples(self, cell: Cell) -> Iterator[Case]:
        for finding in cell.ledger.findings():
            for case in filter(None, (finding.case, finding.twin)):
                own = {name: value for name, value in case.kwargs.items() if name not in self.model.kwargs}
                yield Case(case.messages, case.tools, own)

    def _cross_check(self, cells: Sequence[Cell], cases: Iterable[Case]) -> None:
        """One property's counterexample often breaks another. A baseline would replay it, so find that out now."""
        for case in {case.key(): case for case in cases}.values():
            if is_valid(case) and not self.explorer.has_offered(case, thorough=True):
                trial, is_repeat = Trial(self.model, case, thorough=True), self.explorer.has_offered(case)
                for cell in cells:
                    cell.check(trial, is_repeat)

    def _tell(self, property: str, finding: Finding) -> None:
        self.on_finding(property, finding)

    def _keep_time(self) -> None:
        if (now := time.monotonic()) - self._pulsed > _PULSE_SECONDS:
            self._pulsed = now
            self.pulse()
            if time.process_time() - self._used_before > self._limit:
                raise LimitError(
                    f"the template is too slow: the search took more than {self._limit:.0f} s of processor time"
                )
