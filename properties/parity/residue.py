"""Sorts the differences that no rewrite explains, so that those with one cause make one finding."""

import html
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.sequences import squeeze
from titofuzz.data.slots import slots_of
from titofuzz.format.alignment import Hunk, hunks
from titofuzz.properties.parity import faults
from titofuzz.properties.violation import Fault

_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_NUMBER_CHARACTERS = "0123456789.-+e"
_NAME = re.compile(r"(?<!\w)[^\W\d]\w*")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[bfnrt])+")
_LARGEST_SAFE_INTEGER = 2**31 - 1

type Landmark = tuple[str, str, str]
"""A hunk's two texts, with the few characters before or after it."""


class Residue(NamedTuple):
    fault: Fault
    field: str | None
    hunks: list[Hunk]


def landmarks(ours: str, hunk: Hunk) -> set[Landmark]:
    end = hunk.old_at + len(hunk.old)
    return {(hunk.old, hunk.new, f"{ours[: hunk.old_at][-6:]}^"), (hunk.old, hunk.new, f"^{ours[end : end + 6]}")}


def residues(
    ours: str, theirs: str, case: Case, bos: Collection[str | None], standing: Collection[Landmark]
) -> Iterator[Residue]:
    """`bos` are the BOS tokens of both sides, and `standing` the differences that the simplest prompt has."""
    rest = []
    for hunk in hunks(ours, theirs):
        if (token := (hunk.old + hunk.new).strip()) in bos and token and hunk.old_at <= len(token):
            yield Residue(faults.BOS, None, [hunk])
        elif any(it in standing for it in landmarks(ours, hunk)):
            yield Residue(faults.EVERY_PROMPT, None, [hunk])
        elif kinds := _number_faults(whole := _whole_numbers(ours, theirs, hunk)):
            yield from (Residue(fault, None, [whole]) for fault in kinds)
        else:
            rest.append(hunk)
    gone, come = (_NAME.findall(" ".join(texts)) for texts in ([it.old for it in rest], [it.new for it in rest]))
    if gone and sorted(gone) == sorted(come) and any(_NAME.findall(it.old) != _NAME.findall(it.new) for it in rest):
        yield Residue(faults.ORDER, None, rest)
        return
    texts = [slot.value for slot in slots_of(case) if isinstance(slot.value, str)]
    for hunk in rest:
        if squeeze(hunk.old) == squeeze(hunk.new):
            yield Residue(*_whitespace_fault(hunk, texts), [hunk])
        elif _unescaped(hunk.old) == _unescaped(hunk.new):
            yield Residue(faults.ESCAPES, None, [hunk])
        elif hunk.old and any(hunk.old in text for text in texts):
            yield Residue(faults.CONTENT, "changed" if hunk.new else "lost", [hunk])
        else:
            yield Residue(faults.TEXT, None, [hunk])


def _whole_numbers(ours: str, theirs: str, hunk: Hunk) -> Hunk:
    """Words end at a decimal point or a sign, so a hunk may hold only part of a number."""
    before = hunk.old_at - len(ours[: hunk.old_at].rstrip(_NUMBER_CHARACTERS))
    end = hunk.old_at + len(hunk.old)
    after = len(ours) - end - len(ours[end:].lstrip(_NUMBER_CHARACTERS))
    old_at, new_at = hunk.old_at - before, max(0, hunk.new_at - before)
    return Hunk(old_at, new_at, ours[old_at : end + after], theirs[new_at : hunk.new_at + len(hunk.new) + after])


def _number_faults(hunk: Hunk) -> list[Fault]:
    """Empty unless all that differs is numbers, and each by no more than a number type would change it."""
    if _NUMBER.split(hunk.old) != _NUMBER.split(hunk.new):
        return []
    found = []
    for old, new in zip(_NUMBER.findall(hunk.old), _NUMBER.findall(hunk.new), strict=True):
        if old == new:
            continue
        if old.lstrip("-").isdigit() and abs(float(old)) > _LARGEST_SAFE_INTEGER:
            found.append(faults.OVERFLOW)
        elif float(old) == float(new):
            found.append(faults.RESPELLED)
        elif math.isclose(float(old), float(new), rel_tol=1e-2, abs_tol=1e-3):
            found.append(faults.ROUNDED)
        else:
            return []
    return list(dict.fromkeys(found))


def _unescaped(text: str) -> str:
    """A hunk may end between a backslash and what it escapes, so stray ones go too."""
    return _ESCAPES.sub(lambda match: json.loads(f'"{match[0]}"'), html.unescape(text)).replace("\\", "")


def _whitespace_fault(hunk: Hunk, texts: list[str]) -> tuple[Fault, str | None]:
    old, new = Counter(hunk.old), Counter(hunk.new)
    changed = set((old - new) + (new - old))
    outer = {char for text in texts for char in (text.replace(text.strip(), "", 1) if text.strip() else text)}
    if changed and changed <= outer:
        return faults.TRIMMED, None
    return faults.WHITESPACE, "newline" if "\n" in changed else "space"
