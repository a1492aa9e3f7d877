"""Tells the tokens that close a turn from those that open one, by where they stand in renders."""

import re
from collections.abc import Collection
from itertools import takewhile
from typing import NamedTuple

from titofuzz.format import specimens
from titofuzz.format.dialect import Support
from titofuzz.format.markers import any_of, is_closing_tag
from titofuzz.format.marks import between
from titofuzz.format.probe import Prober


class Stops(NamedTuple):
    terminators: list[str]
    """What generation should stop on, going by the template alone."""
    closers: frozenset[str]
    """The tokens that close a turn or a block at its end, whether the turn is the last or history."""


def learn_stops(prober: Prober, control_tokens: Collection[str], eos: str | None) -> Stops:
    token, s = any_of(control_tokens), specimens
    openers = _openers(prober, token) - {eos}

    def closing(text: str) -> list[str]:
        return list(takewhile(lambda it: it not in openers, token.findall(text)))

    gap = between(prober.render(s.user, s.reply, s.follow_up).text, s.REPLY, s.FOLLOW_UP)
    tail = between(prober.render(s.user, s.reply).text, s.REPLY).strip()
    # A template may end each reply with the header of the next message, to make that token its stop.
    final, in_history = ([tail], [tail]) if tail in openers else (closing(tail), closing(gap))
    before_user = prober.render(s.user).text.partition(s.USER)[0]
    if in_history and in_history == token.findall(gap) and in_history[-1] in before_user and in_history[-1] != eos:
        # The last token before a user's text is that turn's header, unless the finished reply ends in it too.
        in_history = in_history if in_history[-1] in final else in_history[:-1]
    # A template may end the whole conversation with a token that no turn in the history has.
    lasting = [ours for ours, theirs in zip(final, in_history, strict=False) if ours == theirs]
    ending = lasting or final or in_history or _closers_of_user(prober, token)
    terminators = [eos] if eos and eos in ending else ending[-1:]
    has_terminator = bool(in_history) or (bool(ending) and terminators != [eos])
    if not has_terminator and (header := token.match(gap.lstrip())):
        terminators.append(header[0])
    closers = {*final, *in_history, *ending, *filter(None, [eos])}
    if prober.dialect.calls is Support.SUPPORTED:
        of_call = _call_terminator(prober, token, terminators, has_terminator)
        # A header after the last message is no stop where turns have a terminator.
        of_call = [it for it in of_call if it not in openers or not has_terminator]
        terminators += of_call
        closers.update(of_call if has_terminator else ())
    return Stops(list(dict.fromkeys([*terminators, *filter(None, [eos])])), frozenset(closers))


def _openers(prober: Prober, token: re.Pattern[str]) -> set[str]:
    """The tokens that a conversation starts with. Nothing has been written yet for them to close."""
    starts = [(specimens.system, specimens.user)] * prober.dialect.system.usable + [(specimens.user,)]
    leading = re.compile(rf"(?:\s*(?:{token.pattern}))*")
    runs = [token.findall(found[0]) for it in starts if (found := leading.match(prober.render(*it).text))]
    # Without a system message, an empty system turn may be opened and closed in that same run.
    after_system = token.findall(between(prober.render(*starts[0]).text, specimens.SYSTEM, specimens.USER))
    return {it for run in runs for it in run} - set(after_system[:-1][:1]).difference(runs[0])


def _closers_of_user(prober: Prober, token: re.Pattern[str]) -> list[str]:
    """Where users' turns are closed and replies are not, the template has lost a terminator."""
    lead = between(prober.render(specimens.user, specimens.reply).text, specimens.USER, specimens.REPLY)
    tokens = [it for it in token.findall(lead) if it not in prober.dialect.think_markup]
    unprompted = prober.render_case(prober.render(specimens.user).case).text
    return [it for it in tokens[:-1][:1] if it in between(unprompted, specimens.USER)]


def _call_terminator(prober: Prober, token: re.Pattern[str], stops: list[str], has_terminator: bool) -> list[str]:
    s = specimens
    tail = between(prober.render(s.user, s.calling).text, s.ARGUMENT)
    tokens = token.findall(tail)
    if not has_terminator:
        continued = between(prober.render(s.user, s.calling, s.result).text, s.ARGUMENT)
        header = token.match(continued.removeprefix(tail).lstrip())
        return [header[0]] if header else []
    if not tokens or set(tokens) & set(stops) or is_closing_tag(tokens[-1]):
        return []
    closes_each_call = tokens[-1] in between(prober.render(s.user, s.calling_twice).text, s.ARGUMENT, s.OTHER_ARGUMENT)
    return [] if closes_each_call else tokens[-1:]
