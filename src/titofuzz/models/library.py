"""The one place that touches the private parts of transformers, which is slow to import and so imported late."""

from datetime import datetime
from functools import cache
from typing import Any

from jinja2 import Environment

NOON = datetime(2026, 1, 15, 12, 0, 0)
"""The time that every template sees, so that two renders never differ by a tick of the clock."""


def library_environment(source: str = "") -> Environment:
    """The Jinja environment of transformers. Compiling `source` in it raises whatever a user would get."""
    from transformers.utils import chat_template_utils

    environment: Environment = chat_template_utils._compile_jinja_template(source).environment
    return environment


@cache
def freeze_clock() -> None:
    """Make `apply_chat_template` see `NOON` too. It lasts for the process, so only workers call it."""
    from transformers.utils import chat_template_utils

    class Frozen(datetime):
        @classmethod
        def now(cls, tz: Any = None) -> Any:
            return NOON

    chat_template_utils.datetime = Frozen
