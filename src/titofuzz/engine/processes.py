"""Starts and stops worker processes.

On POSIX they are forked from a server, which is a fresh interpreter that stays until this process ends. So the slow
imports are paid once, and the caller, which may hold threads and a GPU, is never forked. The server also kills each
worker whose owner has gone, which a worker that is stuck in C code could not do for itself.

`multiprocessing` has such a server too, but it runs the caller's script again, and cannot be given an environment.
"""

import atexit
import gc
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, NoReturn, Protocol

ENGINE = "from transformers import AutoTokenizer, TokenizersBackend; import titofuzz.engine.job"
"""What a worker that loads models needs."""
DRAWING = "import titofuzz.engine.draws, titofuzz.strategies.conversations"
"""What a worker that draws cases needs. It is ready long before the others."""
_ENVIRONMENT = {
    "TOKENIZERS_PARALLELISM": "false",
    "TRANSFORMERS_VERBOSITY": "error",
    "TRANSFORMERS_NO_ADVISORY_WARNINGS": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_VERBOSITY": "error",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}
_READ_ON_IMPORT = ("HF_", "HUGGING", "TRANSFORMERS_", "XDG_CACHE", "HOME", "PYTHON", "USE_")
"""Variables that start so are read once, by Python or a library. After a change in them a new server is needed."""
_NUMBER_BYTES = 8
_OBJECTS_PER_COLLECTION = 200_000
"""A search keeps its renders for a while, and each collection walks their ids."""


class Process(Protocol):
    requests: IO[bytes]
    answers: IO[bytes]

    def pid(self) -> int | None:
        """Waits until the process exists. None if it never will."""

    def stop(self) -> int | None:
        """Kills it, and gives its exit status if that is known."""


def start_worker(preload: str) -> Process:
    """Returns at once. The worker first reads `surroundings()` from its requests."""
    return _Forked(fork_server(preload)) if os.name == "posix" else _Spawned(preload)


def warm_up(preload: str = ENGINE) -> None:
    """Begins the workers' imports, so that they overlap with the caller's own."""
    if os.name == "posix":
        fork_server(preload)


def surroundings() -> bytes:
    """What a new process would inherit, and one that is forked from an older server has to be told."""
    return pickle.dumps((os.getcwd(), sys.path, os.environ | _ENVIRONMENT))


def _python(code: str) -> list[str]:
    return [sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; {code}"]


def _preload(code: str) -> None:
    gc.disable()
    with suppress(Exception):  # A task that needs what failed will meet the same error, and can report it.
        exec(code, {})
    if code != DRAWING:  # Hypothesis looks for the referrers of an object, and warns if they are frozen.
        gc.freeze()  # Or every collection would walk all of transformers.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.enable()


class _Spawned:
    """A plain subprocess, for systems without `fork`."""

    def __init__(self, preload: str) -> None:
        command = _python(f"from titofuzz.engine.processes import run_spawned; run_spawned({preload!r})")
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | _ENVIRONMENT)
        assert self._process.stdin and self._process.stdout
        self.requests, self.answers = self._process.stdin, self._process.stdout

    def pid(self) -> int:
        return self._process.pid

    def stop(self) -> int:
        self._process.kill()
        return self._process.wait()


def run_spawned(preload: str) -> NoReturn:
    from titofuzz.engine.worker import work

    # The pipes move out of the way, so that a `print` or `input` in a user's function cannot reach them.
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _preload(preload)
    work(requests, answers)


class _Forked:
    """Its lifeline is a socket to the server, which sends the pid, and the exit status once this end is shut."""

    def __init__(self, server: "_ForkServer") -> None:
        (read_requests, write_requests), (read_answers, write_answers) = os.pipe(), os.pipe()
        self.requests: IO[bytes] = os.fdopen(write_requests, "wb")
        self.answers: IO[bytes] = os.fdopen(read_answers, "rb")
        self._lifeline, far_end = socket.socketpair()
        self._lifeline.settimeout(None)
        self._pid: int | None = None
        with far_end, suppress(OSError):  # If the server has died, the answers end at once.
            socket.send_fds(server.orders, [b"+"], [far_end.fileno(), read_requests, write_answers, 2])
        os.close(read_requests)
        os.close(write_answers)

    def pid(self) -> int | None:
        self._pid = self._pid or self._receive()
        return self._pid

    def stop(self) -> int | None:
        with self._lifeline:
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)
            status = self._receive() if self._pid else None
        if self._pid and status is None:  # The server has been killed.
            _kill_group(self._pid)
        return status

    def _receive(self) -> int | None:
        try:
            number = self._lifeline.recv(_NUMBER_BYTES, socket.MSG_WAITALL)
        except OSError:
            return None
        return int.from_bytes(number, signed=True) if number else None


