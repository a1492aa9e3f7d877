"""One case on one model, with everything that several properties need worked out once."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, is_valid, reasoning_of, text_of
from titofuzz.data.rendering import Render, Rendered
from titofuzz.data.slots import Slot, message_slots
from titofuzz.format.framing import Framing, Span
from titofuzz.format.marks import Marked, frame_of
from titofuzz.models.model import Model
from titofuzz.properties.reasoning import without_reasoning
from titofuzz.strategies.traits import GUESSED, UNSUPPORTED, Part, parts_of, traits_of


@dataclass(frozen=True)
class Scope:
    """What the properties look at in a case. The defaults are those of the search; an audit narrows them."""

    render: Render | None = None
    """In place of the model's. The trial then keeps no render but the whole, since a row may have thousands."""
    turns: Callable[["Trial"], Iterable[tuple[int, int]]] | None = None
    """The replies to check, each as its index and that of the next reply."""
    slots: Callable[["Trial"], list[Slot]] | None = None
    """The values that `lossless` changes."""
    some: Callable[[Sequence[Any]], Sequence[Any]] | None = None
    """Chooses among a property's options."""
    is_own_data: bool = False
    """The case is a user's: none of it is a guess, and no shorter or reordered conversation is of interest."""
    is_valid: Callable[[Case], bool] = is_valid
    """What shrinking has to keep true."""


SEARCH = Scope()


class Trial:
    def __init__(
        self,
        model: Model,
        case: Case,
        *,
        thorough: bool = False,
        focus: tuple[str | None, ...] = (),
        scope: Scope = SEARCH,
    ) -> None:
        self.model, self.case, self.dialect, self.scope = model, case, model.dialect, scope
        self.thorough = thorough
        self.focus = focus
        """While shrinking, the signature being kept. A property may skip work that cannot lead to it."""
        self.like: Trial | None = None
        """An earlier trial that takes the same way through the template, and differs from this one only in values."""
        self.awaits_reply = case.messages[-1]["role"] != "assistant"
        self._render: Render = scope.render or model.render
        self._renders: dict[tuple[int, bool], Rendered] = {}

    def render(self, end: int, prompt: bool = False) -> Rendered:
        """The first `end` messages. `prompt` is `add_generation_prompt`."""
        rendered = self._renders.get((end, prompt))
        if rendered is None:
            rendered = self._render(self.case.upto(end), prompt)
            if not self.scope.render or end == len(self.case.messages):
                self._renders[end, prompt] = rendered
        return rendered

    @cached_property
    def whole(self) -> Rendered:
        """The conversation as a model meets it: finished, or with the generation prompt if it awaits a reply."""
        return self.render(len(self.case.messages), self.awaits_reply)

    def variant(self, case: Case) -> Rendered:
        """Another case, rendered in the same way as `whole`."""
        return self._render(case, self.awaits_reply)

    @property
    def how(self) -> str:
        """The arguments after the messages with which a script gets `whole`."""
        return ", add_generation_prompt=True" if self.awaits_reply else ""

    def some[Option](self, options: Sequence[Option]) -> Sequence[Option]:
        """All the options when thorough, else one. Over many cases that covers them all, at a flat cost per case."""
        if self.scope.some:
            return self.scope.some(options)
        if self.thorough or len(options) < 2:
            return options
        self._dice = self._dice * 48271 % 0x7FFFFFFF
        return (options[self._dice % len(options)],)

    def restart_choices(self) -> None:
        """Makes a property's choices depend on the case alone, not on which properties ran before it."""
        self._dice = self._seed

    @cached_property
    def _seed(self) -> int:
        return zlib.crc32(self.case.key()) % 0x7FFFFFFE + 1

    @cached_property
    def _dice(self) -> int:
        return self._seed

    @cached_property
    def framing(self) -> Framing:
        return self.model.framing(self.case.kwargs)

    @cached_property
    def turns(self) -> list["Turn"]:
        """The replies that a model could have written and that the template renders."""
        messages = self.case.messages
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        places = (
            self.scope.turns(self) if self.scope.turns else zip(replies, [*replies[1:], len(messages)], strict=False)
        )
        turns = [Turn(self, at, end) for at, end in places if at and messages[at - 1]["role"] != "assistant"]
        return [turn for turn in turns if turn.prompt.ok and turn.closed.ok and not turn.spells_a_stop()]

    @cached_property
    def parts(self) -> list[Part]:
        return parts_of(self.case, self.model)

    @cached_property
    def slots(self) -> list[Slot]:
        return [slot for part in self.parts for slot in part.slots]

    @cached_property
    def new_slots(self) -> list[Slot]:
        """Those that differ from the trial that this one is like."""
        if self.like is None:
            return self.slots
        parts = zip(self.parts, self.like.parts, strict=True)
        pairs = (it for ours, old in parts if ours is not old for it in zip(ours.slots, old.slots, strict=True))
        return [slot for slot, old in pairs if slot != old]

    def is_new(self, index: int) -> bool:
        """Whether that message differs from the one in the trial that this one is like."""
        return self.like is None or self.parts[index] is not self.like.parts[index]

    def release(self) -> None:
        """Drops the renders. Turns refer back to their trial, and the collector is slow to free what a cycle holds."""
        for name in ("turns", "thoughtless", "whole", "marked"):
            vars(self).pop(name, None)
        self._renders.clear()

    @cached_property
    def traits(self) -> frozenset[str]:
        traits = traits_of(self.case, self.model, self.parts)
        return traits - {GUESSED} if self.scope.is_own_data else traits

    @cached_property
    def is_supported(self) -> bool:
        """False if the case has a feature that the template refuses or shows no sign of.

        The search checks the same conversation without that feature too, so most properties leave this one alone.
        """
        return UNSUPPORTED not in self.traits

    @cached_property
    def marked(self) -> Marked:
        """`whole` with a distinct mark after every text and name, which shows where each one went."""
        return Marked(self._render, self.case, self.slots, self.awaits_reply)

    @cached_property
    def thoughtless(self) -> "Trial | None":
        """The same conversation with no reasoning in it, if it has any."""
        case = without_reasoning(self.case, self.model)
        return None if case is self.case else Trial(self.model, case)


