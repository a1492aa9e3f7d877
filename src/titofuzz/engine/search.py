"""The search on one model: stored cases, the ladder, shared draws, guesses, then mutation guided by coverage."""

import time
from collections.abc import Callable, Iterable, Sequence
from random import Random

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding
from titofuzz.data.messages import is_valid
from titofuzz.data.report import Result
from titofuzz.data.spec import Settings
from titofuzz.engine.cell import Cell
from titofuzz.engine.echoes import with_echoes_marked
from titofuzz.errors import LimitError
from titofuzz.models.model import Model
from titofuzz.properties import Property, Trial
from titofuzz.strategies.deepening import saturated, widened
from titofuzz.strategies.guesses import Guesser
from titofuzz.strategies.ladder import ladder
from titofuzz.strategies.mutation import mutate
from titofuzz.strategies.sketch import Sketch
from titofuzz.strategies.traits import GUESSED

_LEAST_CASES = 20
"""With fewer, a cell is unchecked."""
_THOROUGH_RUNGS = 36
"""On the smallest cases every option is tried, so that what they show does not depend on luck."""
_GUESSES_PER_EXAMPLE = 10
_TRIES_PER_EXAMPLE = 8
_SECONDS_PER_EXAMPLE = 0.5
"""A hundred times the usual cost. Only a template that is slow on purpose gets here."""
_MAX_PARENTS = 2_000
_MAX_REMEMBERED = 2_000_000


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
        self.cells = [Cell(it, model, model.spec.uses or settings.uses, pulse) for it in properties]
        self.corpus: list[Case] = []
        """The cases that reached a branch first."""
        self._random = Random(settings.seed)
        self._seen: set[int] = set()
        self._parents: dict[Cell | None, list[Case]] = {key: [] for key in (None, *self.cells)}
        """Cases to mutate: under a cell those that it could use, under None those that reached a branch first."""
        self._deepened = 0
        self._started = time.monotonic()
        self._limit = max(60, settings.examples * _SECONDS_PER_EXAMPLE) + (settings.time or 0)
        self._used_before = time.process_time()
        model.renderer.forget()
        for template in model.templates.values():
            template.reached.clear()

    def run(
        self, sketches: Iterable[Sketch], stored: Iterable[Case] = (), carried: Iterable[Case] = ()
    ) -> list[Result]:
        """`stored` are known counterexamples, `carried` an earlier corpus. `settings.time` is this model's share."""
        for case in stored:
            self.check(case, thorough=True)
        for number, case in enumerate(ladder(self.model.dialect)):
            self.check(case, thorough=number < _THOROUGH_RUNGS and case.tools is None)
        for cell in self.cells:
            for case in cell.property.own_cases(self.model) if cell.is_open and cell.property.own_cases else ():
                self.check(case, [cell], thorough=True)
        self._deepen()
        for case in carried:
            self._keep_if_new(case)
        for sketch in sketches:
            self.check(sketch.bind(self.model.dialect))
        self._deepen()
        self._guess(self.settings.examples * _GUESSES_PER_EXAMPLE)
        for _ in range(self.settings.examples // 3):
            self._mutate(self.cells)
            self._deepen()
        self._fill_up()
        if self.settings.time:
            self._fuzz_until(self._started + self.settings.time)
        self._cross_check()
        return self.results(min(_LEAST_CASES, self.settings.examples))

    def results(self, least_cases: int = 1) -> list[Result]:
        return with_echoes_marked(
            [cell.result(1 if cell.property.is_exhaustive else least_cases) for cell in self.cells], self.model
        )

    def check(
        self,
        case: Case,
        cells: Sequence[Cell] | None = None,
        *,
        thorough: bool = False,
        is_new: bool = False,
        is_bulky: bool = False,
    ) -> None:
        # A case that only some cells saw is still new to the others.
        key = hash((case.key(), cells[0] if cells and thorough else None))
        if key in self._seen or not is_valid(case):
            return
        if len(self._seen) < _MAX_REMEMBERED:
            self._seen.add(key)
        self.pulse()
        if time.process_time() - self._used_before > self._limit:
            raise LimitError(
                f"the template is too slow: the search took more than {self._limit:.0f} s of processor time"
            )
        reached = self.model.branches_reached()
        trial = Trial(self.model, case, thorough=thorough)
        can_breed = trial.is_supported and GUESSED not in trial.traits
        for cell in self.cells if cells is None else cells:
            if not cell.is_open or not (cell.property.any_feature or trial.is_supported):
                continue
            if cell.property.is_exhaustive:
                if thorough:  # Its own cases are, and so are stored counterexamples.
                    cell.check(trial, self.on_finding)
            elif cell.check(trial, self.on_finding) and can_breed and not is_bulky:
                self._keep(self._parents[cell], case)
        if is_new or self.model.branches_reached() > reached:
            self.corpus.append(case)
            if can_breed:
                self._parents[None].append(case)

    def _cross_check(self) -> None:
        """One property's counterexample often breaks another. A baseline would replay it, so find that out now."""
        for finding in [finding for cell in self.cells for finding in cell.ledger.findings()]:
            for case in filter(None, (finding.case, finding.twin)):
                own = {name: value for name, value in case.kwargs.items() if name not in self.model.kwargs}
                self.check(Case(case.messages, case.tools, own), thorough=True)

    def _deepen(self) -> None:
        """Follows up each case that reached a new branch, and in turn those of its follow-ups that do."""
        firsts, dialect = self._parents[None], self.model.dialect
        while self._deepened < len(firsts):
            case = firsts[self._deepened]
            self._deepened += 1
            for harder in saturated(case, dialect):
                self.check(harder, is_bulky=True)
            for wider in widened(case, dialect):
                self._keep_if_new(wider)

    def _keep(self, parents: list[Case], case: Case) -> None:
        if len(parents) < _MAX_PARENTS:
            parents.append(case)
        else:
            parents[self._random.randrange(_MAX_PARENTS)] = case

    def _mutate(self, cells: Sequence[Cell], guided: bool = True) -> None:
        """Half of the parents come from the cases that reached new branches."""
        random = self._random
        usable = [parents for cell in cells if (parents := self._parents[cell])]
        if usable:
            pools = [random.choice(usable), self._parents[None] if guided else []]
            case, mate = (random.choice(random.choice(pools) or pools[0]) for _ in range(2))
            self.check(mutate(case, mate, self.model.dialect, random), cells)

    def _fill_up(self) -> None:
        """Cells that few cases apply to get mutants of those that did."""
        for _ in range(self.settings.examples * _TRIES_PER_EXAMPLE):
            short = [
                cell
                for cell in self.cells
                if cell.is_open and self._parents[cell] and cell.cases < self.settings.examples
            ]
            if not short:
                return
            self._mutate(short, guided=False)

    def _guess(self, budget: int) -> None:
        model, guesser = self.model, Guesser(self.model)
        total = sum(len(template.branches) for template in model.templates.values())
        pending = sorted(self.corpus, key=lambda case: -len(case.key()))
        while pending and budget > 0 and model.branches_reached() < total:
            for guess in guesser.around(pending.pop()):
                budget -= 1
                if self._keep_if_new(guess):
                    pending.append(guess)

    def _keep_if_new(self, case: Case) -> bool:
        """Only renders the case, unless that reaches a new branch. Then it is kept, and checked if it is valid."""
        self.pulse()
        reached = self.model.branches_reached()
        self.model.renderer.render_afresh(case, True)
        if self.model.branches_reached() == reached:
            return False
        self.check(case, is_new=True)
        if not self.corpus or self.corpus[-1] is not case:
            self.corpus.append(case)
        return True

    def _fuzz_until(self, deadline: float) -> None:
        self._guess(self.settings.examples * _GUESSES_PER_EXAMPLE * 10)
        while time.monotonic() < deadline and any(self._parents[cell] and cell.is_open for cell in self.cells):
            self._mutate(self.cells)
            self._deepen()
