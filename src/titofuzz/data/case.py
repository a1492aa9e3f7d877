"""A conversation under test."""

import json
import marshal
from dataclasses import dataclass, field
from typing import Any

type Message = dict[str, Any]
type Tool = dict[str, Any]
type Path = tuple[Any, ...]
"""Where a value sits in a case, such as `("messages", 1, "content")`. It may lead into JSON held in a string."""

REMOVE: Any = object()
"""Put this at a path to delete what is there."""


@dataclass(slots=True)  # Not frozen, which would make it three times as slow to build.
class Case:
    """The arguments of one `apply_chat_template` call. Cases share structure, so never change one in place."""

    messages: list[Message]
    tools: list[Tool] | None = None
    kwargs: dict[str, Any] = field(default_factory=dict)

    def key(self) -> bytes:
        """Equal only for identical cases: unlike `==`, it tells 1 from True and sees key order."""
        # Version 2 is the last whose output does not depend on reference counts.
        return marshal.dumps((self.messages, self.tools, self.kwargs), 2)

    def with_messages(self, messages: list[Message]) -> "Case":
        return Case(messages, self.tools, self.kwargs)

    def upto(self, end: int) -> "Case":
        return Case(self.messages[:end], self.tools, self.kwargs)

    def get(self, path: Path) -> Any:
        value = getattr(self, path[0])
        for step in path[1:]:
            value = (json.loads(value) if isinstance(value, str) else value)[step]
        return value

    def put(self, path: Path, value: Any) -> "Case":
        root, changed = path[0], _put(getattr(self, path[0]), path[1:], value)
        return Case(
            changed if root == "messages" else self.messages,
            changed if root == "tools" else self.tools,
            changed if root == "kwargs" else self.kwargs,
        )

    def rename(self, path: Path, name: str) -> "Case":
        """Give the key at `path` another name, in the same position."""
        holder = self.get(path[:-1])
        encoded = isinstance(holder, str)
        items = (json.loads(holder) if encoded else holder).items()
        renamed = {name if key == path[-1] else key: value for key, value in items}
        return self.put(path[:-1], to_json(renamed) if encoded else renamed)


def to_json(value: Any) -> str:
    """JSON as the `tojson` filter of transformers writes it."""
    return _ENCODER.encode(value)


_ENCODER = json.JSONEncoder(ensure_ascii=False)


def _put(holder: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    if isinstance(holder, str):
        return to_json(_put(json.loads(holder), path, value))
    copy = holder.copy()
    if len(path) > 1:
        copy[path[0]] = _put(holder[path[0]], path[1:], value)
    elif value is REMOVE:
        del copy[path[0]]
    else:
        copy[path[0]] = value
    return copy
