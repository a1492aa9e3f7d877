"""Gives an episode its faults: is each trained run a whole reply, and is what lies between two the template's own?"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from titofuzz.audit.logs import faults
from titofuzz.audit.logs.formats import Episode, Finish, Sample
from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.sequences import first_of, shared_length, squeeze
from titofuzz.format import specimens
from titofuzz.format.chat_format import per_model
from titofuzz.format.images import ImageError, image_token_ids
from titofuzz.format.markers import any_of
from titofuzz.format.marks import between
from titofuzz.models.model import Model
from titofuzz.models.processor import processor_of
from titofuzz.properties.violation import Side
from titofuzz.reports.audit import DRIFTED, REPLIES

type Flaw = tuple[DataFault, int]
"""With the first wrong token."""

_CONTEXT_TOKENS = 8
_FRAME_TOKENS = 96
"""More than any template writes on one side of a message."""
_CLOSING_TOKENS = 4
"""A loop that closes a cut-off reply may close its reasoning first."""


class Edges(NamedTuple):
    """The model's framings under all its switches, taken together, since a log does not say which it used."""

    closings: tuple[str, ...]
    """How a prompt can end."""
    openings: tuple[str, ...]
    """How a bridge can start, after the stop token."""
    result_openings: tuple[str, ...]
    turn_ends: frozenset[int]
    """The stop tokens, and what the template writes in their place once a turn is history."""
    writes_stops: bool
    pairs: frozenset[tuple[int, int]]
    """Tokens that the template writes side by side."""


@per_model
def edges_of(model: Model) -> Edges:
    settings = ({}, *({name: value} for name, value in model.dialect.switches))
    exchanges = [it for kwargs in settings for it in model.framing(kwargs).exchanges]
    endings = {it.ending for it in exchanges}
    # A loop may leave the reasoning markup to the model.
    closings = endings | {it[: at.start()] for it in endings for at in model.think_markup.finditer(it) if at.start()}
    to_users, to_calls = (
        {it.opening for it in exchanges if it.opening is not None and it.answers_call is side} for side in (False, True)
    )
    closers = (it.closer for it in exchanges if it.closer is not None)
    return Edges(
        tuple(sorted(closings)),
        tuple(sorted(to_users | to_calls)),
        tuple(sorted(to_calls - to_users)),
        frozenset({*model.stop_ids, *model.terminator_ids, *closers}),
        any(it.has_stop for it in exchanges),
        frozenset(pair for it in exchanges for pair in pairwise(it.ids)),
    )


@per_model
def _last_id(model: Model) -> int:
    return int(max([*model.added_tokens, model.tokenizer.backend_tokenizer.get_vocab_size(False) - 1]))


@per_model
def _image_ids(model: Model) -> list[int]:
    with suppress(ImageError):
        return image_token_ids(processor_of(model))
    return []


def examine_episode(model: Model, episode: Episode, counts: Counter[str] | None = None) -> Iterator[Sighting]:
    """Steps that extend one another are checked as the one sequence that they make."""
    counts = Counter() if counts is None else counts
    for ids, *_ in episode:
        if ids and not 0 <= min(ids) <= max(ids) <= _last_id(model):
            at = next(at for at, id in enumerate(ids) if not 0 <= id <= _last_id(model))
            yield Sighting(faults.FOREIGN_IDS, f"token {at} has the id {ids[at]}", mark=at)
            return
    joined, finishes = Sample([], []), dict[int, Finish]()
    for step, sample in enumerate(episode, 1):
        at = shared_length(joined.ids, sample.ids)
        if at < len(joined.ids):
            sides = Side(f"step {step - 1}", joined.ids), Side(f"step {step}", sample.ids)
            yield Sighting(_why_not_extended(model, joined.ids, sample.ids, at), sides=sides, mark=at)
            yield from _examine_sequence(model, joined, finishes, counts)
            joined, finishes = sample, {}
        else:
            joined = Sample(sample.ids, [*map(max, joined.mask, sample.mask), *sample.mask[at:]])
        finishes |= {run[1]: _finish_of(model, sample, *run) for run in trained_runs(sample.mask)[-1:]}
    yield from _examine_sequence(model, joined, finishes, counts)


