"""The repairs by name. Nothing heavy is imported here, since the command line lists them in its help."""

from collections.abc import Iterable

from titofuzz.errors import UsageError

BY_DEFAULT = (
    *("byte-order-mark", "empty-calls", "argument-forms", "content-parts", "null-content", "lost-calls"),
    *("tool-prefix", "generation-tags", "stop-ids", "pad-token", "saved-truncation"),
)
ON_REQUEST = {
    "keep-reasoning": "keep the reasoning of earlier turns",
    "json-values": "write values as JSON, not as Python prints them",
}
"""These change prompts that the model was trained on."""


def chosen_repairs(also: Iterable[str] = (), skip: Iterable[str] = ()) -> set[str]:
    added, skipped = _known(also), _known(skip)
    if both := added & skipped:
        raise UsageError(f"the repair {min(both)} is both asked for and skipped")
    return {*BY_DEFAULT, *added} - skipped


def _known(words: Iterable[str]) -> set[str]:
    """A word may hold several names, with commas between them."""
    names = set((",".join([words] if isinstance(words, str) else words)).lower().replace(",", " ").split())
    if unknown := names - {*BY_DEFAULT, *ON_REQUEST}:
        raise UsageError(f"there is no repair {min(unknown)!r}; there are {', '.join([*BY_DEFAULT, *ON_REQUEST])}")
    return names
