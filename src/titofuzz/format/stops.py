"""Infers the tokens that end a reply, for a model that declares none."""

import re
from collections.abc import Collection

from titofuzz.format import specimens as mark
from titofuzz.format.dialect import Support
from titofuzz.format.markers import any_of, reads_as_ending
from titofuzz.format.probe import Prober

_END_OF_TEXT = re.compile(r"end.?of.?(text|sentence)", re.IGNORECASE)


def infer_stops(prober: Prober, control_tokens: Collection[str], eos: str | None) -> list[str]:
    token = any_of(control_tokens)
    final = token.findall(_after(prober.render(mark.user, mark.reply).text, mark.REPLY))
    between = _after(prober.render(mark.user, mark.reply, mark.follow_up).text, mark.REPLY).partition(mark.FOLLOW_UP)[0]
    in_history = token.findall(between)
    stops = _terminator([ours for ours, theirs in zip(final, in_history, strict=False) if ours == theirs] or final, eos)
    if not stops and in_history and reads_as_ending(in_history[0]):
        stops = _terminator(in_history, eos)
    has_terminator = bool(stops) and (stops[0] != eos or any(map(reads_as_ending, in_history[:1])) or eos in in_history)
    if not has_terminator and (header := token.match(between.lstrip())):
        stops += [header[0], *filter(_END_OF_TEXT.search, control_tokens)]
    if prober.dialect.calls is Support.SUPPORTED:
        stops += _call_terminator(prober, token, stops, has_terminator)
    return list(dict.fromkeys([*stops, *([eos] if eos else [])]))


def _terminator(tokens: list[str], eos: str | None) -> list[str]:
    if eos in tokens:
        return [eos]
    # A turn may close an inner block first, so take the last of the closing tokens that open its tail.
    closing = 0
    while closing < len(tokens) and reads_as_ending(tokens[closing]):
        closing += 1
    return tokens[closing - 1 : closing] if closing else tokens[:1]


def _call_terminator(prober: Prober, token: re.Pattern[str], stops: list[str], has_terminator: bool) -> list[str]:
    tail = _after(prober.render(mark.user, mark.calling).text, mark.ARGUMENT)
    tokens = token.findall(tail)
    if not has_terminator:
        continued = _after(prober.render(mark.user, mark.calling, mark.result).text, mark.ARGUMENT)
        header = token.match(continued.removeprefix(tail).lstrip())
        return [header[0]] if header else []
    if not tokens or set(tokens) & set(stops) or tokens[-1].startswith(("</", "[/")):
        return []
    closes_each_call = prober.render(mark.user, mark.calling_twice).text.count(tokens[-1]) > 1
    return [] if closes_each_call else tokens[-1:]


def _after(text: str, marker: str) -> str:
    return text.rpartition(marker)[2] if marker in text else ""
