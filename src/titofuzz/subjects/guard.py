"""Calls code that may raise, hang or change its arguments."""

import marshal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from titofuzz.data.messages import calls_of
from titofuzz.data.rendering import Place
from titofuzz.errors import TitofuzzError, first_line
from titofuzz.limits import TimeIsUp, interrupted_after

CALL_SECONDS = 8.0
"""Less than a worker may stay silent for, so that a function that hangs costs only its own cell."""


class Called(NamedTuple):
    value: Any = None
    error: str | None = None
    changed: str | None = None
    """The argument that the function changed."""
    place: Place | None = None
    """Where it raised. Shrinking keeps that the same, so that one error does not turn into another."""


@contextmanager
def time_limit(seconds: float, what: str) -> Iterator[None]:
    """Needs POSIX signals and the main thread. Elsewhere, the worker's own limit stops the whole model."""
    try:
        with interrupted_after(seconds):
            yield
    except TimeIsUp as passed:
        file, line = _place(passed)
        raise TitofuzzError(f"{what} did not finish in {passed}; it was stopped at {file}:{line}") from None


def call(name: str, function: Callable[..., Any], tokenizer: Any, data: dict[str, Any], **options: Any) -> Called:
    """The function gets the tokenizer, and then a copy of each value in `data`."""
    given = {key: marshal.loads(marshal.dumps(value)) for key, value in data.items()}
    with time_limit(CALL_SECONDS, name):
        try:
            value = function(tokenizer, *given.values(), **options)
        except (Exception, SystemExit) as error:
            if isinstance(error, KeyError) and any(_is_left_out(key, data) for key in error.args):
                return Called()
            file, line = _place(error)
            return Called(error, f"{type(error).__name__} at {file}:{line}: {first_line(error)}", place=Place(line))
    return Called(value, changed=next((key for key in data if given[key] != data[key]), None))


def _is_left_out(key: object, data: dict[str, Any]) -> bool:
    """Cases leave out the fields that a template does not read. A function may count on its own data having them."""
    messages = [*data["messages"], *data.get("new_messages", ())]
    if key in ("id", "type"):
        return any(key not in call for message in messages for call in calls_of(message))
    return key in ("tool_call_id", "name") and any(it["role"] == "tool" and key not in it for it in messages)


def _place(error: BaseException) -> tuple[str, int]:
    """The last line that ran in the file of the function that was called."""
    frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename != __file__]
    if not frames:
        return "its start", 0
    frame = next(it for it in reversed(frames) if it.filename == frames[0].filename)
    return Path(frame.filename).name, frame.lineno or 0
