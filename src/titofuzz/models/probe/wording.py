"""The strings and numbers that mean something to a template. Hostile input is made of them."""

import re
from collections.abc import Collection

from titofuzz.data.sequences import shared_length
from titofuzz.models.markers import ABOUT_REASONING, any_of, markers_in
from titofuzz.models.probe import specimens as mark
from titofuzz.models.probe.prober import Prober

_ORDINARY_TEXT = re.compile(r"\w[\w ,.:;!?'\-]*|[\W\d]{1,2}|\s+")
_NAME = re.compile(r"[\w\-]+", re.ASCII)
# Between them these show the markers that a template assembles from pieces.
_CONVERSATIONS = [
    (mark.user, mark.reply, mark.follow_up),
    (mark.user, mark.reply),
    (mark.system, mark.user),
    (mark.user, mark.calling, mark.result, mark.reply),
    ({**mark.system, "role": "developer"}, mark.user),
]


def learn_wording(prober: Prober, control_tokens: Collection[str]) -> None:
    clues = prober.clues
    renders = [prober.render(*messages).text for messages in _CONVERSATIONS]
    written = "\n".join([*clues.literals, *renders])
    needles = [*clues.needles, *clues.compared.get("content", []), *clues.compared.get("text", [])]
    needles = [needle for needle in dict.fromkeys(needles) if isinstance(needle, str) and needle]
    # A phrase that the template sets out to rewrite is one of its own signals, however ordinary it looks.
    signals = {needle for needle in clues.replaced if " " in needle.strip()}
    keywords = [needle for needle in needles if _ORDINARY_TEXT.fullmatch(needle) and needle not in signals]
    markers = {token for token in control_tokens if token in written} | set(markers_in([written]))
    markers |= {needle.strip() for needle in needles if needle not in keywords}
    about_reasoning = filter(ABOUT_REASONING.search, sorted(markers))
    prober.learn(
        markers=tuple(sorted(markers, key=lambda marker: (marker not in renders[0], marker))),
        separators=tuple(_separators(prober)),
        think_markup=tuple(dict.fromkeys([*prober.dialect.think_markup, *about_reasoning])),
        keywords=tuple(keyword for keyword in keywords if keyword not in clues.structure_keys),
        names=tuple(_names(prober, keywords)),
        numbers=tuple(number for number in clues.numbers if number > 1),
    )
    prompt = prober.render(mark.user)
    added = prompt.text[shared_length(prompt.text, prober.renderer.render(prompt.case).text) :]
    prober.learn(header=any_of(prober.dialect.think_markup).split(added)[0].strip())


def _names(prober: Prober, keywords: list[str]) -> list[str]:
    """What a function or an argument might be called, for the template to treat it specially."""
    compared = [name for key in ("name", "key", "k") for name in prober.clues.compared.get(key, [])]
    words = [word for word in (*compared, *keywords) if isinstance(word, str) and _NAME.fullmatch(word)]
    return list(dict.fromkeys(word + "f" if word[-1] in "_-" else word for word in words))


def _separators(prober: Prober) -> list[str]:
    chat = prober.render(mark.user, mark.reply, mark.follow_up, mark.last_reply).text
    opening = prober.render(mark.system, mark.user).text
    marks = any_of([mark.SYSTEM, mark.USER, mark.REPLY, mark.FOLLOW_UP, mark.LAST_REPLY])
    between = [*marks.split(chat)[1:-1], *marks.split(opening)[1:-1]]
    return [separator for separator in dict.fromkeys(between) if separator.strip()]
