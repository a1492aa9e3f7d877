"""Calls code that may raise, hang or change its arguments."""

import marshal
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from titofuzz.data.case import Message
from titofuzz.data.messages import call_id, calls_of, make_result
from titofuzz.data.rendering import Place
from titofuzz.errors import TitofuzzError, first_line
from titofuzz.limits import TimeIsUp, interrupted_after
from titofuzz.runtime.tokenizing import may_load_fastokens

CALL_SECONDS = 8.0
"""Less than a worker may stay silent for, so that a function that hangs costs only its own cell."""
_SPARE_IDS = 90_000


class Called(NamedTuple):
    value: Any = None
    """What it returned or raised."""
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
    context = copy_context()
    context.run(may_load_fastokens.set, False)
    with time_limit(CALL_SECONDS, name):
        try:
            value = context.run(function, tokenizer, *given.values(), **options)
        except (Exception, SystemExit) as error:
            # Cases leave out the fields that a template does not read, but a function may count on them.
            if isinstance(error, KeyError) and (complete := _completed(data)) != data:
                return call(name, function, tokenizer, complete, **options)
            file, line = _place(error)
            return Called(error, f"{type(error).__name__} at {file}:{line}: {first_line(error)}", place=Place(line))
    return Called(value, changed=next((key for key in data if given[key] != data[key]), None))


def _completed(data: dict[str, Any]) -> dict[str, Any]:
    """With an id and a type in every call, and its call's id and name in every result."""
    awaited: list[dict[str, Any]] = []
    numbers = count(_SPARE_IDS)

    def complete(message: Message) -> Message:
        if message["role"] == "tool":
            return make_result(awaited.pop(0), "") | message if awaited and "content" in message else message
        awaited[:] = [{"id": call_id(next(numbers)), "type": "function"} | it for it in calls_of(message)]
        return message | {"tool_calls": list(awaited)} if awaited else message

    return data | {key: list(map(complete, data[key])) for key in ("messages", "new_messages") if key in data}


def _place(error: BaseException) -> tuple[str, int]:
    """The last line that ran in the file of the function that was called."""
    frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename != __file__]
    if not frames:
        return "its start", 0
    frame = next(it for it in reversed(frames) if it.filename == frames[0].filename)
    return Path(frame.filename).name, frame.lineno or 0
