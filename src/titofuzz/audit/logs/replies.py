"""The edges of each trained run of ids: is it a whole reply, and is what lies between two the template's own?"""

import re
from collections.abc import Iterator, Mapping

from titofuzz.audit.logs import faults
from titofuzz.audit.logs.episodes import Finish
from titofuzz.audit.logs.faults import LogFault
from titofuzz.audit.logs.grammar import Grammar
from titofuzz.properties.turn import first_of

type Flaw = tuple[LogFault, int]
"""With the first wrong token."""

_FRAME_TOKENS = 96
"""More than any template writes on one side of a message."""
_CLOSING_TOKENS = 4
"""A loop that closes a cut-off reply may close its reasoning first."""


def trained_runs(mask: list[int]) -> list[tuple[int, int]]:
    return [match.span() for match in re.finditer(b"\1+", bytes(mask))]


class Replies:
    def __init__(self, grammar: Grammar, ids: list[int], mask: list[int], finishes: Mapping[int, Finish]) -> None:
        """`finishes` says why the reply that ends at a position ended."""
        self.grammar, self.model, self.ids, self.finishes = grammar, grammar.model, ids, finishes
        self.runs = trained_runs(mask)

    def flaws(self) -> Iterator[Flaw]:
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
        closings, decode = self.grammar.closings, self.model.decode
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
        closing = max((it for it in self.grammar.closings if text.endswith(it)), key=len)
        wanted = [id for it in self.model.split_at_control_tokens(closing) if (id := self.model.control_ids.get(it))]
        controls = [id for id in window if id in self.model.added_tokens and self.model.token_text(id).strip()]
        return not wanted or controls[-len(wanted) :] == wanted

    def _opens_message(self, text: str, start: int) -> bool:
        """Whether a reply ends in this text and another message begins. The first message of all is no reply."""
        after_stops = self.model.stop_text.split(text)[1:]
        return start > _CLOSING_TOKENS and any(it.lstrip(" ").startswith(self.grammar.openings) for it in after_stops)

    def _at_end(self, start: int, end: int, following: int) -> Flaw | None:
        ids, model, turn_ends = self.ids, self.model, self.grammar.turn_ends
        stop = first_of(ids[start:end], model.stop_ids, 0)
        stop = start + stop if stop is not None else end - 1 if ids[end - 1] in turn_ends else None
        is_last = following == len(ids)
        if stop is None:
            return self._unstopped(end, following)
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
        stop = first_of(gap, list(self.grammar.turn_ends), 0)
        if stop is None or stop > _CLOSING_TOKENS or not all(map(self.model.is_filler, gap[:stop])):
            if self._is_opening(end, following) and not self.grammar.writes_stops:
                return None
            # Untrained text that runs on to a stop token, with no header before it, is the rest of the reply.
            rest = self.model.decode(gap[:stop])
            opens = any(it.strip() in rest for it in self.grammar.openings if it.strip())
            return faults.NO_STOP if opens or finish or stop is None else faults.LATE_START, end
        if finish != "length":
            # A correct loop closes a cut-off reply just so. But it has no reason to close the last one.
            return faults.STOP_MASKED if finish or is_last else faults.MAYBE_CUT, end + stop
        after = end + stop + 1
        return None if is_last or self._is_opening(after, following) else (faults.BAD_OPENING, after)

    def _is_opening(self, start: int, following: int) -> bool:
        text = self.model.decode(self.ids[start : min(following, start + _FRAME_TOKENS)])
        return not self.grammar.openings or text.lstrip(" ").startswith(self.grammar.openings)

    def reencoded(self, start: int, end: int) -> list[int] | None:
        """The reply's ids after decoding and encoding, if they differ. Its stop token plays no part."""
        ids, model = self.ids, self.model
        end -= ids[end - 1] in self.grammar.turn_ends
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