class Turn(Span):
    """One reply of a trial's conversation."""

    def __init__(self, trial: Trial, index: int, end: int) -> None:
        super().__init__(trial.framing, trial.render(index, prompt=True), trial.render(index + 1))
        self.trial, self.model = trial, trial.model
        self.index, self.end = index, end
        self.following: list[Message] = trial.case.messages[index + 1 : end]
        """What the environment answers, up to the next reply."""

    @cached_property
    def next_prompt(self) -> Rendered:
        return self.trial.render(self.end, prompt=True)

    @cached_property
    def shape(self) -> str:
        return "call" if calls_of(self.message) else "reply"

    @property
    def has_results(self) -> bool:
        """Whether tool results follow, and nothing else."""
        return bool(self.following) and all(message["role"] == "tool" for message in self.following)

    def spells_a_stop(self) -> bool:
        """Generation would have stopped inside such a reply, so no model writes it."""
        simple = len(self.message) == 2
        return bool(self.model.stop_text.search(text_of(self.message) if simple else repr(self.message)))

    @cached_property
    def text_slot(self) -> Slot | None:
        """The reply's visible text, if it is in one piece."""
        texts = [slot for slot in message_slots(self.message, self.index) if slot.field == "content"]
        return texts[0] if len(texts) == 1 and texts[0].is_text and texts[0].value else None

    @cached_property
    def frame(self) -> tuple[str, str] | None:
        """What the finished turn has before and after the reply's text."""
        return frame_of(self.model.render, self.closed.case, self.text_slot) if self.text_slot else None

    @property
    def is_text_only(self) -> bool:
        return self.shape == "reply" and not reasoning_of(self.message)
