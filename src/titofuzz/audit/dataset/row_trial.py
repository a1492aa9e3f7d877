"""A trial that stays with what a row really holds."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from titofuzz.audit.dataset.outline import WHOLE_JSON, Prose, growth, locate, prose_of, residue, values_of
from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.data.slots import Slot
from titofuzz.models.model import Model
from titofuzz.properties import Trial
from titofuzz.properties.turn import Turn
from titofuzz.strategies.traits import GUESSED, UNUSUAL, traits_of

T = TypeVar("T")

_KEPT_RENDERS = 16


class RowTrial(Trial):
    def __init__(self, model: Model, case: Case, pulse: Callable[[], None] = lambda: None) -> None:
        super().__init__(model, case)
        self.pulse = pulse
        self._recent: dict[tuple[int, bool], Rendered] = {}

    def render(self, end: int, prompt: bool = False) -> Rendered:
        """All the prefixes of a long row would take memory by the square of its length, so few are kept."""
        rendered = self._recent.get((end, prompt))
        if rendered is None:
            if len(self._recent) > _KEPT_RENDERS:
                self._recent.clear()
            self.pulse()
            rendered = self._recent[end, prompt] = self.model.renderer.render_afresh(self.case.upto(end), prompt)
        return rendered

    @cached_property
    def whole(self) -> Rendered:  # type: ignore[override, unused-ignore]
        return self.render(len(self.case.messages), self.awaits_reply)

    def variant(self, case: Case) -> Rendered:
        self.pulse()
        return super().variant(case)

    def some(self, options: Sequence[T]) -> Sequence[T]:
        """Where the options are ever longer parts of the conversation, the last is the row itself."""
        is_range = isinstance(options, range)
        return options[-1:] if is_range else options

    @cached_property
    def traits(self) -> frozenset[str]:
        """Nothing in a user's data is a guess."""
        return traits_of(self.case, self.model, self.slots) - {GUESSED}

    @cached_property
    def values(self) -> list[tuple[Slot, Prose]]:
        return [(slot, prose_of(slot, self.model)) for slot in values_of(self.case, self.whole.text)]

    @cached_property
    def runs(self) -> list[str]:
        return [run for _, prose in self.values for run in prose.runs]

    @cached_property
    def outline(self) -> Hashable:
        fields = tuple([(slot.path[1], slot.role, slot.field, prose.form) for slot, prose in self.values])
        shown = self.whole.failure or residue(self.whole.text, self.runs)
        return self.traits & UNUSUAL, repr(self.case.kwargs), fields, shown, tuple(self._distinct_turns)

    @cached_property
    def _distinct_turns(self) -> dict[Hashable, tuple[int, int]]:
        """The first turn of each outline, as the numbers of its reply and of the next."""
        messages, found = self.case.messages, dict[Hashable, tuple[int, int]]()
        by_message: list[list[Prose]] = [[] for _ in messages]
        for slot, prose in self.values:
            if slot.role != "tools":
                by_message[slot.path[1]].append(prose)
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        for at, end in zip(replies, [*replies[1:], len(messages)], strict=False):
            if not at:
                continue
            own = [prose for held in by_message[at:end] for prose in held]
            runs = [run for prose in own for run in prose.runs]
            after_reply = messages[at - 1]["role"] == "assistant"
            prompt, closed = self.render(at, not after_reply), self.render(at + 1)
            key = (
                tuple(message["role"] for message in messages[at - 1 : end]),
                tuple(prose.form for prose in own),
                growth(self.model, prompt, closed, runs),
                growth(self.model, closed, self.render(end, True), runs) if end > at + 1 else None,
            )
            found.setdefault(key, (at, end))
        return found

    @cached_property
    def turns(self) -> list[Turn]:
        """One turn stands for all those of its outline."""
        trial: Any = self
        messages = self.case.messages
        spans = [span for span in self._distinct_turns.values() if messages[span[0] - 1]["role"] != "assistant"]
        turns = [Turn(trial, *span) for span in spans]
        return [turn for turn in turns if turn.prompt.ok and turn.closed.ok and not turn.spells_a_stop()]

    def always_renders(self) -> bool:
        """Whether the row and each of its prefixes did."""
        cuts = [cut for at, end in self._distinct_turns.values() for cut in ((at, True), (at + 1, False), (end, True))]
        return self.whole.ok and all(self.render(*cut).ok for cut in cuts)


class Abridged(Trial):
    """The row with a shorter text in place of its render."""

    def __init__(self, row: RowTrial, whole: Rendered) -> None:
        super().__init__(row.model, row.case)
        self._renders[len(row.case.messages), row.awaits_reply] = whole


class Suspects(Trial):
    """The row as `lossless` should see it: only the values that do not plainly show, and no other conversation."""

    def __init__(self, row: RowTrial) -> None:
        super().__init__(row.model, row.case, thorough=True)
        self._row = row
        self.tagged, self.traits = row.tagged, row.traits

    @property
    def whole(self) -> Rendered:
        return self._row.whole

    def variant(self, case: Case) -> Rendered:
        """Never tokenized: where different texts give the same ids, `text-roundtrip` says so."""
        twin, whole = self._row.variant(case), self.whole
        return Rendered(
            case, twin.prompt, twin.text, twin.failure, lambda text: whole.ids if text == whole.text else []
        )

    def some(self, options: Sequence[T]) -> Sequence[T]:
        """Of the changes to a text that seems to show, the first is to its edges."""
        is_range = isinstance(options, range)
        return () if is_range else options[:1]

    @cached_property
    def slots(self) -> list[Slot]:
        text, tagged = self.whole.text, self.tagged
        missing = {(slot.path, slot.field) for slot, tag in tagged.tags if tag not in tagged.places}
        spans = iter(locate(text, self._row.runs))
        suspects: dict[Hashable, Slot] = {}
        for slot, prose in self._row.values:
            shows = all([next(spans) for _ in prose.runs])  # noqa: C419
            if slot.field in ("id", WHOLE_JSON):
                continue
            if (slot.path, slot.field) in missing or not shows:
                suspects[slot.path, slot.field] = slot
            elif prose.form is not True:
                # Its words are all there, so its like in other messages would add nothing.
                is_last = slot.path[1] == len(self.case.messages) - 1
                suspects.setdefault((slot.role, slot.field, prose.form, is_last), slot)
        return list(suspects.values())
