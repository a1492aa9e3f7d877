"""Contents: ordinary text in many languages, and text that is hostile to one model."""

import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from titofuzz.format.dialect import Dialect
from titofuzz.format.markers import are_partners

SENTENCES = (
    "What is the weather in Oslo?",
    "Count the seats, then book two.",
    "It is 21.5 degrees and sunny.",
    "Yes",
    "4",
    "Done!",
    "Let me check that for you.",
    "First line\nsecond line",
    "One paragraph.\n\nAnother paragraph.",
    "- apples\n- plums",
    "def f(x):\n    return x * 2",
    "```json\n[1, 2]\n```",
    "Wait , is n't it ?",
    "two  spaces\tand a tab",
    "ALL CAPS and MixedCase",
    "Grüße aus Köln, ça va très bien",
    "今天天气很好。",
    "こんにちは、世界",
    "Привет, как дела?",
    "مرحبا بالعالم",
    "नमस्ते दुनिया",
    "안녕하세요",
    "Thanks 🙂👍🏽",
    "https://example.com/a?b=1&c=2",
    "1 < 2 > 0 & 100%",
)
PUNCTUATED = (
    'say "a"',
    "it's",
    "a\\b",
    '{"a": [1, null]}',
    "a\nb",
    "a\n\n1234 b",
    "a  b",
    "a < b & c",
    "{{ a }} {% b %}",
    "*a* #b `c`",
    "A , b .",
    "é中🙂",
    "null",
    "/a",
)
"""Ordinary text that JSON, Python, XML, Jinja and token merges each trip over."""

_ODD_CHARACTERS = "\x00\x04\x1b\r\x7f\x85\xa0\u200b\u2028\u2581\ufeff\ufffd\U000f0000"


def with_markers(text: str, dialect: Dialect) -> list[str]:
    """The template's own markers and separators inside the text: once, twice, in pairs and at either edge."""
    markers = [*dialect.think_closers, *dialect.think_markup, *dialect.markers]
    markers = [marker for marker in dict.fromkeys(markers) if not marker.isalpha()]
    pairs = [(one, two) for one in markers for two in markers if are_partners(one, two)]
    groups = [
        [f"{text}{marker}y{marker}z" for marker in markers],
        [f"{text}{separator}y" for separator in dialect.separators],
        [form for one, two in pairs for form in (f"{one}{text}{two}", f"{one}\nx\n{two}\n\n{text}")],
        [form for marker in markers for form in (f"{text} {marker}", marker + text, f"{text}{marker}y")],
    ]
    # Interleaved, so that the first few show every form.
    return [form for forms in zip_longest(*groups) for form in forms if form]


def with_look_alikes(text: str, dialect: Dialect) -> list[str]:
    """Markers that are split, unfinished or spelled with other characters, which a normalizer may put right."""
    forms = []
    for marker in dialect.markers[:6]:
        half = len(marker) // 2
        wide = "".join(chr(ord(char) + 0xFEE0) if "!" <= char <= "~" else char for char in marker)
        forms += [wide, f"{marker[:half]}\u200b{marker[half:]}", marker[:-1], marker[1:], marker.swapcase()]
    return [text + form for form in forms]


def with_outer_whitespace(text: str, _: Dialect) -> Sequence[str]:
    return [
        "\n" + text,
        " " + text,
        text + "\n",
        text + " ",
        f"\n\n{text}\n\n",
        f"    {text}",
        f"\t{text}\t",
        " ",
        "\n",
    ]


def with_odd_unicode(text: str, _: Dialect) -> Sequence[str]:
    other_forms = [unicodedata.normalize("NFD", "é"), unicodedata.normalize("NFD", "한"), "\u212b", "ﬁ½", "\r\n"]
    return [f"{text}{odd}y" for odd in (*other_forms, *_ODD_CHARACTERS)]


def with_keywords(text: str, dialect: Dialect) -> Sequence[str]:
    words = [word for word in dialect.keywords if word.strip() == word]
    inner = [f"{text}{word}y" for word in dialect.keywords]
    return [*(form for word in words for form in (word, f"{word} {text}", f"{text} {word}")), *inner]


def lengthened(text: str, dialect: Dialect) -> Sequence[str]:
    """Just past each length that the template compares with, and past common limits."""
    mined = sorted(number + 2 for number in dialect.numbers if 8 <= number <= 200_000)
    lengths = [*mined[-4:], 300, 2_100]
    return [(f"{text} lorem ipsum" * (length // 12 + 1))[:length] + "z" for length in lengths]
