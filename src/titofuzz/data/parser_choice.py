"""The value of `--parser`."""

import json
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

from titofuzz.errors import UsageError

NAMES = ("titofuzz", "trl", "renderers")
FORMS = "titofuzz, trl, renderers, a JSON file with a response_template, or MODULE:FUNCTION"
MAX_FILE_BYTES = 20_000_000
"""Room for a tokenizer_config.json that lists thousands of tokens."""


class ParserChoice(NamedTuple):
    kind: Literal["name", "file", "function"]
    value: str
    variant: str | None = None
    """Which of a library's parsers, where it has one for each family of models."""


def is_parser_file(given: str) -> bool:
    return given.lower().endswith(".json") or "/" in given or "\\" in given


def parse_parser(given: str) -> ParserChoice:
    name, _, variant = given.strip().lower().partition("=")
    if name in NAMES and (not variant or name == "renderers"):
        return ParserChoice("name", name, variant or None)
    if re.search(r":\w[\w.]*$", given) and not given.lower().endswith(".json"):
        return ParserChoice("function", given)
    if is_parser_file(given) or Path(given).is_file():
        return ParserChoice("file", given)
    raise UsageError(f"no parser is named {given!r}; give {FORMS}")


def check_parser(given: object) -> None:
    """Refuses a mistyped name or an unreadable file before any model is loaded."""
    if isinstance(given, str) and (choice := parse_parser(given)).kind == "file":
        read_response_template(choice.value)


def read_response_template(file: str) -> dict[str, Any]:
    """From a file that holds just that, or from a tokenizer_config.json."""
    path = Path(file).expanduser()
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{file} is larger than {MAX_FILE_BYTES // 10**6} MB, so it is no response_template")
        found = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not valid JSON: {error}") from None
    template = found.get("response_template", found) if isinstance(found, dict) else None
    if not isinstance(template, dict) or "fields" not in template:
        raise UsageError(f'{file} holds no response_template, which is a JSON object with "fields"')
    return template
