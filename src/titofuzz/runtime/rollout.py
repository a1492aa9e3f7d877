"""One episode of multi-turn RL: its messages, its ids and its mask, kept in step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from titofuzz.data.case import Message
from titofuzz.data.messages import calls_of, say
from titofuzz.data.sequences import squeeze
from titofuzz.format.images import is_processor
from titofuzz.runtime.bridging import answers_in, appended
from titofuzz.runtime.controls import writer_for
from titofuzz.runtime.errors import DeclinedError, RemedyError
from titofuzz.runtime.formats import format_for
from titofuzz.runtime.inputs import case_for, flat, plain, plain_message, plain_messages, token_ids
from titofuzz.runtime.outline import Outline
from titofuzz.runtime.replies import open_block

_PROMPT_END = 16
"""So many ids hold any reasoning markup that a generation prompt ends with."""


@dataclass
class TrainingSample:
    ids: list[int]
    mask: list[int]
    """1 on each sampled id."""
    logprobs: list[float] | None
    """As long as `ids`, and 0.0 where the mask is 0. None if none were given."""
    fork_reason: str | None = None
    """Why it does not continue the sample before it. None for the first."""


class Rollout:
    """Sample from `prompt`, give the ids to `add_sample` and the environment's answer to `add_messages`, and repeat.

    Sampled ids are never encoded again. Tool results are always appended to them. A new user turn forks, which
    starts a new sample, if the template then rewrites the history, unless `keep_history` is set. Further keywords
    are template variables.
    """

    def __init__(
        self,
        tokenizer: Any,
        messages: Sequence[Any],
        tools: Sequence[Any] | None = None,
        *,
        keep_history: bool = False,
        stop_ids: Iterable[int] | None = None,
        chat_template: str | None = None,
        allow_control_tokens: bool = False,
        **kwargs: Any,
    ) -> None:
        if is_processor(tokenizer):
            raise RemedyError("Rollout takes no processor; use titofuzz.bridge for a rollout with images")
        self._chat = format_for(tokenizer, chat_template, stop_ids)
        self._writer = writer_for(self._chat, allow_control_tokens)
        self._options, self._keep_history = case_for(messages, tools, kwargs), keep_history
        self.stop_ids: list[int] = list(dict.fromkeys([*self._chat.stop_ids, *self._chat.terminator_ids]))
        """Have the sampler stop on these, and keep the one that it stopped on."""
        self._samples: list[TrainingSample] = []
        self._has_logprobs: bool | None = None
        self._reply: Message | None = None
        """The sampled turn that awaits its answer."""
        self._reply_start = 0
        self._outline: Outline
        self._start(self._outline_of(self._options.messages), None)

    @property
    def prompt(self) -> list[int]:
        """The ids to sample from next. After a turn that was cut off, sampling from them continues that turn."""
        return self._samples[-1].ids.copy()

    @property
    def messages(self) -> list[Message]:
        """A copy of the conversation so far."""
        messages: list[Message] = plain([*self._outline.messages, *filter(None, [self._reply])])
        return messages

    def add_sample(self, ids: Sequence[int], logprobs: Sequence[float] | None = None, message: Any = None) -> Message:
        """Takes the ids that were sampled after `prompt`, with the stop token if one was reached.

        `message` is the turn as a parser read it. Without one, the decoded text is its content. Returns the message.
        """
        sample, sampled = self._samples[-1], token_ids(ids, "ids")
        if self._reply is not None and sample.ids[-1] in self.stop_ids:
            raise RemedyError("the last turn has ended; call add_messages before sampling again")
        if not set(self._chat.stop_ids).isdisjoint(sampled[:-1]):
            raise RemedyError(
                "ids should be only the sampled ones, with no prompt before them and nothing after the stop"
            )
        scores = self._checked_logprobs(logprobs, len(sampled))
        start = len(sample.ids) if self._reply is None else self._reply_start
        if message is None:
            ending = self._chat.decode(sample.ids[max(0, start - _PROMPT_END) : start])
            block = open_block(self._chat.framing(self._options.kwargs), ending)
            message = say("assistant", block + self._text_of(sample.ids[start:] + sampled))
        reply = plain_message(message, "message")
        if reply["role"] != "assistant":
            raise RemedyError("message should be an assistant turn")
        self._reply, self._reply_start, self._has_logprobs = reply, start, logprobs is not None
        self._extend(sampled, 1, scores)
        returned: Message = plain(reply)
        return returned

    def add_messages(self, messages: Sequence[Any]) -> None:
        """Takes all that the environment answers to the sampled turn. If this raises, the rollout is unchanged."""
        answers = answers_in(messages, "messages")
        if self._reply is None:
            raise RemedyError("there is no sampled turn to answer; give all the answers to a turn in one call")
        outline = self._outline.extended([self._reply, *answers])
        try:
            if not self._keep_history and any(message["role"] == "user" for message in answers):
                self._check_history_is_kept(outline, len(answers))
            ids = appended(self._writer, outline, self._options, len(answers), self._samples[-1].ids[-1])
        except DeclinedError as declined:
            self._start(outline, str(declined))
        else:
            self._outline, self._reply = outline, None
            self._extend(ids, 0, [0.0] * len(ids))

    def rewrite(self, messages: Sequence[Any]) -> None:
        """Replaces the history, as a summary of it does, and starts a new sample."""
        self._start(self._outline_of(plain_messages(messages, "messages")), "the history was replaced")

    def samples(self) -> list[TrainingSample]:
        """What to train on. Each ends with its last sampled id, and every sampled id is in exactly one."""
        found = []
        for sample in (it for it in self._samples if 1 in it.mask):
            end = len(sample.mask) - sample.mask[::-1].index(1)
            logprobs = sample.logprobs[:end] if self._has_logprobs and sample.logprobs else None
            found.append(TrainingSample(sample.ids[:end], sample.mask[:end], logprobs, sample.fork_reason))
        return found

    def _outline_of(self, messages: list[Message]) -> Outline:
        if messages[-1]["role"] == "assistant":
            raise RemedyError("messages should await a reply, and not end with an assistant turn")
        return Outline(self._chat).extended(messages)

    def _start(self, outline: Outline, reason: str | None) -> None:
        ids = self._writer.encode(self._writer.write(self._options.with_messages(outline.messages), True))
        self._samples.append(TrainingSample(ids, [0] * len(ids), [0.0] * len(ids), reason))
        self._outline, self._reply = outline, None

    def _extend(self, ids: list[int], bit: int, logprobs: list[float]) -> None:
        sample = self._samples[-1]
        assert sample.logprobs is not None
        sample.ids += ids
        sample.mask += [bit] * len(ids)
        sample.logprobs += logprobs

    def _checked_logprobs(self, logprobs: Any, count: int) -> list[float]:
        if self._has_logprobs not in (None, logprobs is not None):
            raise RemedyError("give logprobs with every sample of a rollout, or with none")
        scores = [0.0] * count if logprobs is None else plain(flat(logprobs))
        if scores is None or len(scores) != count or not set(map(type, scores)) <= {int, float}:
            raise RemedyError(f"logprobs should be one flat list of {count} numbers, one for each sampled id")
        return list(map(float, scores))

    def _text_of(self, sampled: list[int]) -> str:
        return self._chat.decode(sampled[:-1] if sampled[-1] in self.stop_ids else sampled)

    def _check_history_is_kept(self, outline: Outline, count: int) -> None:
        """A server would render the next prompt afresh. Appending is the same only if that keeps what was sampled."""
        case = self._options.with_messages(outline.excerpt())
        before, after = self._chat.render(case.upto(-count - 1), True), self._chat.render(case, True)
        if not (before.ok and after.ok):
            return  # The next step renders the whole conversation, and says what the template rejects.
        sampled = squeeze(self._text_of(self._samples[-1].ids[self._reply_start :])).rstrip("\ufffd")
        # A call is sampled in whichever spacing and order, so only its prompt can be compared.
        kept = squeeze(before.text) + sampled * (not calls_of(case.messages[-count - 1]))
        if not squeeze(after.text).startswith(kept):
            raise DeclinedError("the template rewrites earlier turns after a new user message")