def _finish_of(model: Model, sample: Sample, start: int, end: int) -> Finish:
    """A reply that ends in the request's own stop has no stop token, and a loop closes it as it does one cut off."""
    stop = sample.stopped_on
    if isinstance(stop, str):
        # The last token may run on past the string.
        is_matched = stop in model.decode(sample.ids[max(start, end - len(stop.encode()) - 1) : end])
    else:
        is_matched = stop == sample.ids[end - 1]
    return "length" if is_matched else sample.finish


def _examine_sequence(
    model: Model, sample: Sample, finishes: dict[int, Finish], counts: Counter[str]
) -> Iterator[Sighting]:
    ids, replies = sample.ids, Replies(model, sample.ids, sample.mask, finishes)
    logged = [Side("logged", ids, None, sample.mask)]
    if not replies.runs:
        yield Sighting(faults.NOTHING_TRAINED, sides=logged, mark=max(0, len(ids) - 1))
    yield from replies.sightings(logged)
    for start, end in replies.runs:
        counts[REPLIES] += 1
        if (image := first_of(ids[:end], _image_ids(model), start) if _image_ids(model) else None) is not None:
            yield Sighting(faults.IMAGE_TRAINED, sides=logged, mark=image)
        if (again := replies.reencoded(start, end)) is not None:
            counts[DRIFTED] += 1
            sides = Side("sampled", ids), Side("encoded again", ids[:start] + again)
            yield Sighting(faults.DRIFT, sides=sides, mark=start + shared_length(ids[start:end], again))


def _why_not_extended(model: Model, before: list[int], after: list[int], at: int) -> DataFault:
    """Why a step's ids do not start with those of the step before. `at` is where the two part."""
    edges = edges_of(model)
    if at == len(before) - 1 and at < len(after) and {before[at], after[at]} <= edges.turn_ends:
        return faults.STOP_REWRITTEN
    start = max(0, at - _CONTEXT_TOKENS)
    old, new = model.decode(before[start:]), model.decode(after[start:])
    if new.startswith(old):
        return faults.RETOKENIZED
    if squeeze(new).startswith(squeeze(old)):
        return faults.RESPACED
    # Dropped reasoning explains a rewrite only if the two are the same without any.
    kept, later = _without_reasoning(model, old), _without_reasoning(model, new)
    parted = shared_length(old, new)
    blocks = (it[0] for it in _reasoning_and_ends(model).finditer(new) if it.start() < parted < it.end())
    is_reworded = any(model.think_markup.sub("", block).strip() for block in blocks)
    if is_reworded or not model.think_markup.search(old) or not later.startswith(kept):
        return faults.REWRITTEN
    answers_call = later[len(kept) :].startswith(tuple(_without_reasoning(model, it) for it in edges.result_openings))
    return faults.REASONING_DROPPED if answers_call else faults.OLD_REASONING


def _without_reasoning(model: Model, text: str) -> str:
    """Nor with its markup, whitespace or the tokens that end turns, all of which history may change."""
    return squeeze(_reasoning_and_ends(model).sub("", text))


@per_model
def _reasoning_and_ends(model: Model) -> re.Pattern[str]:
    framing, thinking = model.framing(), specimens.reply | {"reasoning_content": specimens.REASONING}
    settings = ({}, *({name: value} for name, value in model.dialect.switches))
    renders = (model.framing(it).render(specimens.user, thinking).text for it in settings)
    gaps = [between(it, specimens.REASONING, specimens.REPLY) for it in renders]
    first_markers = (marker for gap in gaps for marker in model.split_at_control_tokens(gap)[1:2])
    closer = any_of([*model.dialect.think_closers, *first_markers]).pattern
    markup, ends = model.think_markup.pattern, any_of(map(model.token_text, edges_of(model).turn_ends)).pattern
    # Where reasoning is a message of its own, the header comes again after it.
    block = rf"(?!{closer})(?:{markup}).*?(?:{closer})(?:\s*{re.escape(framing.header.strip())})?"
    return re.compile(f"{block}|{markup}|{ends}", re.DOTALL)


