"""A pool of worker processes, each held to a time and a memory limit."""

import io
import os
import pickle
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any, Literal, NamedTuple, Self

import cloudpickle
import psutil

from titofuzz.engine.processes import ENGINE, start_worker, surroundings
from titofuzz.engine.worker import Link
from titofuzz.errors import LimitError, TitofuzzError, UsageError, first_line
from titofuzz.limits import PATIENCE_SECONDS as PATIENCE_SECONDS
from titofuzz.limits import overrun

Task = Callable[[Link], Any]
type _Inbox = queue.SimpleQueue[tuple[_Worker, str, Any]]

LOADING_SECONDS = 120.0
MAX_MEMORY = 1_300_000_000
"""A template can take another 100 MB between two looks, and a worker is to stay under 1.5 GB."""
_LEAST_HEADROOM = 500_000_000
"""What a task may add in any case, where torch or a huge vocabulary has used up the allowance before it began."""
_MAX_LOADING_MEMORY = 4_000_000_000
_RETIRE_AT_MEMORY = 700_000_000
"""Tokenizers do not give all their memory back, so a worker that has grown this far is replaced between tasks."""
_POLL_SECONDS = 0.03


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


class _Meter:
    """What a process has used. Time is counted from the last `reset`."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)
        self._looked, self._total = time.monotonic(), 0.0
        self.computed = self.waited = 0.0

    def reset(self) -> None:
        self.computed = self.waited = 0.0

    def look(self) -> None:
        status, total, now = self._process.status(), sum(self._process.cpu_times()[:2]), time.monotonic()
        if status == psutil.STATUS_ZOMBIE:
            raise psutil.ZombieProcess(self._process.pid)
        # Only Linux tells a process that waits for a processor from one that waits for something else.
        is_held_up = status == psutil.STATUS_STOPPED or (psutil.LINUX and status == psutil.STATUS_RUNNING)
        if total == self._total and not is_held_up:
            self.waited += min(now - self._looked, 1)  # After a longer gap it is this process that was suspended.
        self.computed += total - self._total
        self._looked, self._total = now, total

    def memory(self) -> int:
        try:
            return int(self._process.memory_info().rss)
        except psutil.Error:
            return 0

    def kill(self) -> None:
        self._process.kill()


class _Worker:
    def __init__(self, inbox: _Inbox, preload: str) -> None:
        self._process, self._inbox = start_worker(preload), inbox
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._outbox.put(surroundings())
        self._meter: _Meter | None = None
        self._killed = threading.Event()
        self._activity, self._patience, self._allowance = "loading", LOADING_SECONDS, _MAX_LOADING_MEMORY
        self._busy = False
        """Unlike `task`, this follows the worker and not the caller, who may leave the inbox unread for long."""
        self.task: int | None = None
        self.stopped_for: str | None = None
        for duty in (self._feed, self._listen):
            threading.Thread(target=duty, daemon=True).start()

    def start(self, number: int, task: Task) -> None:
        packed = pack(task)
        self._activity, self._patience, self._allowance = "loading", LOADING_SECONDS, _MAX_LOADING_MEMORY
        if self._meter:
            self._meter.reset()
        self.task, self._busy = number, True
        self._outbox.put(packed)

    def memory(self) -> int:
        return self._meter.memory() if self._meter else 0

    def kill(self) -> int | None:
        """Gives the exit status."""
        self._killed.set()
        self._outbox.put(None)
        return self._process.stop()

    def _feed(self) -> None:
        """On a thread, since a worker that is still importing would hold up the caller."""
        with suppress(OSError), self._process.requests as pipe:  # A dead worker is reported by `_listen`.
            while request := self._outbox.get():
                pipe.write(pickle.dumps(request))
                pipe.flush()

    def _listen(self) -> None:
        with self._process.answers as pipe, suppress(EOFError, pickle.UnpicklingError, psutil.Error):
            if pid := self._process.pid():
                self._meter = meter = _Meter(pid)
                threading.Thread(target=self._watch, args=(meter,), daemon=True).start()
            while pid:
                kind, payload = pickle.load(pipe)
                meter.reset()
                if kind == "begin":
                    self._activity, self._patience = payload
                    self._allowance = min(_MAX_LOADING_MEMORY, max(MAX_MEMORY, meter.memory() + _LEAST_HEADROOM))
                elif kind != "pulse":
                    self._busy = kind == "news"
                    self._inbox.put((self, kind, payload))
        self._inbox.put((self, "ended", None))

    def _watch(self, meter: _Meter) -> None:
        with suppress(psutil.Error):
            while not self.stopped_for and not self._killed.wait(_POLL_SECONDS):
                meter.look()
                if self._busy and (reason := self._overrun(meter)):
                    self.stopped_for = f"{self._activity} was stopped {reason}"
                    meter.kill()
        self._inbox.put((self, "ended", None))  # A child of the worker may be holding its pipe open.

    def _overrun(self, meter: _Meter) -> str | None:
        if passed := overrun(self._patience, meter.computed, meter.waited):
            return f"after {passed} without finishing"
        if meter.memory() > self._allowance:
            return f"for using more than {self._allowance / 1e9:.1f} GB of memory"
        return None


class Pool:
    """Workers start at once, so that importing transformers overlaps with whatever the caller does next."""

    def __init__(self, size: int, preload: str = ENGINE) -> None:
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
            status = worker.kill()
            self._workers.remove(worker)
        if kind == "ended" and worker.stopped_for:
            kind, payload = "failed", LimitError(worker.stopped_for)
        elif kind == "ended":
            kind, payload = "failed", WorkerDiedError(f"the worker process died (status {status})")
        if task is not None:
            yield Event(task, kind, payload)


def pack(task: object) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(task)
    except Exception as error:
        raise UsageError(
            f"your function cannot be sent to a worker process ({first_line(error)}); "
            "create that object inside the function, or move the function to a module that can be imported"
        ) from None
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, FunctionType | type) and (module := sys.modules.get(value.__module__)):
            _ship_if_out_of_reach(module)
        return super().reducer_override(value)


@cache
def _ship_if_out_of_reach(module: ModuleType) -> None:
    """pytest loads conftest.py and test files by path, under names that lead nowhere or to another file."""
    name, file = module.__name__, getattr(module, "__file__", None)
    if file and not name.startswith("titofuzz"):
        found = _find_afresh(name)
        if name.rpartition(".")[2] == "conftest" or not found or found.origin not in (file, "frozen"):
            with suppress(ValueError):  # It is listed under another name, and then cloudpickle ships it anyway.
                cloudpickle.register_pickle_by_value(module)


def _find_afresh(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec` would answer from `sys.modules`, which the worker does not share."""
    parent, path = name.rpartition(".")[0], None
    if parent:
        package = _find_afresh(parent)
        if not package or package.submodule_search_locations is None:
            return None
        path = list(package.submodule_search_locations)
    return next(filter(None, (finder.find_spec(name, path) for finder in sys.meta_path)), None)
