"""What a template's source gives away about the inputs that it treats specially."""

from dataclasses import dataclass, field
from typing import Any

_LISTS = ("literals", "needles", "replaced", "numbers", "keys", "structure_keys", "containers", "variables", "flags")


@dataclass
class Clues:
    literals: list[str] = field(default_factory=list)
    """Every string in the template."""
    needles: list[str] = field(default_factory=list)
    """Strings that it looks for inside a text."""
    replaced: list[str] = field(default_factory=list)
    """The needles that it replaces."""
    numbers: list[int] = field(default_factory=list)
    """Its whole numbers, which may be counts or lengths."""
    keys: list[str] = field(default_factory=list)
    """Keys and attributes that it reads, and words that it looks for in what may be a dict."""
    structure_keys: list[str] = field(default_factory=list)
    """Those that it certainly reads."""
    compared: dict[str, list[Any]] = field(default_factory=dict)
    """For a key or variable, the constants that it is compared with or defaults to."""
    containers: list[str] = field(default_factory=list)
    """Keys and variables in which it looks for a constant, so that the constant is a member and not a value."""
    variables: list[str] = field(default_factory=list)
    """Names that the caller can set."""
    flags: list[str] = field(default_factory=list)
    """The variables that are only ever tested, never printed or taken apart."""


def merge(all_clues: list[Clues]) -> Clues:
    """The clues of a model's named templates, taken together, each clue once."""
    merged = Clues()
    for clues in all_clues:
        for name in _LISTS:
            setattr(merged, name, _distinct(getattr(merged, name) + getattr(clues, name)))
        for key, values in clues.compared.items():
            merged.compared[key] = _distinct(merged.compared.get(key, []) + values)
    return merged


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())
