"""The traits of texts, names and keys."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from titofuzz.models.markers import any_of
from titofuzz.models.model import Model
from titofuzz.strategies.traits.schemas import SCHEMA_KEYS

_ODD_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\xa0\u200b\u2028\u2029\u2581\ufeff\ufffd\U000f0000-\U0010ffff]")
_IDENTIFIER = re.compile(r"[\w\-]+", re.ASCII)
_PUNCTUATION = re.compile(r"[^\w ]")
_LONG_TEXT = 32


def name_traits(name: str) -> Iterator[str]:
    if not _IDENTIFIER.fullmatch(name):
        yield "odd-name"


def key_traits(key: str) -> Iterator[str]:
    if not _IDENTIFIER.fullmatch(key):
        yield "odd-name"
    elif key in SCHEMA_KEYS or key == "name" or hasattr(dict, key):
        yield "reserved-name"


def text_traits(text: str, model: Model) -> Iterator[str]:
    dialect = model.dialect
    markers = _markers(dialect.markers, dialect.separators)
    if markers.search(text) or model.spells_control_token(text):
        yield "marker-text"
    if text != text.strip():
        yield "outer-whitespace"
    if not text.isascii():
        yield "non-ascii"
    if _ODD_CHARACTER.search(text) or not (text.isascii() or _is_usual_unicode(text)):
        yield "odd-unicode"
    if _PUNCTUATION.search(text):
        yield "punctuation"
    if len(text) > _LONG_TEXT:
        yield "long-text"
    if any(keyword in text for keyword in dialect.keywords if len(keyword) > 1):
        yield "keyword"


def _is_usual_unicode(text: str) -> bool:
    """Composed, and with no full-width letters or ligatures. Full-width punctuation is ordinary in East Asian text."""
    folded = (char for char in set(text) if unicodedata.normalize("NFKC", char) != char)
    return unicodedata.is_normalized("NFC", text) and all(unicodedata.category(char)[0] in "PM" for char in folded)


@cache
def _markers(markers: tuple[str, ...], separators: tuple[str, ...]) -> re.Pattern[str]:
    # The template's next character may complete a marker that lacks its last one.
    unfinished = [marker[:-1] for marker in markers if len(marker) > 3 and not marker[0].isalnum()]
    return any_of(
        [*markers, *unfinished, *(separator.strip() for separator in separators if len(separator.strip()) > 2)]
    )
