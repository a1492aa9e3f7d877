"""Reads the chat template in a GGUF file's metadata."""

from pathlib import Path

from titofuzz.errors import LoadError, first_line

_KEY = "tokenizer.chat_template"


def read_gguf_templates(path: Path) -> str | dict[str, str]:
    try:
        from gguf import GGUFReader
    except ImportError:
        raise LoadError("reading GGUF files needs the gguf package: pip install gguf") from None
    try:
        fields = GGUFReader(path).fields
    except (ValueError, IndexError, KeyError, OSError) as error:
        raise LoadError(f"{path.name} is not a readable GGUF file: {first_line(error)}") from None
    templates = {
        name.removeprefix(_KEY).lstrip(".") or "default": str(field.contents())
        for name, field in fields.items()
        if name == _KEY or name.startswith(f"{_KEY}.")
    }
    if not templates:
        raise LoadError(f"{path.name} has no chat template")
    return templates["default"] if list(templates) == ["default"] else templates
