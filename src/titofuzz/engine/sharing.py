"""Lets the search on one model use a second core, without changing what it finds.

Once the cases are chosen, the worker forks a partner. Each of the two claims one cell at a time and finishes it. A cell
depends on no other, so it does not matter who had which.
"""

import os
import signal
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing import Pipe
from typing import Any

import psutil

from titofuzz.data.case import Case
from titofuzz.data.report import Result
from titofuzz.engine.cell import Cell
from titofuzz.engine.search import Search
from titofuzz.limits import PATIENCE_SECONDS
from titofuzz.models.model import Model
from titofuzz.properties import Property
from titofuzz.reports.own_code import SUBJECTS
from titofuzz.strategies.sketch import Sketch

_MAX_GROWTH = 1_000_000_000
"""The pool watches the memory of a worker, but not of its partner."""


def can_share(model: Model, properties: Sequence[Property]) -> bool:
    """A user's code may hold threads or connections, which do not survive a fork."""
    is_all_ours = all(it.check.__module__.startswith("titofuzz.") for it in properties)
    has_subject = any(getattr(model.spec, key) for key in SUBJECTS)
    return sys.platform == "linux" and len(properties) > 1 and is_all_ours and not has_subject


class _PartnerLostError(BaseException):
    """Not an `Exception`, which would count as the failure of the property that was running."""


class SharedSearch(Search):
    _pid: int | None = None
    """The partner's, and 0 in the partner."""

    def run(
        self, sketches: Iterable[Sketch], stored: Iterable[Case] = (), carried: Iterable[Case] = ()
    ) -> list[Result]:
        inputs, pulse = (list(sketches), list(stored), list(carried)), self.pulse
        try:
            return super().run(*inputs)
        except _PartnerLostError:
            pass
        finally:
            self._part()
        # Whatever ended the partner, a search of one process will meet it too, and the pool can report it.
        alone = Search(self.model, [cell.property for cell in self.cells], self.settings, self.on_finding, pulse)
        self.explorer = alone.explorer
        return alone.run(*inputs)

    def _claimed(self) -> Iterator[Cell]:
        queue, inlet = os.pipe()
        slowest_first = sorted(range(len(self.cells)), key=lambda number: not self.cells[number].property.is_costly)
        os.write(inlet, bytes(slowest_first))
        os.close(inlet)
        with open(queue, "rb", buffering=0) as numbers:
            self._fork()
            while number := numbers.read(1):
                yield self.cells[number[0]]

    def _gathered[Value](self, own: dict[Cell, Value]) -> list[Value]:
        values = {number: own[cell] for number, cell in enumerate(self.cells) if cell in own}
        if not self._pid:
            self._line.send(("values", values))
            gathered: list[Value] = self._line.recv()
            return gathered
        while not self._inbox:
            self._listen(PATIENCE_SECONDS)
            self._own_pulse()
        gathered = [value for _, value in sorted((values | self._inbox.pop()).items())]
        try:
            self._line.send(gathered)
        except OSError:
            raise _PartnerLostError from None
        return gathered

    def _fork(self) -> None:
        self._inbox: list[dict[int, Any]] = []
        self._line, far_end = Pipe()
        with warnings.catch_warnings(action="ignore"):  # The worker's other thread only waits on a pipe.
            self._pid = os.fork()
        if self._pid:
            far_end.close()
            self._own_pulse, self.pulse = self.pulse, self._pulse_and_listen
            return
        self._line.close()
        self._line, self._used_before = far_end, 0
        self.pulse = lambda: far_end.send(("pulse", None))  # The pipe to the pool is the worker's.
        self.on_finding = lambda *found: far_end.send(("finding", found))
        process = psutil.Process()
        process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + _MAX_GROWTH,) * 2)

    def _pulse_and_listen(self) -> None:
        self._own_pulse()
        while self._line.poll():
            self._listen(0)

    def _listen(self, patience: float) -> None:
        try:
            if not self._line.poll(patience):
                raise _PartnerLostError
            kind, payload = self._line.recv()
        except (EOFError, OSError):
            raise _PartnerLostError from None
        if kind == "finding":
            self.on_finding(*payload)
        elif kind == "values":
            self._inbox.append(payload)

    def _part(self) -> None:
        if self._pid == 0:
            os._exit(0)
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._line.close()
            self._pid, self.pulse = None, self._own_pulse
