"""What the parity property asks of a serving engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from titofuzz.errors import TitofuzzError

type Request = dict[str, Any]
"""The body of a chat completion request: `messages`, and perhaps `tools` and `chat_template_kwargs`."""

SAMPLE_TEXT = "Hello, world"


class EngineError(TitofuzzError):
    """The engine cannot be asked, which says nothing about the prompts that it builds."""


@dataclass(frozen=True)
class Prompt:
    """What an engine would feed the model: text, ids or both. If it has neither, `error` says why."""

    text: str | None = None
    ids: list[int] | None = None
    error: str | None = None
    crashed: bool = False
    """The request ended the server's process."""
    asked: tuple[datetime, datetime] | None = field(default=None, compare=False)
    """When the request went out and came back, if that was ahead of time. A template may read the clock."""


class Engine(ABC):
    name: str
    version: str = ""
    special_tokens: Mapping[str, str] = {}
    """The `bos_token` and `eos_token` that it gives templates, if it tells."""
    max_tokens: int | None = None
    """A longer prompt is refused for its length alone."""
    flags: Mapping[str, str] = {}
    """By kind of fault, the server option that avoids it. `{json}` stands for template variables."""

    @abstractmethod
    def prompt(self, request: Request) -> Prompt:
        """Builds the prompt, with the generation prompt at its end, and generates nothing."""

    def expect(self, requests: Iterable[Request]) -> None:  # noqa: B027
        """These will be asked for, in this order. An engine that serves nobody else may start on them."""

    def commands(self, request: Request) -> list[str]:
        """Shell commands that show the prompt without titofuzz."""
        return []

    def close(self) -> None:  # noqa: B027
        """Stops whatever was started."""


def is_id_list(value: object) -> bool:
    return isinstance(value, list) and all(type(id) is int and 0 <= id < 2**32 for id in value)


def spells_sample(tokenizer: Any, ids: list[int]) -> bool:
    """Whether an engine's ids for `SAMPLE_TEXT` mean the same to this tokenizer. If not, no others will."""
    return bool(tokenizer.decode(ids).strip() == SAMPLE_TEXT)