class _ForkServer:
    def __init__(self, preload: str) -> None:
        self.environment = import_environment()
        self.orders, far_end = socket.socketpair()
        with far_end:
            self._process = subprocess.Popen(
                _python(f"from titofuzz.engine.processes import serve; serve({far_end.fileno()}, {preload!r})"),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,
            )
        self._owner = os.getpid()
        atexit.register(self._kill)

    def is_alive(self) -> bool:
        """Asked of the socket, since a process that was forked from the owner cannot wait for the server."""
        with selectors.DefaultSelector() as selector:
            selector.register(self.orders, selectors.EVENT_READ)
            return not selector.select(0)

    def _kill(self) -> None:
        self.orders.close()
        if os.getpid() == self._owner:
            self._process.terminate()
            self._process.wait()


_servers: dict[str, _ForkServer] = {}


def fork_server(preload: str) -> _ForkServer:
    server = _servers.get(preload)
    if server and server.is_alive() and server.environment == import_environment():
        return server
    if server:
        server.orders.close()  # It ends with its last worker.
    _servers[preload] = _ForkServer(preload)
    return _servers[preload]


def import_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_ON_IMPORT)}


def serve(descriptor: int, preload: str) -> NoReturn:
    """The fork server. It stays on one thread and runs no task, which is what makes forking it safe."""
    from titofuzz.engine.worker import work

    # Apple's system libraries do not survive a fork, and an import may load them.
    preloads_first = sys.platform != "darwin"
    if preloads_first:
        _preload(preload)
    orders, selector = socket.socket(fileno=descriptor), selectors.PollSelector()
    orders.setblocking(True)
    selector.register(orders, selectors.EVENT_READ)

    def end_all(*_: object) -> NoReturn:
        for key in selector.get_map().values():
            if key.data:
                _kill_group(key.data)
        os._exit(0)

    signal.signal(signal.SIGTERM, end_all)
    while selector.get_map():
        (key, _), *_ = selector.select()
        if key.data:
            _kill_group(key.data)
            _tell(key.fd, os.waitstatus_to_exitcode(os.waitpid(key.data, 0)[1]))
            os.close(selector.unregister(key.fd).fd)
            continue
        _, descriptors, *_ = socket.recv_fds(orders, 1, 4)
        if not descriptors:
            selector.unregister(orders)
            continue
        lifeline, requests, answers, errors = descriptors
        if not (pid := os.fork()):
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            os.dup2(errors, 1)
            os.dup2(errors, 2)
            for inherited in (
                lifeline,
                errors,
                orders.detach(),
                *(it.fd for it in selector.get_map().values() if it.data),
            ):
                os.close(inherited)
            if not preloads_first:
                _preload(preload)
            work(requests, answers)
        with suppress(OSError):  # Both sides do this, since either may run first.
            os.setpgid(pid, pid)
        for handed_on in (requests, answers, errors):
            os.close(handed_on)
        selector.register(lifeline, selectors.EVENT_READ, pid)
        _tell(lifeline, pid)
    end_all()


def _tell(lifeline: int, number: int) -> None:
    with suppress(OSError):
        os.write(lifeline, number.to_bytes(_NUMBER_BYTES, signed=True))


def _kill_group(pid: int) -> None:
    """A worker, and whatever a user's function has started in it."""
    with suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
