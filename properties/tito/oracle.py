"""The true bridge, read off the render of the whole conversation. It shares no code with `titofuzz.bridge`."""

import re
from enum import Enum, auto
from typing import Any, NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, text_of
from titofuzz.data.sequences import squeeze, starts_with
from titofuzz.format.chat_format import per_model
from titofuzz.format.markers import any_of
from titofuzz.format.marks import MARK, between
from titofuzz.models.model import Model
from titofuzz.properties.trial import Trial, Turn
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit


class Cut(NamedTuple):
    terminator: int
    """The id that ends the turn in the next prompt."""
    bridge: list[int]
    """All that follows it."""
    has_moved_text: bool = False
    """The template also moves text across the terminator, so appending does not give its whole prompt."""


class NoCut(Enum):
    MOVED = auto()
    """An answer is written before the end of the reply, so nothing that follows the terminator is right."""
    UNKNOWN = auto()


def true_bridge(turn: Turn) -> Cut | NoCut:
    if not turn.following or not turn.next_prompt.ok or _stops_early(turn):
        return NoCut.UNKNOWN
    # Text beside a call may show only once the results are there, which no prefix gives away.
    may_hide_text = turn.shape == "call" and text_of(turn.message).strip() not in turn.closed.text
    cut = (None if may_hide_text else cut_after_kept_prefix(turn)) or _cut_by_marks(turn)
    if cut is NoCut.MOVED and turn.shape == "call" and text_of(turn.message):
        # The sampled text stands where it is, so the results follow as they follow a call with no text.
        bare = turn.model.dialect.express_message(turn.message | {"content": ""})
        found = true_bridge(_with_messages(turn, bare, turn.following))
        return found._replace(has_moved_text=True) if isinstance(found, Cut) else cut
    return cut


def _with_messages(turn: Turn, reply: Message, answers: list[Message]) -> Turn:
    case = turn.closed.case.with_messages([*turn.prompt.case.messages, reply, *answers])
    return Turn(Trial(turn.model, case), turn.index, len(case.messages))


def keeps_typed_tokens_as_text(turn: Turn, ids: list[int], usual: list[int]) -> bool:
    """Whether the ids are the `usual` bridge or next prompt, except that what the input spells is no control token.

    Without their brackets the input's tokens are plain words. The template then writes the same text, brackets
    aside, and all control tokens in it are its own. A reply may keep any of those that it spells.
    """
    model, case = turn.model, turn.next_prompt.case
    if sum(map(model.added_tokens.__contains__, ids)) > sum(map(model.added_tokens.__contains__, usual)):
        return False
    brackets = _brackets(model)
    messages = _without(brackets, case.messages)
    tame = Turn(Trial(model, Case(messages, _without(brackets, case.tools), case.kwargs)), turn.index, turn.end)
    if tame.next_prompt.case == case:
        return False
    if usual is turn.next_prompt.ids:
        own = iter(filter(model.added_tokens.__contains__, ids))
        is_same_text = squeeze(model.decode(ids)) == squeeze(model.decode(turn.next_prompt.ids))
        return is_same_text and all(id in own for id in tame.next_prompt.ids if id in model.stop_ids)
    cut = true_bridge(tame)
    if not isinstance(cut, Cut):
        return False
    texts = {squeeze(model.decode(it)).translate(brackets) for it in (ids, cut.bridge)}
    markup = {tuple(id for id in it if model.token_text(id) in model.dialect.markers) for it in (ids, cut.bridge)}
    return len(texts) == len(markup) == 1


@per_model
def _brackets(model: Model) -> dict[int, None]:
    ends = {char for token in model.control_ids for char in (token.strip()[0], token.strip()[-1])}
    return dict.fromkeys(ord(char) for char in ends if not char.isalnum())


