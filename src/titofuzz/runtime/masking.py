"""Loss masks that need no `{% generation %}` tags.

Each trained run of ids stands after exactly the ids of its own generation prompt, holds all of its reply, and ends on
a stop id. Where that cannot be, the helpers raise.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, reasoning_of, text_of
from titofuzz.data.sequences import starts_with
from titofuzz.format.markers import MARKER
from titofuzz.format.marks import between, with_end_marked
from titofuzz.runtime.controls import Writer, writer_for
from titofuzz.runtime.errors import RemedyError, RewriteError
from titofuzz.runtime.formats import format_for
from titofuzz.runtime.inputs import case_for, flat, plain
from titofuzz.runtime.outline import Outline, proven_for, setting_of
from titofuzz.runtime.processors import refuse_cut_image, with_image_ids
from titofuzz.runtime.replies import Marks, Written, closes_reasoning_twice, lost_value, secret_mark, written

type Sample = tuple[list[int], list[int]]
"""Ids, and a mask of the same length."""
type Choice = Literal["all", "last"] | Sequence[int] | Callable[[Message], object]


def assistant_mask(
    tokenizer: Any,
    messages: Sequence[Any],
    tools: Sequence[Any] | None = None,
    *,
    train: Choice = "all",
    max_length: int | None = None,
    padding_side: Literal["left", "right"] | None = None,
    stop_ids: Iterable[int] | None = None,
    chat_template: str | None = None,
    allow_control_tokens: bool = False,
    **kwargs: Any,
) -> Sample:
    """One sequence of ids for a conversation, and a mask that is 1 on each trained reply through its stop token.

    `train` is "all", "last", indices into `messages`, or a test of a message. A reply with `"weight": 0` is never
    trained. `max_length` cuts the end off; with `padding_side` it also pads. Further keywords are template variables.
    Raises `RewriteError` if no one sequence has every reply after its own prompt. `turn_samples` works then.
    """
    max_length = plain(max_length)
    if padding_side not in (None, "left", "right") or not (max_length is None or _is_positive(max_length)):
        raise RemedyError('max_length should be a positive number, and padding_side "left" or "right"')
    masker = _masker(tokenizer, messages, tools, stop_ids, chat_template, allow_control_tokens, kwargs)
    chosen = _chosen(masker.case, train)
    ids, mask = with_image_ids(tokenizer, messages, *masker.joined(chosen), kept=chosen[-1] + 1 if chosen else None)
    refuse_cut_image(tokenizer, ids[max_length:] if max_length else [])
    if max_length is None or padding_side is None or len(ids) >= max_length:
        return ids[:max_length], mask[:max_length]
    pad = masker.chat.eos_id if masker.chat.pad_id is None else masker.chat.pad_id
    if pad is None:
        raise RemedyError("the tokenizer has neither a pad token nor an EOS token to pad with")
    pads, zeros = [pad] * (max_length - len(ids)), [0] * (max_length - len(ids))
    return (pads + ids, zeros + mask) if padding_side == "left" else (ids + pads, mask + zeros)


def turn_samples(
    tokenizer: Any,
    messages: Sequence[Any],
    tools: Sequence[Any] | None = None,
    *,
    train: Choice = "all",
    stop_ids: Iterable[int] | None = None,
    chat_template: str | None = None,
    allow_control_tokens: bool = False,
    **kwargs: Any,
) -> list[Sample]:
    """For each trained reply, its generation prompt followed by the reply, with a mask on that reply alone."""
    masker = _masker(tokenizer, messages, tools, stop_ids, chat_template, allow_control_tokens, kwargs)
    replies = ((messages[: at + 1], masker.reply(at)) for at in _chosen(masker.case, train))
    return [
        with_image_ids(tokenizer, so_far, it.context + it.ids, [0] * len(it.context) + [1] * len(it.ids))
        for so_far, it in replies
    ]


def _is_positive(number: Any) -> bool:
    return type(number) is int and number > 0


def _chosen(case: Case, train: Choice) -> list[int]:
    """A greeting that opens the conversation answers no prompt, so it is not a reply."""
    messages = case.messages
    replies = [at for at, message in enumerate(messages) if at and message["role"] == "assistant"]
    for at in replies:
        if messages[at].get("weight") not in (0, 1, None):
            raise RemedyError(f"the weight of messages[{at}] should be 0 or 1, not {messages[at]['weight']!r}")
    if isinstance(train, str) and train in ("all", "last"):
        chosen = replies if train == "all" else replies[-1:]
    elif callable(train):
        chosen = [at for at in replies if train(messages[at])]
    else:
        indices = plain(flat(list(train) if isinstance(train, set | range) else train))
        allowed = {*replies, *(at - len(messages) for at in replies)}
        if indices is None or not all(type(at) is int and at in allowed for at in indices):
            raise RemedyError('train should be "all", "last", a function of a message, or the indices of replies')
        chosen = sorted({at % len(messages) for at in indices})
    return [at for at in chosen if messages[at].get("weight") != 0]


class _Reply(NamedTuple):
    texts: Written
    context: list[int]
    """The ids of its generation prompt."""
    text: str
    ids: list[int]
    """Like the text, they end with the stop token."""


def _masker(
    tokenizer: Any, messages: Any, tools: Any, stop_ids: Any, template: str | None, allow: bool, kwargs: dict[str, Any]
) -> "_Masker":
    chat = format_for(tokenizer, template, stop_ids)
    # A base model often does not declare the token that its template ends replies with. Training teaches it that.
    learnable = [id for id in chat.terminator_ids if chat.stops_inferred or chat.token_text(id) in chat.closers]
    stops = {*chat.stop_ids, *(learnable if stop_ids is None else ())}
    return _Masker(writer_for(chat, allow), case_for(messages, tools, kwargs), stops)


class _Masker:
    def __init__(self, writer: Writer, case: Case, stops: set[int]) -> None:
        self.writer, self.chat, self.case, self.stops = writer, writer.chat, case, stops
        self._kinds, self._proven = Outline(self.chat).kinds_of(case.messages), proven_for(self.chat)
        self._setting = "mask", setting_of(case)

    def joined(self, chosen: list[int]) -> Sample:
        """The last reply needs its own prompt, so that prompt is the one sequence in which the others can stand."""
        if not chosen:
            ids = self.writer.encode(self.writer.write(self.case))
            return ids, [0] * len(ids)
        *earlier, at = chosen
        last = self.reply(at)
        ids = last.context + last.ids + self._rest(last, at)
        mask = [0] * len(ids)
        for start, end in (*self._runs(earlier, at, last), (len(last.context), len(last.context) + len(last.ids))):
            mask[start:end] = [1] * (end - start)
        return ids, mask

    def reply(self, at: int) -> _Reply:
        chat, case, message = self.chat, self.case.upto(at + 1), self.case.messages[at]
        self._refuse_spelled_stop(at)
        texts = written(self.writer, case)
        outline = Outline(chat)
        outline.extend(case.messages, self._kinds[: at + 1])
        situation = outline.situation(), self._setting, texts.supplies_reasoning
        if situation not in self._proven:
            if flaw := Marks(chat, case, {at}).flaw(at, texts.supplies_reasoning):
                raise RemedyError(f"the template {flaw}")
            self._proven[situation] = 0
        text = self._through_stop(texts.turn, at)
        if part := lost_value(chat, message, text):
            raise RemedyError(f"the template loses or changes the {part} of messages[{at}]")
        if closes_reasoning_twice(chat, message, text):
            field = chat.dialect.reasoning_field
            raise RemedyError(f"the template takes the inline reasoning of messages[{at}] for text; put it in {field}")
        context = self.writer.encode(texts.prompt)
        ids = self._continued(texts.prompt, text)
        if not ids or ids[-1] not in self.stops or not set(chat.stop_ids).isdisjoint(ids[:-1]):
            raise RemedyError(f"the template does not end messages[{at}] on one of the stop ids {sorted(self.stops)}")
        return _Reply(texts, context, text, ids)

    def _refuse_spelled_stop(self, at: int) -> None:
        message = self.case.messages[at]
        if spelled := self.chat.stop_text.search(f"{reasoning_of(message)} {text_of(message)}"):
            raise RemedyError(f"messages[{at}] spells the stop token {spelled[0]}, so generation would end inside it")

    def _through_stop(self, turn: str, at: int) -> str:
        """Where the turn has no stop token of its own, generation stops on the header of what answers it."""
        chat, messages = self.chat, self.case.messages
        if stops := list(chat.stop_text.finditer(turn)):
            allowed = (it for it in stops if chat.control_ids.get(it[0]) in self.stops)
            return turn[: next(allowed, stops[0]).end()]
        usual = "tool" if calls_of(messages[at]) else "user"
        seam = chat.framing(self.case.kwargs).seams.after(self.case.upto(at + 1), (usual,))
        if seam is None:
            raise RemedyError(f"the template writes no stop token after messages[{at}], so the model would never stop")
        return turn + seam.ending

    def _continued(self, prompt: str, text: str) -> list[int]:
        """The ids of a text that follows a prompt. A model cannot take back a token of its prompt to merge it."""
        last_stop = max((prompt.rfind(self.chat.token_text(id)) for id in self.stops), default=0)
        ending = prompt[max(0, last_stop) :]
        before, after = self.writer.encode(ending), self.writer.encode(ending + text)
        if starts_with(after, before):
            return after[len(before) :]
        # Encoded alone, the text could gain a prefix space. So it is put after something that it does not merge with.
        for lead in ("\n", "0", "a", "\U0002000b"):
            before, after = self.writer.encode(lead), self.writer.encode(lead + text)
            if starts_with(after, before):
                return after[len(before) :]
        raise RemedyError("the tokenizer cannot encode a reply apart from the end of its prompt")

    def _rest(self, last: _Reply, at: int) -> list[int]:
        """What the template writes after the last trained reply. Later messages are left out if they rewrite it."""
        so_far, rest = last.texts.prompt + last.text, last.texts.turn[len(last.text) :]
        if at + 1 < len(self.case.messages) and (whole := self.writer.write(self.case)).startswith(so_far):
            rest = whole[len(so_far) :]
        ids = self.writer.encode(self.chat.token_text(last.ids[-1]) + rest)
        return ids[ids.index(last.ids[-1]) + 1 :] if last.ids[-1] in ids else []

    def _runs(self, replies: list[int], last_at: int, last: _Reply) -> Iterator[tuple[int, int]]:
        """Where earlier replies stand in the ids of the last one's prompt.

        Rendering the prompt of each would take quadratic time. So that is done for the first reply in each situation,
        and the prompts of the others are found by how they end.
        """
        text, ids, chat, outline = last.texts.prompt, last.context, self.chat, Outline(self.chat)
        marks = cache(lambda: Marks(chat, self.case.upto(last_at), set(replies), prompt=True))
        last_of_kind = dict(zip(self._kinds[:last_at], range(last_at), strict=True))
        stop, stop_at = 0, 0  # Where the previous reply's stop token is, in the text and in the ids.
        for at in replies:
            self._refuse_spelled_stop(at)
            previous = len(outline.messages)
            outline.extend(self.case.messages[previous:at], self._kinds[previous:at])
            later = frozenset(kind for kind, place in last_of_kind.items() if place > at)
            situation = outline.situation(), self._setting, later, *self._kinds[previous : at + 2]
            ending = self._ending(outline, previous)
            start = _after_repeats(text, ending, self._proven.get(situation, 0), stop) if ending else None
            if start is None:
                start = self._end_of_prompt(at, text)
                if start is None or start < stop:
                    raise self._rewritten(
                        at, f"rewrites messages[{at}] or what comes before it as the conversation grows"
                    )
                if flaw := marks().flaw(at):
                    raise self._rewritten(at, f"{flaw} in a later prompt")
                if ending and text.endswith(ending, stop, start):
                    self._proven[situation] = text.count(ending, stop, start)
            found = chat.stop_text.search(text, start)
            if part := lost_value(chat, self.case.messages[at], text[start : found.end() if found else start]):
                raise self._rewritten(at, f"loses or changes the {part} of messages[{at}] as the conversation grows")
            if found and closes_reasoning_twice(chat, self.case.messages[at], text[start : found.end()]):
                raise self._rewritten(at, f"takes the inline reasoning of messages[{at}] for text in a later prompt")
            start_at = self._ids_before(text, ids, start, stop, stop_at)
            if start_at is None:
                raise self._rewritten(
                    at, f"starts messages[{at}] with text that merges with the last token of its prompt"
                )
            stop_id = chat.control_ids.get(found[0]) if found else None
            if not found or stop_id is None or stop_id not in self.stops:
                raise self._rewritten(at, f"does not end messages[{at}] on a stop id once another message follows it")
            stop, stop_at = found.start(), ids.index(stop_id, start_at)
            yield start_at, stop_at + 1

    def _rewritten(self, at: int, what: str) -> RewriteError:
        self.reply(at)  # If the reply has no right sample of its own either, that is the error to raise.
        return RewriteError(f"the template {what}, so no one mask is right; titofuzz.turn_samples gives one per turn")

    def _end_of_prompt(self, at: int, text: str) -> int | None:
        """None unless the text starts with that reply's generation prompt."""
        prompt = self.chat.render(self.case.upto(at), True).text
        if not prompt or not text.startswith(prompt):
            prompt = self.writer.write(self.case.upto(at), True)
        return len(prompt) if text.startswith(prompt) else None

    def _ending(self, outline: Outline, previous: int) -> str:
        """What a prompt has after its last message's text. Empty if the messages since `previous` could spell it."""
        key = "ending", self._setting, outline.kinds[-1]
        if key not in self._proven:
            *before, last = outline.excerpt()
            marked = self.case.with_messages([*before, with_end_marked(last, secret_mark())])
            ending = between(self.chat.render(marked, True).text, secret_mark())
            self._proven[key] = ending, set(MARKER.findall(ending)).difference(self.chat.dialect.think_markup)
        ending, markers = self._proven.get(key, ("", ()))
        answers = repr(outline.messages[previous + bool(previous) :])
        return ending if markers and not any(marker in answers for marker in markers) else ""

    def _ids_before(self, text: str, ids: list[int], end: int, known: int, known_at: int) -> int | None:
        """How many ids a prefix of the text has. None if they are not a prefix of `ids`."""
        for start, start_at in ((known, known_at), (0, 0)):
            added = self.writer.encode(text[start:end])
            if ids[start_at : start_at + len(added)] == added:
                return start_at + len(added)
        return None


def _after_repeats(text: str, ending: str, count: int, start: int) -> int | None:
    for _ in range(count):
        if (start := text.find(ending, start)) < 0:
            return None
        start += len(ending)
    return start if count else None
