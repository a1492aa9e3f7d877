"""The repairs by name. Nothing heavy is imported here, since the command line lists them in its help."""

from collections.abc import Iterable

from titofuzz.errors import UsageError

BY_DEFAULT = {
    "byte-order-mark": "take a byte-order mark off the start of the template",
    "empty-calls": "read `tool_calls=[]` as no calls",
    "argument-forms": "take arguments as a mapping or as a JSON string, and refuse a string that would need parsing",
    "content-parts": "take content as a string or as text parts, and refuse other parts that would be lost or printed",
    "null-content": "read null or missing content as empty",
    "lost-calls": "refuse calls, or parallel calls, that the template has code for and silently drops",
    "tool-prefix": "render a call the same when its result follows, by editing a condition or moving a block",
    "generation-tags": "put `{% generation %}` around each reply and its stop token, or move tags that are misplaced",
    "stop-ids": "add the tokens that end a turn to `eos_token_id`, in `generation_config.json` and `config.json`",
    "pad-token": "replace a pad token that is missing or ends replies with an unused special token, if there is one",
    "saved-truncation": "clear truncation and padding that were saved in `tokenizer.json`",
}
"""With what each does, for the manual."""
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
