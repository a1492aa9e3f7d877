"""Lets the search on one model use a second core, without changing what it finds.

Once the cases are chosen, the worker forks a partner. Each of the two claims one cell at a time and finishes it. A cell
depends on no other, so it does not matter who had which.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.report import Result
from titofuzz.data.spec import ModelSpec
from titofuzz.engine.cell import Cell
from titofuzz.engine.exploration import Candidate
from titofuzz.engine.forks import Fork, ForkLostError
from titofuzz.engine.search import Search
from titofuzz.properties import Property
from titofuzz.reports.own_code import has_subject
from titofuzz.strategies.sketch import Sketch


def can_share(spec: ModelSpec, properties: Sequence[Property]) -> bool:
    """A user's code may hold threads or connections, which do not survive a fork."""
    is_all_ours = all(it.check.__module__.startswith("titofuzz.") for it in properties)
    return sys.platform == "linux" and len(properties) > 1 and is_all_ours and not has_subject(spec)


class SharedSearch(Search):
    _fork: Fork | None = None

    def run(
        self, sketches: Iterable[Sketch], stored: Iterable[Case] = (), carried: Iterable[Case] = ()
    ) -> list[Result]:
        inputs, self._pulse_pool = (list(sketches), list(stored), list(carried)), self.pulse
        try:
            with suppress(ForkLostError):
                return super().run(*inputs)
        finally:
            if self._fork:
                self._fork.end()
            self._fork, self.pulse = None, self._pulse_pool
        alone = Search(self.model, [cell.property for cell in self.cells], self.settings, self.on_finding, self.pulse)
        self.explorer = alone.explorer
        return alone.run(*inputs)

    def _start(self, batches: Iterator[list[Candidate]]) -> list[Cell]:
        """Each process goes on with the later batches by itself, and gets the same ones."""
        shared, claimed = list(islice(batches, 2)), []
        queue, inlet = os.pipe()
        # Those that may be slow go first, so that neither process is left with a long one at the end.
        is_quick = [not (cell.property.is_costly or cell.property.prepare) for cell in self.cells]
        os.write(inlet, bytes(sorted(range(len(self.cells)), key=is_quick.__getitem__)))
        os.close(inlet)
        with open(queue, "rb", buffering=0) as numbers:
            self._take_partner()
            while number := numbers.read(1):
                claimed.append(cell := self.cells[number[0]])
                for batch in shared:
                    cell.work_through(batch)
        return claimed

    def _take_partner(self) -> None:
        self._fork = fork = Fork()
        self._inbox: list[dict[int, Any]] = []
        if fork.is_child:  # The pipe to the pool is the worker's.
            self._used_before = 0
            self.pulse = lambda: fork.line.send(("pulse", None))
            self.on_finding = lambda *found: fork.line.send(("finding", found))
            return

        def pulse_and_listen() -> None:
            self._pulse_pool()
            while fork.line.poll():
                self._listen(fork)

        self.pulse = pulse_and_listen

    def _gathered[Value](self, own: dict[Cell, Value]) -> list[Value]:
        assert self._fork
        fork, values = self._fork, {number: own[cell] for number, cell in enumerate(self.cells) if cell in own}
        if fork.is_child:
            fork.line.send(("values", values))
            gathered: list[Value] = fork.line.recv()
            return gathered
        while not self._inbox:
            self._listen(fork)
            self._pulse_pool()
        gathered = [value for _, value in sorted((values | self._inbox.pop()).items())]
        with suppress(OSError):  # If anything more is expected of the partner, its loss shows then.
            fork.line.send(gathered)
        return gathered

    def _listen(self, fork: Fork) -> None:
        kind, payload = fork.receive()
        if kind == "finding":
            self.on_finding(*payload)
        elif kind == "values":
            self._inbox.append(payload)
