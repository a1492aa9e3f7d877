"""llama.cpp's server: the user's own, or one that is started here on a model without weights."""

import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from titofuzz.data.case import to_json
from titofuzz.data.engine_choice import LLAMA_CPP
from titofuzz.models.gguf_file import GgufFile, read_gguf
from titofuzz.models.gguf_stub import NO_TOKEN, write_stub
from titofuzz.subjects.engines.http import DEADLINE_SECONDS, Client, DisconnectedError, curl
from titofuzz.subjects.engines.protocol import Engine, EngineError, Prompt, Request, is_id_list

_PROGRAM, _PATH, _KEY = "llama-server", "/apply-template", "LLAMA_API_KEY"
_INSTALL = "install llama.cpp, as with `conda install -c conda-forge llama.cpp` or `brew install llama.cpp`"
_OPTIONS = "--host 127.0.0.1 --jinja -c 256 -np 1 -t 1 --device none --no-warmup --no-mmap --offline"
_FLAGS = {"variable": "--chat-template-kwargs {json}"}
_MAX_RESTARTS = 100
"""Shrinking a request that crashes the server takes a few dozen."""
_AT_ONCE = 2
"""The server works out a parser for the template on every request, which takes most of a search's time."""
_ERROR_IN_LOG = re.compile(r"(?:error|assert\w*)\b.*", re.IGNORECASE)


class RemoteLlamaCpp(Engine):
    name, flags = LLAMA_CPP, _FLAGS

    def __init__(self, url: str, compares_ids: bool, key: str | None = None) -> None:
        self._client = Client(self.name, url, _KEY, f"start it with `{_PROGRAM} -m MODEL.gguf --jinja`", key)
        self._compares_ids = compares_ids
        self.properties = self._client.fetch("/props")
        if "build_info" not in self.properties:
            raise self._client.unexpected("/props")
        self.version = str(self.properties["build_info"])[:40]
        self.special_tokens = {name: str(self.properties.get(name, "")) for name in ("bos_token", "eos_token")}
        # The server takes BOS off the template's text where its tokenizer is going to add one.
        added, bare = (self._tokenize("a", add_special) for add_special in (True, False))
        has_bos = len(added) > len(bare) and added[: len(bare)] != bare
        self._bos = self.special_tokens["bos_token"] * has_bos
        self._eos = self.special_tokens["eos_token"] * (len(added) > len(bare) + has_bos)

    def prompt(self, request: Request) -> Prompt:
        answer = self._client.send(_PATH, request)
        if answer.error:
            return Prompt(error=_gist(answer.error))
        text = answer.body.get("prompt")
        if not isinstance(text, str):
            raise self._client.unexpected(_PATH)
        return Prompt(self._bos + text + self._eos, self._tokenize(text, True) if self._compares_ids else None)

    def commands(self, request: Request) -> list[str]:
        return [self._client.curl(_PATH, request)]

    def close(self) -> None:
        self._client.close()

    def _tokenize(self, text: str, add_special: bool) -> list[int]:
        body = {"content": text, "add_special": add_special, "parse_special": True}
        ids: Any = self._client.fetch("/tokenize", body).get("tokens")
        if not is_id_list(ids):
            raise self._client.unexpected("/tokenize")
        return list(ids)


