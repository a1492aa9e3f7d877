"""Lets the search on one model use a second core, without changing what it finds.

Most of a search's cases are known from the start, and most of them show nothing new. A scout is a fork of the worker
that checks such cases ahead of the search and says what it saw. The search skips a case on which the scout saw only
known causes, and checks any other itself. It never waits, so a slow or dead scout costs only time.

This is exact because a built-in property's outcomes depend on the case alone.
"""

import mmap
import os
import signal
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, NamedTuple, NoReturn

import psutil

from titofuzz.data.case import Case
from titofuzz.data.report import Result
from titofuzz.engine.causes import Symptom
from titofuzz.engine.cell import Cell
from titofuzz.engine.ledger import Ledger, symptom_of
from titofuzz.engine.search import Search
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial, Violation
from titofuzz.reports.own_code import SUBJECTS
from titofuzz.strategies.ladder import ladder
from titofuzz.strategies.sketch import Sketch

_LEAD = 16
"""Once the search has caught up, the scout leaves it so many cases and goes on from there."""
_MAX_GROWTH = 1_000_000_000
"""The pool watches the memory of a worker, but not of its scout."""


def can_scout(model: Model, properties: Sequence[Property]) -> bool:
    """A user's code may keep state, and must not be called from two processes."""
    is_all_ours = all(it.check.__module__.startswith("titofuzz.") for it in properties)
    return sys.platform == "linux" and is_all_ours and not any(getattr(model.spec, key) for key in SUBJECTS)


class _Sighting(NamedTuple):
    """All the effects that checking a case has, short of shrinking."""

    asserted: dict[int, list[Symptom]]
    """By the number of each cell that asserted something, its violations."""
    branches: dict[str, set[int]]
    tallies: dict[str, Counter[str]]


class ScoutedSearch(Search):
    skipped = 0
    """How many cases the scout has spared this search."""
    _scout: "_Scout | None" = None

    def run(self, sketches: Iterable[Sketch], *others: Any, **options: Any) -> list[Result]:
        sketches, dialect = list(sketches), self.model.dialect
        self._scout = _Scout(self, [*ladder(dialect), *(sketch.bind(dialect) for sketch in sketches)])
        try:
            return super().run(sketches, *others, **options)
        finally:
            self._scout.close()
            self._scout = None

    def check(self, case: Case, cells: Sequence[Cell] | None = None, **options: Any) -> None:
        sighting = self._scout.sighting_of(case) if self._scout else None
        if not sighting or cells is not None or options.get("thorough") or not self._is_old_news(sighting):
            super().check(case, cells, **options)
            return
        templates, counted = self.model.templates, sum(cell.cases for cell in self.cells)
        if any(not branches <= templates[name].reached for name, branches in sighting.branches.items()):
            options["is_new"] = True
        for number, cell in enumerate(self.cells):
            cell.foreseen = number in sighting.asserted
        super().check(case, **options)
        for cell in self.cells:
            cell.foreseen = None
        if sum(cell.cases for cell in self.cells) > counted:  # Or else the search had met this case before.
            self.skipped += 1
            for name, branches in sighting.branches.items():
                templates[name].reached.update(branches)
            for name, tally in sighting.tallies.items():
                vars(self.model).setdefault(name, Counter()).update(tally)

    def _is_old_news(self, sighting: _Sighting) -> bool:
        return bool(sighting.asserted) and all(
            self.cells[number].is_open and all(map(self.cells[number].ledger.explains, symptoms))
            for number, symptoms in sighting.asserted.items()
        )


class _Scout:
    def __init__(self, search: Search, plan: Sequence[Case]) -> None:
        """`plan` has the cases in the order in which the search will come to them."""
        self._numbers = {case.key(): number for number, case in reversed(list(enumerate(plan)))}
        self._sightings: dict[int, _Sighting] = {}
        self._progress = memoryview(mmap.mmap(-1, 8)).cast("q")
        """Shared with the scout: the number of the case that the search is on."""
        self._news, sender = Pipe(duplex=False)
        with warnings.catch_warnings(action="ignore"):  # The worker's other thread only waits on a pipe.
            self._pid = os.fork()
        if not self._pid:
            self._run_ahead(search, plan, sender.send)
        sender.close()

    def close(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        self._news.close()

    def sighting_of(self, case: Case) -> _Sighting | None:
        if (number := self._numbers.pop(case.key(), None)) is None:
            return None
        self._progress[0] = number
        with suppress(EOFError, OSError):
            while number not in self._sightings and self._news.poll():
                self._sightings.update(self._news.recv())
        return self._sightings.pop(number, None)

    def _run_ahead(self, search: Search, plan: Sequence[Case], send: Callable[[object], None]) -> NoReturn:
        try:
            process = psutil.Process()
            process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + _MAX_GROWTH,) * 2)
            search.pulse = lambda: None  # The pipe to the pool is the worker's.
            resume_at = 0
            for number, case in enumerate(plan):
                if number <= self._progress[0]:
                    resume_at = self._progress[0] + _LEAD
                elif number >= resume_at:
                    send({number: _look(search, case)})
        finally:  # Whatever went wrong, the search will meet it too.
            os._exit(0)


class _Notes(Ledger):
    """A ledger that only takes down what it is shown."""

    def __init__(self, cell: Cell) -> None:
        super().__init__(cell.property, ())
        self.symptoms: list[Symptom] = []

    def record(self, trial: Trial, violation: Violation) -> None:
        self.symptoms.append(symptom_of(trial, violation))


def _look(search: Search, case: Case) -> _Sighting:
    model, notes = search.model, [_Notes(cell) for cell in search.cells]
    model.renderer.forget()  # A render that is remembered reaches no branch.
    for template in model.templates.values():
        template.reached.clear()
    for tally in _tallies_of(model).values():
        tally.clear()
    for cell, ledger in zip(search.cells, notes, strict=True):
        cell.ledger, cell.cases = ledger, 0
    open_cells = [cell for cell in search.cells if cell.is_open]
    Search.check(search, case)
    if not all(cell.is_open for cell in open_cells):
        raise SystemExit
    asserted = {number: notes[number].symptoms for number, cell in enumerate(search.cells) if cell.cases}
    return _Sighting(asserted, {name: it.reached for name, it in model.templates.items()}, _tallies_of(model))


def _tallies_of(model: Model) -> dict[str, Counter[str]]:
    """The counts that properties keep `per_model` for their remarks."""
    return {name: fact for name, fact in vars(model).items() if isinstance(fact, Counter)}
