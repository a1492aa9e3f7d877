"""One case on one model, with everything that several properties need worked out once."""

import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import TypeVar

from titofuzz.data.case import Case
from titofuzz.data.rendering import Rendered
from titofuzz.data.slots import Slot, slots_of
from titofuzz.format.dialect import Support
from titofuzz.models.model import Model
from titofuzz.properties.reasoning import without_reasoning
from titofuzz.properties.tagging import Tagged, tag
from titofuzz.properties.turn import Turn
from titofuzz.strategies.traits import UNSUPPORTED, traits_of

T = TypeVar("T")


class Trial:
    def __init__(self, model: Model, case: Case, *, thorough: bool = False, focus: tuple[str | None, ...] = ()) -> None:
        self.model, self.case, self.dialect = model, case, model.dialect
        self.thorough = thorough
        self.focus = focus
        """While shrinking, the signature being kept. A property may skip work that cannot lead to it."""
        self.awaits_reply = case.messages[-1]["role"] != "assistant"
        self._renders: dict[tuple[int, bool], Rendered] = {}

    def render(self, end: int, prompt: bool = False) -> Rendered:
        """The first `end` messages. `prompt` is `add_generation_prompt`."""
        rendered = self._renders.get((end, prompt))
        if rendered is None:
            rendered = self._renders[end, prompt] = self.model.render(self.case.upto(end), prompt)
        return rendered

    @property
    def whole(self) -> Rendered:
        """The conversation as a model meets it: finished, or with the generation prompt if it awaits a reply."""
        return self.render(len(self.case.messages), self.awaits_reply)

    def variant(self, case: Case) -> Rendered:
        """Another case, rendered in the same way as `whole`."""
        return self.model.render(case, self.awaits_reply)

    @property
    def how(self) -> str:
        """The arguments after the messages with which a script gets `whole`."""
        return ", add_generation_prompt=True" if self.awaits_reply else ""

    def some(self, options: Sequence[T]) -> Sequence[T]:
        """All the options when thorough, else one. Over many cases that covers them all, at a flat cost per case."""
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
    def turns(self) -> list[Turn]:
        """The replies that a model could have written and that the template renders."""
        messages = self.case.messages
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        ends = [*replies[1:], len(messages)]
        turns = [Turn(self, at, end) for at, end in zip(replies, ends, strict=False) if at and at - 1 not in replies]
        return [turn for turn in turns if turn.prompt.ok and turn.closed.ok and not turn.spells_a_stop()]

    @cached_property
    def slots(self) -> list[Slot]:
        return slots_of(self.case)

    @cached_property
    def traits(self) -> frozenset[str]:
        return traits_of(self.case, self.model, self.slots)

    @cached_property
    def is_supported(self) -> bool:
        """False if the case has a feature that the template refuses, ignores or loses outright. What else goes wrong
        with such a case follows from that, so most properties leave it alone."""
        lost = {"calls": self.dialect.calls, "multi-turn": self.dialect.multi_turn}
        is_lost = any(support is Support.PARTIAL and trait in self.traits for trait, support in lost.items())
        return not is_lost and UNSUPPORTED not in self.traits

    @cached_property
    def tagged(self) -> Tagged:
        """`whole` with a distinct tag after every text and name, which shows where each one went."""
        case, tags = tag(self.case, self.slots)
        return Tagged(self.variant(case), tags)

    @cached_property
    def thoughtless(self) -> "Trial | None":
        """The same conversation with no reasoning in it, if it has any."""
        case = without_reasoning(self.case, self.model)
        return None if case is self.case else Trial(self.model, case)
