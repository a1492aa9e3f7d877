"""Worker processes with time and memory limits.

They are plain subprocesses, so nothing depends on `fork`, and a calling script needs no `__main__` guard.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple, Self

import psutil

from titofuzz.engine.shipping import pack
from titofuzz.engine.worker import Link
from titofuzz.errors import LimitError, TitofuzzError

Task = Callable[[Link], Any]
type _Inbox = "queue.SimpleQueue[tuple[_Worker, str, Any]]"

PATIENCE_SECONDS = 12.0
"""How long a template may run without finishing a case."""
LOADING_SECONDS = 600.0
MAX_MEMORY = 1_300_000_000
"""A template can take another 100 MB between two looks, and a worker is to stay under 1.5 GB."""
_LEAST_HEADROOM = 500_000_000
"""What a task may add in any case, where torch or a huge vocabulary has used up the allowance before it began."""
_MAX_LOADING_MEMORY = 4_000_000_000
_RETIRE_AT_MEMORY = 700_000_000
"""Tokenizers do not give all their memory back, so a worker that has grown this far is replaced between tasks."""
_POLL_SECONDS = 0.03
_PRELOAD = "from transformers import AutoTokenizer; import titofuzz.engine.job"
_ENVIRONMENT = {
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
    "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


class WorkerDiedError(TitofuzzError):
    """Something other than the pool ended a worker."""


class Event(NamedTuple):
    task: int
    kind: Literal["news", "done", "failed"]
    payload: Any
    """What the task sent or returned, or a `TitofuzzError`."""


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, psutil.virtual_memory().available // 1_500_000_000))


class _Worker:
    def __init__(self, inbox: _Inbox, preload: str) -> None:
        start = f"import sys; sys.path[:] = {sys.path!r}; from titofuzz.engine.worker import main; main({preload!r})"
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", start],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ENVIRONMENT,
            start_new_session=os.name == "posix",
        )
        self.task: int | None = None
        self.activity, self.patience, self.heard = "loading", LOADING_SECONDS, time.monotonic()
        self.allowance = _MAX_LOADING_MEMORY
        self.busy = False
        """Unlike `task`, this follows the worker and not the caller, who may leave the inbox unread for long."""
        self.stopped_for: str | None = None
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()
        threading.Thread(target=self._watch, args=(inbox,), daemon=True).start()

    def _listen(self, inbox: _Inbox) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                kind, payload = pickle.load(pipe)
                self.heard = time.monotonic()
                if kind == "begin":
                    self.activity, self.patience = payload
                    self.allowance = min(_MAX_LOADING_MEMORY, max(MAX_MEMORY, self.memory() + _LEAST_HEADROOM))
                elif kind != "pulse":
                    self.busy = kind == "news"
                    inbox.put((self, kind, payload))
        inbox.put((self, "ended", None))

    def _watch(self, inbox: _Inbox) -> None:
        while self.process.returncode is None:
            if self.busy and (reason := self.overrun()):
                self.stopped_for = reason
                self.process.kill()
                inbox.put((self, "ended", None))  # A child of the worker may be holding its pipe open.
                return
            time.sleep(_POLL_SECONDS)

    def start(self, number: int, task: Task) -> None:
        assert self.process.stdin is not None
        packed = pack(task)
        self.task, self.activity, self.patience, self.heard = number, "loading", LOADING_SECONDS, time.monotonic()
        self.allowance, self.busy = _MAX_LOADING_MEMORY, True
        with suppress(OSError):  # Its end is then reported by the listener.
            self.process.stdin.write(pickle.dumps(packed))
            self.process.stdin.flush()

    def memory(self) -> int:
        try:
            return int(psutil.Process(self.process.pid).memory_info().rss)
        except psutil.Error:
            return 0

    def overrun(self) -> str | None:
        if time.monotonic() - self.heard > self.patience:
            return f"{self.activity} was stopped after {self.patience:.0f} s without finishing"
        if self.memory() > self.allowance:
            return f"{self.activity} was stopped for using more than {self.allowance / 1e9:.1f} GB of memory"
        return None

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            assert self.process.stdin is not None
            self.process.stdin.close()


class Pool:
    """Workers start at once, so that importing transformers overlaps with whatever the caller does next."""

    def __init__(self, size: int, preload: str = _PRELOAD) -> None:
        self._inbox: _Inbox = queue.SimpleQueue()
        self._size, self._preload = size, preload
        self._workers = [_Worker(self._inbox, preload) for _ in range(size)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.kill()

    def call(self, task: Task) -> Any:
        """The result of one task. Raises what it raised."""
        *_, last = self.run([task])
        if last.kind == "failed":
            raise last.payload
        return last.payload

    def run(self, tasks: Iterable[Task], retire: bool = True) -> Iterator[Event]:
        """Tasks are taken as workers fall free. Each ends in exactly one event of the kind done or failed."""
        pending = enumerate(tasks)
        while True:
            while sum(it.task is not None for it in self._workers) < self._size and (job := next(pending, None)):
                self._idle_worker().start(*job)
            if all(worker.task is None for worker in self._workers):
                return
            with suppress(queue.Empty):  # Without a timeout, Windows would not let Ctrl-C through.
                yield from self._handle(*self._inbox.get(timeout=0.5), retire)

    def _idle_worker(self) -> _Worker:
        if all(worker.task is not None for worker in self._workers):
            self._workers.append(_Worker(self._inbox, self._preload))
        return next(worker for worker in self._workers if worker.task is None)

    def _handle(self, worker: _Worker, kind: Any, payload: Any, retire: bool) -> Iterator[Event]:
        if worker not in self._workers:
            return
        task = worker.task
        if kind != "news":
            worker.task = None
        if kind == "ended" or (kind != "news" and retire and worker.memory() > _RETIRE_AT_MEMORY):
            worker.kill()
            self._workers.remove(worker)
        if kind == "ended" and worker.stopped_for:
            kind, payload = "failed", LimitError(worker.stopped_for)
        elif kind == "ended":
            kind, payload = "failed", WorkerDiedError(f"the worker process died (status {worker.process.returncode})")
        if task is not None:
            yield Event(task, kind, payload)
