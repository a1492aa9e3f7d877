"""The value of `--engine`."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from titofuzz.errors import UsageError

LLAMA_CPP, VLLM, MISTRAL_COMMON = "llama.cpp", "vllm", "mistral-common"
FORMS = "llama.cpp, llama.cpp=FILE.gguf, llama.cpp=URL, vllm=URL, mistral-common or MODULE:FUNCTION"

_NAMES = {"llamacpp": LLAMA_CPP, "vllm": VLLM, "mistralcommon": MISTRAL_COMMON}
_WORD = re.compile(r"[\w.-]+")
_FUNCTION = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


class EngineChoice(NamedTuple):
    name: str
    """One of the names above, or MODULE:FUNCTION."""
    url: str | None = None
    file: str | None = None

    @property
    def is_function(self) -> bool:
        return ":" in self.name


def parse_engine(text: str) -> EngineChoice:
    """No message quotes a URL, since it may hold a password."""
    given, has_target, target = (part.strip() for part in text.partition("="))
    if not has_target and _FUNCTION.fullmatch(given):
        return EngineChoice(given)
    name = _NAMES.get(re.sub(r"[-_.]", "", given.lower()))
    if name is None:
        problem = f"no engine is named {given!r}" if _WORD.fullmatch(given) else "that is no engine"
        raise UsageError(f"{problem}; give {FORMS}")
    if name == MISTRAL_COMMON and "://" in target:
        raise UsageError("mistral-common runs in this process; give it a tokenizer file or nothing, not a URL")
    if name == MISTRAL_COMMON or (name == LLAMA_CPP and not has_target):
        return EngineChoice(name, file=target or None)
    if name == LLAMA_CPP and "://" not in target and target.lower().endswith(".gguf"):
        return EngineChoice(name, file=target)
    if not _is_url(target):
        raise UsageError(f"give the server's address as {name}=http://HOST:PORT, with no query")
    return EngineChoice(name, url=target)


def without_credentials[Choice: str | Callable[..., Any] | None](engine: Choice) -> Choice | str:
    """The choice as reports and scripts may show it."""
    return re.sub(r"(?<=://).*@", "", engine) if isinstance(engine, str) else engine


def brings_parser(engine: object) -> bool:
    """Whether the call round trip uses this engine's parser, where no other was chosen."""
    return isinstance(engine, str) and engine.strip().lower().partition("=")[0].strip() == VLLM


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    # An @ after the host means that a password with a slash in it was taken for the host and path.
    return has_host and parts.scheme in ("http", "https") and not re.search(r"[?#\s]", text) and "@" not in parts.path
