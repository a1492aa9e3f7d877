"""Where reasoning goes, and the markup around it."""

import re
from itertools import product
from typing import Any

from titofuzz.data.messages import REASONING_FIELDS
from titofuzz.models.dialect import Support
from titofuzz.models.markers import ABOUT_REASONING, MARKER
from titofuzz.models.probe import specimens as mark
from titofuzz.models.probe.prober import Prober

_ATOM = re.compile(rf"{MARKER.pattern}|/?\w+", re.VERBOSE)
_THINKING = {
    "reply": {**mark.reply, "reasoning_content": mark.REASONING},
    "call": {**mark.calling, "reasoning_content": mark.REASONING},
}


def learn_reasoning(prober: Prober) -> None:
    settings: list[dict[str, Any]] = [{}, *({name: value} for name, value in prober.dialect.switches)]
    markup = [atom for kwargs in settings for atom in _prefilled_markup(prober, kwargs)]
    for kwargs, name in product(settings, REASONING_FIELDS):
        prober.learn(reasoning_field=name)
        shown = {kind: prober.render(mark.user, turn, kwargs=kwargs).text for kind, turn in _THINKING.items()}
        if kinds := frozenset(kind for kind, text in shown.items() if mark.REASONING in text):
            as_preamble = prober.render(mark.user, {**mark.calling, "content": mark.REASONING}, kwargs=kwargs)
            markup += _new_atoms(prober, shown[max(kinds)], kwargs, with_call="reply" not in kinds)
            prober.learn(
                reasoning_shown_on=frozenset() if kwargs else kinds,
                preamble_is_reasoning="call" in kinds and as_preamble.text == shown["call"],
                calls_need_tools=prober.dialect.calls_need_tools or _kept_only_with_tools(prober, kwargs),
            )
            break
    else:
        prober.learn(reasoning=Support.IGNORED, reasoning_field=REASONING_FIELDS[0], reasoning_shown_on=frozenset())
    prober.learn(think_markup=tuple(dict.fromkeys(markup)))


def _kept_only_with_tools(prober: Prober, kwargs: dict[str, Any]) -> bool:
    """Some templates take the tool list as the sign of a tool loop, whose reasoning must stay."""
    loop = (mark.user, _THINKING["call"], mark.result)
    without, listed = (
        mark.REASONING in prober.render(*loop, tools=it, kwargs=kwargs).text for it in (None, mark.tools)
    )
    return listed and not without


def _prefilled_markup(prober: Prober, kwargs: dict[str, Any]) -> list[str]:
    """An empty reasoning block in the generation prompt or the last turn."""
    texts = (prober.render(*messages, kwargs=kwargs).text for messages in ([mark.user], [mark.user, mark.reply]))
    groups = [_new_atoms(prober, text, kwargs) for text in texts]
    return [atom for atoms in groups if len(atoms) < 6 and any(map(ABOUT_REASONING.search, atoms)) for atom in atoms]


def _new_atoms(prober: Prober, text: str, kwargs: dict[str, Any], with_call: bool = False) -> list[str]:
    """The markers and words between the user's text and the reply's that an old turn does not have."""
    ordinary = prober.render(mark.user, mark.reply, mark.follow_up, kwargs=kwargs).text.partition(mark.FOLLOW_UP)[0]
    if with_call:
        ordinary += prober.render(mark.user, mark.calling, kwargs=kwargs).text
    known = {*_ATOM.findall(ordinary), mark.REASONING}
    turn = text.partition(mark.USER)[2].partition(mark.REPLY)[0]
    return [atom for atom in _ATOM.findall(turn) if atom not in known]