class OwnLlamaCpp(Engine):
    """Serves the template on a stub: the vocabulary of a GGUF file, or else bytes, and a few zeros for weights."""

    name, flags = LLAMA_CPP, _FLAGS

    def __init__(self, tokenizer: Any, file: Path | None, keeps_template: bool, compares_ids: bool) -> None:
        """With `keeps_template`, the file's own template is served and not the tokenizer's."""
        self._program = shutil.which(_PROGRAM)
        if not self._program:
            raise EngineError(f"{_PROGRAM} is not on the PATH; {_INSTALL}")
        self._tokenizer, self._file = tokenizer, file
        self._export: GgufFile | None = read_gguf(file) if file else None
        self._compares_ids = compares_ids and self._export is not None and self._export.has_vocabulary
        self._templates = self._export.templates if self._export and keeps_template else tokenizer.chat_template
        self._restarts = 0
        self._load_error: str | None = None
        try:
            self._server = self._start(self._templates)
        except _ExitedError:
            # The template is at fault if the server starts on a trivial one, and then fails on this one again.
            self._server = self._start("{{ messages[0].content }}")
            self._server.stop()
            try:
                self._server = self._start(self._templates)
            except _ExitedError as error:
                self._load_error = f"it does not load the template: {error.cause}"
        self.version = self._server.api.version
        self.special_tokens = {name: it.replace(NO_TOKEN, "") for name, it in self._server.api.special_tokens.items()}

    def expect(self, requests: Iterable[Request]) -> None:
        for request in () if self._load_error else requests:
            self._server.begin(request)

    def prompt(self, request: Request) -> Prompt:
        if self._load_error:
            return Prompt(error=self._load_error)
        cause = ""
        # A server can be killed from outside, so a request is blamed only if it ends a fresh one too.
        for _ in range(2):
            if self._server.has_exited():
                self._restart()
            try:
                prompt = self._server.prompt(request)
                return replace(prompt, text=prompt.text and prompt.text.replace(NO_TOKEN, ""))
            except DisconnectedError:
                if not self._server.has_exited(patience=5):
                    raise
                cause = self._server.last_words()
        return Prompt(error=cause, crashed=True)

    def commands(self, request: Request) -> list[str]:
        start = f"{_PROGRAM} -m {shlex.quote(self._file.name) if self._file else 'MODEL.gguf'} --jinja"
        if not self._export or self._templates != self._export.templates:
            start += " --chat-template-file chat_template.jinja"
        return [start, curl(f"http://127.0.0.1:8080{_PATH}", request)]

    def close(self) -> None:
        self._server.stop()

    def _restart(self) -> None:
        self._restarts += 1
        if self._restarts > _MAX_RESTARTS:
            raise EngineError(f"{_PROGRAM} died more than {_MAX_RESTARTS} times: {self._server.last_words()}")
        self._server.stop()
        self._server = self._start(self._templates)

    def _start(self, templates: str | dict[str, str]) -> "_Server":
        assert self._program
        # The folder goes as soon as the model is loaded, so that a killed run leaves nothing behind.
        with tempfile.TemporaryDirectory(prefix="titofuzz-") as folder:
            stub = Path(folder, "stub.gguf")
            write_stub(stub, templates, self._tokenizer, self._export)
            return _Server(self._program, stub, self._compares_ids)


class _ExitedError(EngineError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{_PROGRAM} exited as it started: {cause}; if it is old, {_INSTALL}")
        self.cause = cause


class _Server:
    """One process. It stays in the worker's process group, so it also ends when the worker is killed."""

    def __init__(self, program: str, stub: Path, compares_ids: bool) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        # Settings in the environment could make it listen elsewhere, download a model or render differently.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
        key = secrets.token_hex(16)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                [program, "-m", str(stub), "--port", str(port), *_OPTIONS.split()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment | {_KEY: key},
            )
        except OSError as error:
            self._log.close()
            raise EngineError(f"{program} does not run: {error.strerror}; {_INSTALL}") from None
        self._threads = ThreadPoolExecutor(_AT_ONCE)
        self._begun: dict[str, Future[Prompt]] = {}
        self.stop = weakref.finalize(self, _kill, self._process, self._log, self._threads)
        try:
            self.api = self._connect(f"http://127.0.0.1:{port}", compares_ids, key)
            if self.api.properties.get("model_path") != str(stub):
                raise EngineError(f"another server took the port that was meant for {_PROGRAM}; try again")
        except BaseException:
            self.stop()
            raise

    def begin(self, request: Request) -> None:
        if (key := to_json(request)) not in self._begun and not self.has_exited():
            self._begun[key] = self._threads.submit(_timed, self.api, request)

    def prompt(self, request: Request) -> Prompt:
        """What was begun ends with this process, so a request that is tried on a fresh one is alone there."""
        begun = self._begun.pop(to_json(request), None)
        return begun.result() if begun and not begun.cancel() else self.api.prompt(request)

    def has_exited(self, patience: float = 0) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        return self._process.returncode is not None

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()[-20:]
        error = next(filter(None, map(_ERROR_IN_LOG.search, lines)), None)
        return (
            f"{error[0][:200]} (status {self._process.returncode})" if error else f"status {self._process.returncode}"
        )

    def _connect(self, url: str, compares_ids: bool, key: str) -> RemoteLlamaCpp:
        deadline = time.monotonic() + DEADLINE_SECONDS / 2
        while not self.has_exited(patience=0.05):
            with suppress(DisconnectedError):
                return RemoteLlamaCpp(url, compares_ids, key)
            if time.monotonic() > deadline:
                raise EngineError(f"{_PROGRAM} did not start listening within {DEADLINE_SECONDS / 2:g} s")
        raise _ExitedError(self.last_words())


def _timed(api: RemoteLlamaCpp, request: Request) -> Prompt:
    start, prompt = datetime.now(UTC), api.prompt(request)
    return replace(prompt, asked=(start, datetime.now(UTC)))


def _kill(process: subprocess.Popen[bytes], log: Any, threads: ThreadPoolExecutor) -> None:
    threads.shutdown(wait=False, cancel_futures=True)
    process.kill()
    process.wait()
    log.close()


def _gist(error: str) -> str:
    """An error in a template comes with an excerpt and a caret between its place and its cause."""
    place, lines = re.search(r"at (line \d+), column", error), error.splitlines()
    return f"{lines[-1].removeprefix('Error: ')} ({place[1]} of the template)" if place else error
