"""A polite client for a server that may be in use: one request at a time, a deadline, and back-off."""

import json
import os
import shlex
import time
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.exceptions import HTTPError, InvalidHeader, NewConnectionError, ProtocolError, SSLError

from titofuzz.data.engine_choice import without_credentials
from titofuzz.subjects.engines.protocol import EngineError

DEADLINE_SECONDS = 30.0
"""For one request, with its retries. A worker may wait for twice as long."""
MAX_ANSWER_BYTES = 20_000_000
_FIRST_PAUSE_SECONDS = 0.25
_MAX_CONNECTIONS = 4
"""Only a server that titofuzz has started gets more than one."""
_BUSY = (429, 503)
_ABOUT_THE_REQUEST = (400, 422, 500, 501)
"""llama.cpp answers 500 when a template raises."""


class DisconnectedError(EngineError):
    """Nothing listens, or the connection broke."""


class Answer(NamedTuple):
    body: dict[str, Any]
    error: str | None = None
    """Why the server refused this request."""


class Client:
    """It follows no redirect and uses no proxy, so requests and keys go to the given address alone."""

    def __init__(self, engine: str, url: str, key_variable: str, advice: str, key: str | None = None) -> None:
        """`advice` says how to start such a server. Without `key`, it is read from the environment."""
        self.url = without_credentials(url).rstrip("/").removesuffix("/v1")
        self._who, self._advice, self._key_variable = f"{engine} at {self.url}", advice, key_variable
        self._headers = {"Content-Type": "application/json"}
        self._secrets: list[str] = []
        self._curl_login: str | None = None
        parts, key = urlsplit(url), key or os.environ.get(key_variable, "").strip()
        if parts.username or parts.password:
            user, password = unquote(parts.username or ""), unquote(parts.password or "")
            login = urllib3.make_headers(basic_auth=f"{user}:{password}", basic_auth_encoding="utf-8")
            self._headers |= login
            self._secrets, self._curl_login = [login["authorization"].split()[1], password or user], "-u USER"
        elif key:
            if not (key.isascii() and key.isprintable()):
                raise EngineError(f"{key_variable} holds characters that an HTTP header cannot")
            self._headers["Authorization"] = f"Bearer {key}"
            self._secrets, self._curl_login = [key], f'-H "Authorization: Bearer ${key_variable}"'
        self._pool = urllib3.PoolManager(num_pools=1, maxsize=_MAX_CONNECTIONS, retries=False)

    def send(self, path: str, body: dict[str, Any] | None = None) -> Answer:
        """A POST, or without a body a GET."""
        deadline, pause = time.monotonic() + DEADLINE_SECONDS, _FIRST_PAUSE_SECONDS
        while True:
            response, data = self._exchange(path, body, deadline)
            if response.status not in _BUSY:
                return self._answer(path, response.status, data)
            wait = max(pause, _retry_after(response))
            if time.monotonic() + wait >= deadline:
                raise EngineError(f"{self._who} is too busy ({response.status}); try again later, or with --jobs 1")
            time.sleep(wait)
            pause *= 2

    def fetch(self, path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
        """For a request that a working server has no reason to refuse."""
        answer = self.send(path, body)
        if answer.error:
            raise EngineError(f"{self._who} refuses {path}: {answer.error}")
        return answer.body

    def unexpected(self, path: str) -> EngineError:
        return EngineError(f"{self._who} gave an unexpected answer to {path}; {self._advice}")

    def curl(self, path: str, body: dict[str, Any]) -> str:
        return curl(self.url + path, body, self._curl_login)

    def close(self) -> None:
        self._pool.clear()

    def _exchange(
        self, path: str, body: dict[str, Any] | None, deadline: float, may_be_stale: bool = True
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        too_slow = EngineError(f"{self._who} did not answer within {DEADLINE_SECONDS:g} s")
        try:
            response = self._pool.request(
                "GET" if body is None else "POST",
                self.url + path,
                body=None if body is None else json.dumps(body).encode(),
                headers=self._headers,
                timeout=urllib3.Timeout(total=max(0.01, deadline - time.monotonic())),
                redirect=False,
                preload_content=False,
            )
            data = bytearray()
            # The socket's own time-out starts anew with each byte, so a trickle would never reach it.
            while chunk := response.read1(1 << 16):
                data += chunk
                if time.monotonic() > deadline or len(data) > MAX_ANSWER_BYTES:
                    response.close()
                    raise too_slow if len(data) <= MAX_ANSWER_BYTES else self.unexpected(path)
            response.release_conn()
            return response, bytes(data)
        except NewConnectionError:
            raise DisconnectedError(f"{self._who} cannot be reached; {self._advice}") from None
        except urllib3.exceptions.TimeoutError:
            raise too_slow from None
        except SSLError as error:
            raise EngineError(f"no TLS connection to {self._who}: {error}") from None
        except HTTPError as error:
            # A server may close a kept connection just as it is used again. No request here changes anything.
            if may_be_stale and isinstance(error, ProtocolError):
                return self._exchange(path, body, deadline, may_be_stale=False)
            raise DisconnectedError(f"{self._who} broke off the connection; {self._advice}") from None

    def _answer(self, path: str, status: int, data: bytes) -> Answer:
        if status in (401, 403):
            problem = "refuses the credentials" if self._secrets else "wants a key"
            raise EngineError(f"{self._who} {problem} ({status}); set {self._key_variable}")
        if status != 200 and status not in _ABOUT_THE_REQUEST:
            raise EngineError(f"{self._who} answered {status} to {path}; {self._advice}")
        try:
            body = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):  # Such as a proxy's error page.
            raise self.unexpected(path)
        if status == 200:
            return Answer(body)
        error = body.get("error", body)
        message = str(error.get("message", error) if isinstance(error, dict) else error)
        for secret in self._secrets:
            message = message.replace(secret, "***")
        return Answer(body, message.strip() or f"status {status}")


def curl(url: str, body: dict[str, Any], login: str | None = None) -> str:
    """The JSON is all ASCII, so the command survives any terminal."""
    start = shlex.join(["curl", "-s", url, "-H", "Content-Type: application/json"])
    return " ".join(filter(None, (start, login, "-d", shlex.quote(json.dumps(body)))))


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    try:
        return urllib3.Retry().get_retry_after(response) or 0
    except InvalidHeader:
        return 0
