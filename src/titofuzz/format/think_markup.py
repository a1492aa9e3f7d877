"""Finds the markup around reasoning by what it does in renders, whatever it is called."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from titofuzz.data.messages import say
from titofuzz.data.sequences import shared_length, squeeze
from titofuzz.format import specimens
from titofuzz.format.markers import MARKER, are_partners, is_closing_tag, markers_in
from titofuzz.format.marks import MARK, between

if TYPE_CHECKING:
    from titofuzz.format.probe import Prober

_LABEL = re.compile(r"(?!zq)(\w*)\s*")
_PIECES = re.compile(f"({MARKER.pattern})", re.VERBOSE)


class Framed(NamedTuple):
    """A render in which the specimen's reasoning shows."""

    kwargs: dict[str, Any]
    text: str
    has_call: bool


def reasoning_markup(
    prober: "Prober", settings: list[dict[str, Any]], framed: Framed | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """All the markup, and the part of it that closes reasoning."""
    known = markers_in([*prober.clues.literals, *prober.clues.needles])
    structure = _turn_structure(prober)
    openers = [it for kwargs in settings for it in _prefilled(prober, kwargs, known)]
    closers = [it for kwargs in settings for it in _splitting_needles(prober, kwargs, known)]
    if framed:
        opening, closing = _frame(prober, framed, structure)
        openers, closers = openers + opening, closers + closing
    found = [it for it in dict.fromkeys([*openers, *closers]) if it not in structure]
    markup = dict.fromkeys([*found, *(it for it in known if any(are_partners(it, one) for one in found))])
    return tuple(markup), tuple(it for it in markup if it in closers or is_closing_tag(it))


def _turn_structure(prober: "Prober") -> set[str]:
    """The markers that start a conversation, and that stand around a user's text or after a reply's."""
    chat = prober.render(specimens.user, specimens.reply, specimens.follow_up).text
    first = MARKER.findall(chat.partition(specimens.USER)[0])[:2]
    return {*first, *MARKER.findall(between(chat, specimens.REPLY, specimens.FOLLOW_UP))}


def _old_lead(prober: "Prober", kwargs: dict[str, Any]) -> str:
    """What stands before the text of a reply that is history and never had reasoning."""
    chat = prober.render(specimens.user, specimens.reply, specimens.follow_up, kwargs=kwargs).text
    return between(chat, specimens.USER, specimens.REPLY)


def _prefilled(prober: "Prober", kwargs: dict[str, Any], known: list[str]) -> Iterator[str]:
    """Empty blocks before a reply, and blocks that the generation prompt opens after the header."""
    prompt = prober.render(specimens.user, kwargs=kwargs)
    finished = prober.render(specimens.user, specimens.reply, kwargs=kwargs).text
    ending, old = between(prompt.text, specimens.USER), _old_lead(prober, kwargs)
    for text in (ending, old, between(finished, specimens.USER, specimens.REPLY)):
        for one, other in pairwise(MARKER.finditer(text)):
            # The opening marker may have a label attached.
            if are_partners(one[0], other[0]) and (label := _LABEL.fullmatch(text, one.end(), other.start())):
                yield from (one[0], one[0] + label[1], other[0])
    added = MARKER.findall(prompt.text[shared_length(prompt.text, prober.render_case(prompt.case).text) :])
    ours, theirs = MARKER.findall(ending), MARKER.findall(old)
    shared = shared_length(ours, theirs)
    for marker in ours[shared:]:
        # Without a partner, a marker that the history lacks may be a header that the history has lost.
        is_after_header = shared == len(theirs) and marker in added[1:]
        if is_after_header or any(are_partners(marker, it) for it in known):
            yield marker


def _splitting_needles(prober: "Prober", kwargs: dict[str, Any], known: list[str]) -> Iterator[str]:
    """Markers that the template looks for in a reply, to drop or frame what comes before them."""
    for needle in markers_in(prober.clues.needles):
        for opener in ("", *(it for it in known if are_partners(it, needle) and not is_closing_tag(it))):
            inline = say("assistant", opener + specimens.REASONING + needle + specimens.REPLY)
            text = prober.render(specimens.user, inline, specimens.follow_up, specimens.last_reply, kwargs=kwargs).text
            before = between(text, specimens.USER, specimens.REASONING)
            is_framed = not opener and MARKER.findall(before) != MARKER.findall(_old_lead(prober, kwargs))
            if specimens.REPLY in text and inline["content"] not in text and (not before or is_framed):
                yield needle


def _frame(prober: "Prober", framed: Framed, structure: set[str]) -> tuple[list[str], list[str]]:
    """What is written before and after reasoning, and not in a turn that has none."""
    ordinary = _old_lead(prober, framed.kwargs)
    opening = between(framed.text, specimens.USER, specimens.REASONING)
    closing = MARK.split(between(framed.text, specimens.REASONING))[0]
    calling = prober.render(specimens.user, specimens.calling, kwargs=framed.kwargs).text * framed.has_call
    usual = ordinary + between(calling, specimens.USER)
    first = [
        it for it in MARKER.findall(closing)[:1] if it not in structure and (it not in calling or is_closing_tag(it))
    ]
    # A template may write the block, empty, in every turn.
    last = [it for it in MARKER.findall(opening)[-1:] if first and it + first[0] in squeeze(usual)]
    return [*last, *_unusual_pieces(opening, usual)], [*first, *_unusual_pieces(closing, usual)]


def _unusual_pieces(text: str, usual: str) -> list[str]:
    """Markers and phrases. A single word counts only together with the marker before it."""
    pieces, found = _PIECES.split(text), []
    for marker, following in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        if marker and marker not in usual:
            found.append(marker)
        for line in filter(None, map(str.strip, following.splitlines())):
            if line in usual or not any(map(str.isalpha, line)):
                continue
            # The line may start with the role's name, which every turn has.
            known = next((word[0] for word in re.finditer(r"^\w+", line) if marker + word[0] in usual), "")
            if known and marker:
                found.append(line.removeprefix(known).strip())
            elif marker and following.startswith(line):
                found.append(marker + line)
            else:
                found.append(line)
    return [it for it in found if not it.isalnum()]
