"""Keyword arguments that choose between behaviours, such as `enable_thinking`."""

from collections.abc import Collection
from typing import Any

from titofuzz.models.probe import specimens as mark
from titofuzz.models.probe.prober import Prober

_MAX_VALUES = 6


def learn_switches(prober: Prober, fixed: Collection[str]) -> None:
    names = [name for name in prober.clues.variables if name not in fixed and not name.endswith("_token")]
    switches = []
    for name in names if prober.render(mark.user).ok else ():
        accepted = [value for value in _values(prober, name) if prober.render(mark.user, kwargs={name: value}).ok]
        switches += [(name, value) for value in accepted[:_MAX_VALUES]]
    prober.learn(switches=tuple(switches))


def _values(prober: Prober, name: str) -> list[Any]:
    compared = prober.clues.compared.get(name, [])
    words = [value for value in compared if isinstance(value, str) and value.isidentifier()]
    if words and name not in prober.clues.containers:
        return [*words, *(value for value in compared if isinstance(value, bool))]
    if numbers := [value for value in compared if type(value) is int]:
        return sorted({near for number in numbers for near in (number, number + 1)})
    is_flag = name in prober.clues.flags and all(isinstance(value, bool | None) for value in compared)
    return [True, False] if is_flag and not _prints_flag(prober, name) else []


def _prints_flag(prober: Prober, name: str) -> bool:
    chat = (mark.system, mark.user, mark.reply, mark.follow_up)
    return prober.render(*chat, kwargs={name: True}).text.count("True") > prober.render(*chat).text.count("True")
