"""One reply, and the renders around it."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from titofuzz.data.case import Message
from titofuzz.data.messages import calls_of, make_result, reasoning_of, say, text_of
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length, starts_with
from titofuzz.data.slots import Slot, message_slots
from titofuzz.format.dialect import Support
from titofuzz.models.model import Model

if TYPE_CHECKING:
    from titofuzz.properties.trial import Trial

_PLACEHOLDER = "zqplaceqz"
_LONGEST_PROMPT = 400


class Turn:
    def __init__(self, trial: "Trial", index: int, end: int) -> None:
        self.trial, self.model = trial, trial.model
        self.index, self.end = index, end
        self.message: Message = trial.case.messages[index]
        self.following: list[Message] = trial.case.messages[index + 1 : end]
        """What the environment answers, up to the next reply."""
        self.prompt = trial.render(index, prompt=True)
        self.closed = trial.render(index + 1)

    @property
    def next_prompt(self) -> Rendered:
        return self.trial.render(self.end, prompt=True)

    @property
    def shape(self) -> str:
        return "call" if calls_of(self.message) else "reply"

    def spells_a_stop(self) -> bool:
        """Generation would have stopped inside such a reply, so no model writes it."""
        simple = len(self.message) == 2
        return bool(self.model.stop_text.search(text_of(self.message) if simple else repr(self.message)))

    @cached_property
    def extends_prompt(self) -> bool:
        return starts_with(self.closed.ids, self.prompt.ids)

    @cached_property
    def start(self) -> int | None:
        """Where the reply begins in `closed.ids`. None if finishing the turn rewrites the messages before it."""
        if self.extends_prompt:
            return len(self.prompt.ids)
        unmatched = self.prompt.text[shared_length(self.prompt.text, self.closed.text) :]
        # A stop token there closes the message before, which is history and not prompt.
        if self.model.stop_text.search(unmatched) or not self._is_generation_prompt(unmatched):
            return None
        return shared_length(self.prompt.ids, self.closed.ids)

    def _is_generation_prompt(self, ending: str) -> bool:
        """Whether the prompt's last characters all come after the text of the last message."""
        if not ending or len(ending) > _LONGEST_PROMPT:
            return not ending
        previous = self.trial.case.messages[self.index - 1]
        key = ("generation prompt", previous["role"], ending)
        if key not in self.model.memo:
            placed = self.model.dialect.express_message(previous | say(previous["role"], _PLACEHOLDER))
            text = self.model.render(self.prompt.case.put(("messages", self.index - 1), placed), True).text
            self.model.memo[key] = _PLACEHOLDER in text and text.rpartition(_PLACEHOLDER)[2].endswith(ending)
        return bool(self.model.memo[key])

    @cached_property
    def stop(self) -> int | None:
        """Where in `closed.ids` the token that ends the reply is, if the finished turn has one."""
        ids, start = self.closed.ids, self.start
        if start is None:
            start = len(ids)
            while start and self.model.is_filler(ids[start - 1]):
                start -= 1
        found = first_of(ids, self.model.stop_ids, start)
        return first_of(ids, self.model.terminator_ids, start) if found is None else found

    @cached_property
    def next_header(self) -> int | None:
        """For a reply with no stop token of its own: the stop id that opens the answer to it, if there is one."""
        model, reply = self.model, self.closed.text.rstrip()[-1:]
        answers = [make_result(call, _PLACEHOLDER) for call in calls_of(self.message)] or [say("user", _PLACEHOLDER)]
        messages = [*self.closed.case.messages, *map(model.dialect.express_message, answers)]
        before = model.render(self.closed.case.with_messages(messages), True).text.partition(_PLACEHOLDER)[0]
        headers = list(model.stop_text.finditer(before))
        if not headers or not before[: headers[-1].start()].rstrip().endswith(reply):
            return None
        return model.id_of(headers[-1][0]) if headers[-1][0] in model.control_ids else None

    @cached_property
    def text_slot(self) -> Slot | None:
        """The reply's visible text, if it is in one piece."""
        texts = [slot for slot in message_slots(self.message, self.index) if slot.field == "content"]
        return texts[0] if len(texts) == 1 and texts[0].is_text and texts[0].value else None

    @cached_property
    def frame(self) -> tuple[str, str] | None:
        """What the finished turn has before and after the reply's text."""
        if self.text_slot is None:
            return None
        text = self.model.render(self.text_slot.set(self.closed.case, _PLACEHOLDER)).text
        head, _, tail = text.partition(_PLACEHOLDER)
        return (head, tail) if text.count(_PLACEHOLDER) == 1 else None

    @property
    def is_text_only(self) -> bool:
        return self.shape == "reply" and not reasoning_of(self.message)


def lacks_replies(model: Model) -> str | None:
    if model.dialect.has_epilogue:
        return "the template writes instructions after the last message, so a reply is never where the model writes"
    return None if model.dialect.shows_replies else "a final reply's text does not show in the ids; see lossless"


def lacks_text(model: Model) -> str | None:
    shows = model.dialect.user is Support.SUPPORTED or model.dialect.shows_replies
    return None if shows else "no message's text shows in the ids; see lossless and renders"


def first_of(ids: list[int], wanted: Sequence[int], start: int) -> int | None:
    tail = ids[start:]
    return min((start + tail.index(id) for id in wanted if id in tail), default=None)
