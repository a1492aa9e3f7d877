"""The true bridge, read off the render of the whole conversation. It shares no code with `titofuzz.bridge`."""

import re
from enum import Enum, auto
from typing import NamedTuple

from titofuzz.data.messages import calls_of, text_of
from titofuzz.data.sequences import squeeze, starts_with
from titofuzz.format.markers import MARKER, reads_as_ending
from titofuzz.models.model import Model
from titofuzz.properties.tagging import TAG
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit


class Cut(NamedTuple):
    terminator: int
    """The id that ends the turn in the next prompt."""
    bridge: list[int]
    """All that follows it."""


class NoCut(Enum):
    MOVED = auto()
    """Text moves across the terminator, so appending cannot give the template's prompt."""
    UNKNOWN = auto()


def true_bridge(turn: Turn) -> Cut | NoCut:
    if not turn.following or not turn.next_prompt.ok or _stops_early(turn):
        return NoCut.UNKNOWN
    # Text beside a call may show only once the results are there, which no prefix gives away.
    may_hide_text = turn.shape == "call" and text_of(turn.message).strip() not in turn.closed.text
    return (None if may_hide_text else cut_after_kept_prefix(turn)) or _cut_by_tags(turn)


def answers_fit(turn: Turn) -> bool:
    """No result claims to be from a function that was not called."""
    called = [call["function"]["name"] for call in calls_of(turn.message)]
    return all(it["name"] in called for it in turn.following if it["role"] == "tool" and "name" in it)


def miscredits(turn: Turn) -> bool:
    """Whether the template labels results with the name of a call, and some result with another call's."""
    model, calls = turn.model, calls_of(turn.message)
    if len({call["function"]["name"] for call in calls}) < 2:
        return False
    if "miscredits" not in model.memo:
        model.memo["miscredits"] = any(len(_names_after(it)) == 1 for it in specimen(model, "u2").turns)
    if not model.memo["miscredits"]:
        return False
    results = zip(calls, (it for it in turn.following if it["role"] == "tool"), strict=False)
    return not _names_after(turn).issuperset(result.get("name", call["function"]["name"]) for call, result in results)


def _names_after(turn: Turn) -> set[str]:
    """The names of the turn's calls that the template writes again with the results."""
    tagged = turn.trial.tagged
    closed, after = (turn.model.render(tagged.rendered.case.upto(end)).text for end in (turn.index + 1, turn.end))
    own = (it for it in tagged.tags if it[0].field == "name" and it[0].path[:2] == ("messages", turn.index))
    return {slot.value for slot, tag in own if after.count(tag) > closed.count(tag)}


def _stops_early(turn: Turn) -> bool:
    """Generation would end before the turn does, so no sample of it exists. `stop-token` reports that."""
    model, ids = turn.model, turn.closed.ids
    tail = ids[turn.stop + 1 :] if turn.stop is not None else []
    last = max((at for at, id in enumerate(tail) if id in model.stop_ids), default=None)
    if last is None:
        return False
    is_kept = starts_with(turn.next_prompt.ids, ids[: len(ids) - len(tail) + last + 1])
    return not all(map(model.is_filler, tail[:last])) or (is_kept and turn.shape == "call")


def cut_after_kept_prefix(turn: Turn) -> Cut | None:
    """If the next prompt starts with the finished turn, up to its terminator."""
    model, closed, after = turn.model, turn.closed.ids, turn.next_prompt.ids
    end = len(closed) if turn.stop is None else turn.stop
    if not starts_with(after, closed[: end + 1]) or not all(map(model.is_filler, closed[end:])):
        return None
    while turn.stop is None and end < len(after) and not model.token_text(after[end]).strip():
        end += 1
    if end == len(after) or after[end] not in (*model.stop_ids, *model.terminator_ids):
        return None
    return Cut(after[end], after[end + 1 :])


def _cut_by_tags(turn: Turn) -> Cut | NoCut:
    model, tagged = turn.model, turn.trial.tagged
    text = model.render(tagged.rendered.case.upto(turn.end), True).text
    earlier: list[int] = []
    own: list[int] = []
    later: list[int] = []
    for slot, tag in tagged.tags:
        index = slot.path[1] if slot.path[0] == "messages" else -1
        if slot.field != "reasoning" and index < turn.end and (place := text.find(tag)) >= 0:
            (earlier if index < turn.index else own if index == turn.index else later).append(place)
    if not own or not later:
        return NoCut.UNKNOWN
    if max(earlier + own) > min(later) or max(earlier, default=0) > max(own):
        return NoCut.MOVED
    if any(model.id_of(it) in model.stop_ids for it in model.stop_text.findall(text, min(own), max(own))):
        return NoCut.UNKNOWN
    terminator = _terminator(turn, text, max(own), min(later))
    if terminator is None or terminator[0] not in model.control_ids:
        return NoCut.UNKNOWN
    # Tags are no control tokens, so in the real ids the terminator is as many of its kind from the end.
    token, rest, real = terminator[0], text[terminator.end() :], turn.next_prompt
    id, from_end = model.id_of(token), rest.count(token) + 1
    places, pieces = [at for at, it in enumerate(real.ids) if it == id], real.text.split(token)
    if len(places) != len(pieces) - 1 or len(places) < from_end:
        return NoCut.UNKNOWN
    if squeeze(token.join(pieces[-from_end:])) != squeeze(TAG.sub("", rest)):
        return NoCut.UNKNOWN  # The tags changed what the template does.
    return Cut(id, real.ids[places[-from_end] + 1 :])


def _terminator(turn: Turn, text: str, start: int, end: int) -> re.Match[str] | None:
    """The first stop token, or before it a closing token that stands where the finished turn has its stop token."""
    stop = turn.model.stop_text.search(text, start, end)
    if turn.stop is None:
        return stop
    ending = squeeze(turn.model.decode(turn.closed.ids[max(0, turn.stop - 8) : turn.stop])).lstrip("\ufffd")
    sampled = _markers_before_stop(turn, text[start:])
    for marker in MARKER.finditer(text, start, stop.start() if stop else end):
        if marker[0] in sampled:
            sampled.remove(marker[0])
        elif reads_as_ending(marker[0]) and squeeze(TAG.sub("", text[: marker.start()])).endswith(ending[-2:]):
            return marker
    return stop


def _markers_before_stop(turn: Turn, from_last_tag: str) -> list[str]:
    """The markup that the finished turn has between that tag and its stop token. It is sampled, so it ends no turn."""
    closed = turn.model.render(turn.trial.tagged.rendered.case.upto(turn.index + 1)).text
    tail = closed.partition(TAG.findall(from_last_tag)[0])[2]
    stop = turn.model.stop_text.search(tail)
    return [marker[0] for marker in MARKER.finditer(tail, 0, stop.start())] if stop else []


def specimen(model: Model, shape: str) -> Trial:
    """The simplest conversation of a shape, which tells whether the template has bridges at all."""
    dialect = model.dialect
    return Trial(model, fit(conversation(shape, tools=dialect.calls_need_tools or dialect.needs_tools), dialect))
