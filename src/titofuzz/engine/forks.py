"""Work that a worker hands to a fork of itself while a core is idle. If the fork is lost, the worker does it."""

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from titofuzz.format.vocabulary import Encoder
from titofuzz.limits import PATIENCE_SECONDS
from titofuzz.models.model import Model, read_tokenizer_file

_MAX_GROWTH = 1_500_000_000
"""The pool watches the memory of a worker, but not of its forks."""


class ForkLostError(BaseException):
    """Not an `Exception`, which would count as the failure of the property that was running.

    Whatever ended the fork, the worker will meet it too when it does the same work, and the pool can then report it.
    """


class Fork:
    """Both processes go on from where it is made, each with its end of a line."""

    def __init__(self) -> None:
        ends = Pipe()
        with warnings.catch_warnings(action="ignore"):  # The worker's other thread only waits on a pipe.
            self._pid = os.fork()
        self.is_child = not self._pid
        self.line = ends[self.is_child]
        ends[not self.is_child].close()
        if self.is_child:
            with suppress(psutil.Error, OSError, ValueError):  # A lower limit may be set already.
                process = psutil.Process()
                process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + _MAX_GROWTH,) * 2)

    def receive(self) -> Any:
        with suppress(EOFError, OSError):
            if self.line.poll(PATIENCE_SECONDS):
                return self.line.recv()
        raise ForkLostError

    def end(self) -> None:
        if self.is_child:
            os._exit(0)
        os.kill(self._pid, signal.SIGKILL)
        self.line.close()
        # A large process takes a while to die.
        threading.Thread(target=os.waitpid, args=(self._pid, 0), daemon=True).start()


@contextmanager
def in_advance[Value](work: Callable[[], Value]) -> Iterator[Callable[[], Value]]:
    """Does the work in a fork, and gives a function that waits for its value."""

    def value() -> Value:
        try:
            done: Value = fork.receive()
        except ForkLostError:
            return work()
        return done

    fork = Fork()
    try:
        if fork.is_child:
            fork.line.send(work())
        else:
            yield value
    finally:
        fork.end()


class FileReader:
    """Holds tokenizer.json as `tokenizers` reads it. It loads beside transformers' own copy, which takes as long."""

    def __init__(self) -> None:
        self._fork: Fork | None = None
        self._is_lost = False

    def start(self, folder: Path) -> None:
        self._fork = fork = Fork()
        if fork.is_child:
            try:
                backend = read_tokenizer_file(folder)
                encoder_for = cache(lambda markers: Encoder(backend, markers))
                while True:
                    text, markers = fork.line.recv()
                    fork.line.send((hash(text), encoder_for(markers).encode(text)))
            finally:
                fork.end()

    def lend_to(self, model: Model) -> None:
        alone = model.encode_as_file

        def encode(text: str) -> list[int]:
            with suppress(ForkLostError, OSError):
                if self._fork and not self._is_lost:
                    self._fork.line.send((text, model.dialect.markers))
                    asked, ids = self._fork.receive()
                    if asked == hash(text):  # Or else it answers a partner that was lost.
                        return list(ids)
            self._is_lost = True
            return alone(text)

        if model.is_rebuilt:
            model.encode_as_file = encode
        else:
            self.close()

    def close(self) -> None:
        if self._fork:
            self._fork.end()
        self._fork = None