def _without(brackets: dict[int, None], value: Any) -> Any:
    if isinstance(value, dict):
        return {_without(brackets, key): _without(brackets, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(brackets, item) for item in value]
    return value.translate(brackets) if isinstance(value, str) else value


def answers_fit(turn: Turn) -> bool:
    """No result claims to be from a function that was not called."""
    called = [call["function"]["name"] for call in calls_of(turn.message)]
    return all(it["name"] in called for it in turn.following if it["role"] == "tool" and "name" in it)


def miscredits(turn: Turn) -> bool:
    """Whether the template labels results with the name of a call, and some result with another call's."""
    model, calls = turn.model, calls_of(turn.message)
    if len({call["function"]["name"] for call in calls}) < 2:
        return False
    if not _names_one_call(model):
        return False
    results = zip(calls, (it for it in turn.following if it["role"] == "tool"), strict=False)
    return not _names_after(turn).issuperset(result.get("name", call["function"]["name"]) for call, result in results)


def credited_bridge(turn: Turn) -> list[int] | None:
    """Where the template miscredits: each result as it is written after its own call alone."""
    calls, ids = calls_of(turn.message), []
    for number, answer in enumerate(turn.following):
        same = [call for call in calls if "id" in call and call["id"] == answer.get("tool_call_id")]
        named = [call for call in calls if call["function"]["name"] == answer.get("name")]
        call = same if len(same) == 1 else named[:1] or calls[number : number + 1]
        alone = _with_messages(turn, turn.message | {"tool_calls": call}, [answer])
        cut = true_bridge(alone) if call and answer["role"] == "tool" else None
        if not isinstance(cut, Cut):
            return None
        header = len(alone.next_prompt.ids) - len(alone.trial.render(alone.end).ids)
        ids += cut.bridge if number == len(turn.following) - 1 else cut.bridge[: len(cut.bridge) - header]
    return ids


@per_model
def _names_one_call(model: Model) -> bool:
    return any(len(_names_after(it)) == 1 for it in specimen(model, "u2").turns)


def _names_after(turn: Turn) -> set[str]:
    """The names of the turn's calls that the template writes again with the results."""
    marked = turn.trial.marked
    closed, after = (turn.model.render(marked.rendered.case.upto(end)).text for end in (turn.index + 1, turn.end))
    own = (it for it in marked.marks if it[0].field == "name" and it[0].path[:2] == ("messages", turn.index))
    return {slot.value for slot, word in own if after.count(word) > closed.count(word)}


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


def _cut_by_marks(turn: Turn) -> Cut | NoCut:
    model, marked = turn.model, turn.trial.marked
    text = model.render(marked.rendered.case.upto(turn.end), True).text
    earlier: list[int] = []
    own: list[int] = []
    later: list[int] = []
    for slot, word in marked.marks:
        index = slot.path[1] if slot.path[0] == "messages" else -1
        if slot.field != "reasoning" and index < turn.end and (place := text.find(word)) >= 0:
            (earlier if index < turn.index else own if index == turn.index else later).append(place)
    if not own or not later:
        return NoCut.UNKNOWN
    if max(own) > min(later):
        return NoCut.MOVED
    if any(model.id_of(it) in model.stop_ids for it in model.stop_text.findall(text, min(own), max(own))):
        return NoCut.UNKNOWN
    terminator = _terminator(turn, text, max(own), min(later))
    if terminator is None or terminator[0] not in model.control_ids:
        return NoCut.UNKNOWN
    # Marks are no control tokens, so in the real ids the terminator is as many of its kind from the end.
    token, rest, real = terminator[0], text[terminator.end() :], turn.next_prompt
    id, from_end = model.id_of(token), rest.count(token) + 1
    places, pieces = [at for at, it in enumerate(real.ids) if it == id], real.text.split(token)
    if len(places) != len(pieces) - 1 or len(places) < from_end:
        return NoCut.UNKNOWN
    if squeeze(MARK.sub("", token.join(pieces[-from_end:]))) != squeeze(MARK.sub("", rest)):
        return NoCut.UNKNOWN  # The marks changed what the template does.
    return Cut(id, real.ids[places[-from_end] + 1 :], max(earlier, default=0) > max(own))


def _terminator(turn: Turn, text: str, start: int, end: int) -> re.Match[str] | None:
    """The first stop token, or a closing token that stands where the finished turn has its stop token."""
    model, word = turn.model, MARK.findall(text[start:end])[0]
    tail = between(model.render(turn.trial.marked.rendered.case.upto(turn.index + 1)).text, word)
    if (own := model.stop_text.search(tail)) and text.startswith(word + tail[: own.start()], start):
        place = start + len(word) + own.start()
        if not text.startswith(own[0], place) and (rewritten := any_of(model.closers).match(text, place)):
            return rewritten
    return model.stop_text.search(text, start, end)


def specimen(model: Model, shape: str) -> Trial:
    """The simplest conversation of a shape, which tells whether the template has bridges at all."""
    dialect = model.dialect
    return Trial(model, fit(conversation(shape, tools=dialect.calls_need_tools or dialect.needs_tools), dialect))
