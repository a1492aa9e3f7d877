"""Inputs guessed from what a template reads: its own keys, roles, part types and variables."""

from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import REMOVE, Case, Path
from titofuzz.data.messages import as_parts
from titofuzz.models.model import Model
from titofuzz.models.tracing import trace

_CONTAINER_METHODS = frozenset(dir(dict)) - {"items"}
_ANY_VALUE: tuple[Any, ...] = ("q", True, ["q"], {"q": "r"}, [{"q": "r"}], 1, None, "", [], False)
_MAX_CONSTANTS = 12


class Guesser:
    """Tries each kind of place once per shape of its surroundings, however many cases lead there."""

    def __init__(self, model: Model) -> None:
        self.model, self.clues = model, model.clues
        self._tried: set[tuple[Any, ...]] = set()
        self._tested_keys = [key for key in self.clues.keys if key in self.clues.needles]

    def around(self, case: Case) -> Iterator[Case]:
        """Variants of a case at the places that the template read. Some are ill-formed, for its error branches."""
        if not case.messages or not all(isinstance(message, dict) for message in case.messages):
            return
        paths = [read.path for read in trace(self.model.renderer, case, prompt=True).reads]
        holders = dict.fromkeys(
            [*(path[:-1] for path in paths), *(("messages", at) for at in range(len(case.messages)))]
        )
        dicts = [path for path in dict.fromkeys(paths) if path[-1] == "arguments"]
        paths += [(*holder, key) for holder in (*holders, *dicts) for key in self._tested_keys]
        paths += [("kwargs", name) for name in self.clues.variables if name not in self.model.kwargs]
        for path in dict.fromkeys([*paths, *holders]):
            holder = _holder(case, path)
            if holder is not None and path[-1] not in _CONTAINER_METHODS:
                kind = _kind_of_place(case, path, holder)
                if kind not in self._tried:
                    self._tried.add(kind)
                    yield from (case.put(path, value) for value in self._values(path, holder))

    def _values(self, path: Path, holder: Any) -> Iterator[Any]:
        key = path[-1]
        present = key < len(holder) if isinstance(holder, list) else key in holder
        constants = self.clues.compared.get(key, [])[:_MAX_CONSTANTS]
        yield from constants
        if key == "role":
            yield "narrator"
            return
        if words := [value for value in constants if isinstance(value, str)]:
            yield words
        if key == "content" or not present:
            yield as_parts("q")
        if key == "content":
            kinds = [kind for kind in self.clues.compared.get("type", []) if isinstance(kind, str)][:_MAX_CONSTANTS]
            yield from ([{"type": kind, kind: "q"}, *as_parts("r")] for kind in kinds)
        if present and isinstance(holder[key], dict) and isinstance(inner := holder[key].get("function"), dict):
            yield inner
        if not (present and isinstance(key, int) and path[:-1] == ("messages",)):
            yield from _ANY_VALUE
        if present:
            yield REMOVE
        elif path[0] == "kwargs":
            yield from ([{"title": "q", "text": "r"}], 100)


def _holder(case: Case, path: Path) -> Any:
    """The list or dict that the path ends in, if a value can be put there."""
    try:
        holder = case.get(path[:-1]) if len(path) > 1 else None
    except (LookupError, TypeError, ValueError):
        return None
    if isinstance(holder, list):
        return holder if isinstance(path[-1], int) and 0 <= path[-1] < len(holder) else None
    return holder if isinstance(holder, dict) and isinstance(path[-1], str) else None


def _kind_of_place(case: Case, path: Path, holder: Any) -> tuple[Any, ...]:
    steps = tuple(step for step in path if isinstance(step, str))
    siblings = (str(holder.get("type")), *sorted(holder.keys() - {path[-1]})) if isinstance(holder, dict) else ()
    if path[0] == "messages":
        first, last = path[1] == 0, path[1] == len(case.messages) - 1
        return (
            case.messages[path[1]].get("role"),
            first,
            last and len(path) < 4,
            case.tools is None and first,
            steps,
            siblings,
        )
    return (case.tools is None, case.messages[0].get("role"), steps, siblings)