def unknown_edges(model: Model, episode: Episode) -> str | None:
    """Why the episode's prompts cannot be compared with the template, if they cannot."""
    edges, has_bridge = edges_of(model), len(episode) > 1 or len(trained_runs(episode[0].mask)) > 1
    if not all(edges.closings) and not model.framing().lead.strip():
        return "the template ends its prompts with nothing that a log could be compared with"
    return "the template renders no second turn to compare a bridge with" if has_bridge and not edges.openings else None


def trained_runs(mask: list[int]) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer(b"\1+", bytes(mask))]


class Replies:
    def __init__(self, model: Model, ids: list[int], mask: list[int], finishes: Mapping[int, Finish]) -> None:
        """`finishes` says why the reply that ends at a position ended."""
        self.model, self.edges, self.ids, self.finishes = model, edges_of(model), ids, finishes
        self.runs = trained_runs(mask)

    def sightings(self, sides: list[Side]) -> Iterator[Sighting]:
        for fault, at in self._flaws():
            frames = {faults.BAD_OPENING: self.edges.openings, faults.BAD_CLOSING: self.edges.closings}.get(fault)
            detail = f"the template writes {' or '.join(map(repr, sorted(frames, key=len)[:4]))}" if frames else ""
            yield Sighting(fault, detail, sides=sides, mark=at)

    def _flaws(self) -> Iterator[Flaw]:
        starts = [start for start, _ in self.runs[1:]]
        since, is_sound = 0, True
        for (start, end), following in zip(self.runs, [*starts, len(self.ids)], strict=False):
            # After a run that is not the model's, the ids up to the next are no bridge.
            flaw = self._at_start(since, start, following) if is_sound else None
            if flaw:
                yield flaw
            if not flaw or flaw[0] is not faults.PROMPT_TRAINED:
                flaw = self._at_end(start, end, following)
                yield from [flaw] if flaw else ()
            since, is_sound = end, not flaw or flaw[0] not in (faults.PROMPT_TRAINED, faults.LATE_START)

    def _at_start(self, since: int, start: int, following: int) -> Flaw | None:
        closings, decode = self.edges.closings, self.model.decode
        window = self.ids[max(0, start - _FRAME_TOKENS) : start]
        before = decode(window)
        if before.endswith(closings):
            return None if self._keeps_control_tokens(window, before) else (faults.BAD_CLOSING, start - 1)
        ahead = decode(self.ids[max(0, start - _FRAME_TOKENS) : following])
        ends = [at + len(it) for it in closings if (at := ahead.find(it, max(0, len(before) - len(it) + 1))) >= 0]
        if ends and not self._opens_message(ahead[len(before) : min(ends)], start):
            return faults.PROMPT_TRAINED, start
        gap = decode(self.ids[max(0, since - 1) : start])
        late = max((gap.rfind(it) + len(it) for it in closings if it in gap), default=None)
        if late is not None and not self.model.stop_text.search(gap, late):
            return faults.LATE_START, start - 1
        return faults.BAD_CLOSING, start

    def _keeps_control_tokens(self, window: list[int], text: str) -> bool:
        """A header spelled out in ordinary tokens decodes to the same text."""
        closing = max((it for it in self.edges.closings if text.endswith(it)), key=len)
        wanted = [id for it in self.model.split_at_control_tokens(closing) if (id := self.model.control_ids.get(it))]
        controls = [id for id in window if id in self.model.added_tokens and self.model.token_text(id).strip()]
        return not wanted or controls[-len(wanted) :] == wanted

    def _opens_message(self, text: str, start: int) -> bool:
        """Whether a reply ends in this text and another message begins. The first message of all is no reply."""
        after_stops = self.model.stop_text.split(text)[1:]
        return start > _CLOSING_TOKENS and any(it.lstrip(" ").startswith(self.edges.openings) for it in after_stops)

    def _at_end(self, start: int, end: int, following: int) -> Flaw | None:
        ids, model, turn_ends = self.ids, self.model, self.edges.turn_ends
        stop = first_of(ids[start:end], model.stop_ids, 0)
        stop = start + stop if stop is not None else end - 1 if ids[end - 1] in turn_ends else None
        is_last = following == len(ids)
        if stop is None:
            return self._unstopped(end, following)
        # Some templates end a conversation with one more token after its last reply.
        if is_last and (tail := squeeze(model.framing().after_stop)) and squeeze(model.decode(ids[stop + 1 :])) == tail:
            return (faults.TAIL_TRAINED, stop + 1) if stop + 1 < end else None
        goes_on = not is_last or any(id != model.pad_id for id in ids[end:])
        is_doubled = stop + 1 < len(ids) and ids[stop + 1] in model.stop_ids and (stop + 1 < end or goes_on)
        if is_doubled and not (stop + 1 == end and self._is_opening(end, following)):
            return faults.DOUBLED_STOP, stop + 1
        if stop + 1 < end:
            return faults.PROMPT_TRAINED if model.decode(ids[stop + 1 : end]).strip() else faults.TAIL_TRAINED, stop + 1
        return None if is_last or self._is_opening(end, following) else (faults.BAD_OPENING, end)

    def _unstopped(self, end: int, following: int) -> Flaw | None:
        ids, finish, is_last = self.ids, self.finishes.get(end), following == len(self.ids)
        gap = ids[end:following]
        if is_last and all(id == self.model.pad_id for id in gap):
            return None if finish == "length" else (faults.NO_STOP if finish else faults.MAYBE_CUT, end - 1)
        stop = first_of(gap, list(self.edges.turn_ends), 0)
        if stop is None or stop > _CLOSING_TOKENS or not all(map(self.model.is_filler, gap[:stop])):
            if self._is_opening(end, following) and not self.edges.writes_stops:
                return None
            # Untrained text that runs on to a stop token, with no header before it, is the rest of the reply.
            rest = self.model.decode(gap[:stop])
            opens = any(it.strip() in rest for it in self.edges.openings if it.strip())
            return faults.NO_STOP if opens or finish or stop is None else faults.LATE_START, end
        if finish != "length":
            # A correct loop closes a cut-off reply just so. But it has no reason to close the last one.
            return faults.STOP_MASKED if finish or is_last else faults.MAYBE_CUT, end + stop
        after = end + stop + 1
        return None if is_last or self._is_opening(after, following) else (faults.BAD_OPENING, after)

    def _is_opening(self, start: int, following: int) -> bool:
        text = self.model.decode(self.ids[start : min(following, start + _FRAME_TOKENS)])
        return not self.edges.openings or text.lstrip(" ").startswith(self.edges.openings)

    def reencoded(self, start: int, end: int) -> list[int] | None:
        """The reply's ids after decoding and encoding, if they differ. Its stop token plays no part."""
        ids, model = self.ids, self.model
        end -= ids[end - 1] in self.edges.turn_ends
        reply, text = ids[start:end], model.decode(ids[start:end])
        again = model.encode(text)
        if again == reply or (text.endswith("\ufffd") and end == len(ids)):
            return None
        # Some tokenizers put a space before a text that stands alone, so it is also encoded after other text.
        lead = model.encode("a\n")
        in_place = model.encode(model.decode(lead + reply))
        if in_place[: len(lead)] != lead:
            return again
        return None if in_place[len(lead) :] == reply else in_place[len(lead) :]
