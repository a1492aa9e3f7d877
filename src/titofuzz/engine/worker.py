"""The process in which untrusted templates run. It takes pickled tasks on stdin and answers on stdout."""

import gc
import os
import pickle
import queue
import signal
import sys
import threading
import time
from typing import IO, Any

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
        """Name what runs from now on, and how many seconds it may go without a pulse."""
        self.write("begin", (activity, patience))

    def write(self, kind: str, payload: Any) -> None:
        self._last_pulse = time.monotonic()
        self._pipe.write(pickle.dumps((kind, payload)))
        self._pipe.flush()


def main(preload: str) -> None:
    # The pipes move out of the way, so that a `print` or `input` in a user's function cannot reach them.
    requests, link = os.fdopen(os.dup(0), "rb"), Link(os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, tasks), daemon=True).start()
    # Only now, or handing over the first task would hold up the parent, and with it the other workers' findings.
    gc.disable()
    exec(preload, {})
    gc.freeze()  # Or every collection would walk all of transformers.
    gc.enable()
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
    """When the parent goes away, so does the worker, even in the middle of an endless template."""
    try:
        while True:
            tasks.put(pickle.load(requests))
    finally:
        os._exit(0)
