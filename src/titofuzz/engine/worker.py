"""The process in which untrusted templates run. It takes pickled tasks from one pipe and answers on another."""

import os
import pickle
import queue
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any, NoReturn

from titofuzz.errors import TitofuzzError, first_line

_PULSE_SECONDS = 0.25


class Link:
    """A task's line to the process that started it."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._pipe = pipe
        self._last_pulse = 0.0

    def send(self, news: Any) -> None:
        self.write("news", news)

    def pulse(self) -> None:
        """Say that the task is getting on. One that goes silent for too long is killed."""
        if time.monotonic() - self._last_pulse > _PULSE_SECONDS:
            self.write("pulse", None)

    def begin(self, activity: str, patience: float) -> None:
        """Name what runs from now on, and how many seconds of processor time it may use without a pulse."""
        self.write("begin", (activity, patience))

    def write(self, kind: str, payload: Any) -> None:
        self._last_pulse = time.monotonic()
        with suppress(OSError, ValueError):  # A worker is killed, so what a user's function printed would be lost.
            sys.stdout.flush()
        self._pipe.write(pickle.dumps((kind, payload)))
        self._pipe.flush()


def work(requests: int, answers: int) -> NoReturn:
    for descriptor in (requests, answers):
        os.set_inheritable(descriptor, False)
    link = Link(os.fdopen(answers, "wb"))
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(requests, "rb"), tasks), daemon=True).start()
    folder, sys.path[:], environment = pickle.loads(tasks.get())
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    while True:
        task = tasks.get()
        try:
            link.write("done", pickle.loads(task)(link))
        except TitofuzzError as error:
            link.write("failed", error)
        except MemoryError:
            link.write("failed", TitofuzzError("it ran out of memory"))
        except (Exception, SystemExit) as error:
            link.write("failed", TitofuzzError(f"unexpected {type(error).__name__}: {first_line(error)}"))
            if os.environ.get("TITOFUZZ_DEBUG"):
                sys.excepthook(type(error), error, error.__traceback__)


def _listen(requests: IO[bytes], tasks: "queue.SimpleQueue[bytes]") -> None:
    """When the parent goes away, so does the worker, even if no fork server is there to kill it."""
    try:
        while True:
            tasks.put(pickle.load(requests))
    finally:
        os._exit(0)
