"""Loss masks that need no `{% generation %}` tags."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of
from titofuzz.data.sequences import shared_length, starts_with
from titofuzz.models.model import Model
from titofuzz.models.renderer import Rendered
from titofuzz.remedies.errors import RemedyError, RewriteError
from titofuzz.remedies.live import case_for, model_for, render
from titofuzz.remedies.marks import MARK, with_marked_text
from titofuzz.remedies.seams import seam_between

Sample = tuple[list[int], list[int]]
"""Ids, and a mask of the same length."""


class _Reply(NamedTuple):
    at: int
    prompt: list[int]
    written: list[int]
    """Without the stop token."""
    stop: int | None
    stops_on_header: bool


def assistant_mask(
    tokenizer: Any,
    messages: Sequence[Message],
    tools: Sequence[Any] | None = None,
    *,
    max_length: int | None = None,
    padding_side: Literal["left", "right"] | None = None,
    stop_ids: Iterable[int] | None = None,
    chat_template: str | None = None,
    **kwargs: Any,
) -> Sample:
    """The ids of `apply_chat_template`, and a mask that is 1 on each reply through its stop token.

    Where generation stops on the next message's header, that header is trained, and added after the last reply.
    `max_length` cuts the end off; with `padding_side` it also pads. Further keywords are template variables.
    Raises `RewriteError` if the template rewrites an earlier turn. `turn_samples` works then.
    """
    model, case = model_for(tokenizer, chat_template, stop_ids), case_for(messages, tools, kwargs)
    ids = list(render(model, case).ids)
    mask = [0] * len(ids)
    for reply in _replies(model, case):
        start, end = len(reply.prompt), len(reply.prompt) + len(reply.written)
        if not starts_with(ids, reply.prompt) or ids[start:end] != reply.written:
            raise RewriteError(
                f"the template rewrites messages[{reply.at}] or what comes before it as the conversation grows, so "
                "no one mask is right; titofuzz.turn_samples gives a sample for each turn"
            )
        if reply.stop is not None and reply.stops_on_header and reply.at == len(case.messages) - 1:
            ids.append(reply.stop)
            mask.append(0)
        # A stop token that is rewritten in history is trained as it stands there.
        has_stop = reply.stop is not None and end < len(ids) and ids[end] in model.added_tokens
        end += has_stop and (not reply.stops_on_header or ids[end] in (*model.stop_ids, *model.terminator_ids))
        mask[start:end] = [1] * (end - start)
    return _fitted(model, ids, mask, max_length, padding_side)


def turn_samples(
    tokenizer: Any,
    messages: Sequence[Message],
    tools: Sequence[Any] | None = None,
    *,
    stop_ids: Iterable[int] | None = None,
    chat_template: str | None = None,
    **kwargs: Any,
) -> list[Sample]:
    """For each reply, the prompt that the model would see followed by the reply, with a mask on that reply alone."""
    model, case = model_for(tokenizer, chat_template, stop_ids), case_for(messages, tools, kwargs)
    samples = []
    for reply in _replies(model, case):
        trained = reply.written if reply.stop is None else [*reply.written, reply.stop]
        samples.append((reply.prompt + trained, [0] * len(reply.prompt) + [1] * len(trained)))
    return samples


def _replies(model: Model, case: Case) -> Iterator[_Reply]:
    """A greeting that opens the conversation answers no prompt, so it is not a reply."""
    for at, message in enumerate(case.messages):
        if message["role"] != "assistant" or not at:
            continue
        if spelled := model.stop_text.search(repr(message)):
            raise RemedyError(f"messages[{at}] spells the stop token {spelled[0]}, so generation would end inside it")
        prompt, closed = render(model, case.upto(at), True), render(model, case.upto(at + 1))
        context, rest = _parted(model, prompt, closed)
        stops = [place for place, id in enumerate(rest) if id in model.terminator_ids or id in model.stop_ids]
        if stops and not all(map(model.is_filler, rest[stops[0] : stops[-1]])):
            raise RemedyError(f"the template writes a stop token in the middle of messages[{at}]")
        if calls_of(message) and all(map(model.is_filler, rest)):
            raise RemedyError(f"the template leaves out the calls of messages[{at}]")
        if stops:
            yield _Reply(at, context, rest[: stops[0]], rest[stops[0]], False)
        else:
            seam = seam_between(model, closed.case, ("tool" if calls_of(message) else "user",))
            yield _Reply(at, context, rest, model.id_of(seam.closers[0]) if seam else None, True)


def _parted(model: Model, prompt: Rendered, closed: Rendered) -> tuple[list[int], list[int]]:
    """A finished turn, as the reply's context and the ids from the reply on."""
    start = _reply_start(model, prompt.text, prompt.ids, closed.text, closed.ids)
    if start is not None:
        return closed.ids[:start], closed.ids[start:]
    # Finishing the turn may rewrite the messages before it, so compare from the end of the last of them.
    at = len(prompt.case.messages) - 1
    marked = closed.case.put(("messages", at), with_marked_text(closed.case.messages[at]))
    texts = render(model, marked.upto(at + 1), True).text, render(model, marked).text
    header, turn = (text[text.rfind(MARK) :] for text in texts)
    header_ids, turn_ids = model.encode(header), model.encode(turn)
    start = _reply_start(model, header, header_ids, turn, turn_ids) if all(MARK in it for it in texts) else None
    if start is None or closed.ids[len(closed.ids) - len(turn_ids) + start :] != turn_ids[start:]:
        raise RemedyError(f"the template does not start messages[{at + 1}] with its generation prompt")
    return prompt.ids[: len(prompt.ids) - len(header_ids) + start], turn_ids[start:]


def _reply_start(model: Model, prompt: str, prompt_ids: list[int], closed: str, closed_ids: list[int]) -> int | None:
    """A token that merges across the prompt's end is the reply's. Reasoning markup may be prefilled and then lost."""
    start = shared_length(prompt_ids, closed_ids)
    if closed.startswith(prompt) or not model.think_markup.sub("", model.decode(prompt_ids[start:])).strip():
        return start
    return None


def _fitted(model: Model, ids: list[int], mask: list[int], max_length: int | None, side: str | None) -> Sample:
    if side not in (None, "left", "right") or not (max_length is None or (type(max_length) is int and max_length > 0)):
        raise RemedyError('max_length should be a positive number, and padding_side "left" or "right"')
    if max_length is None or side is None or len(ids) >= max_length:
        return ids[:max_length], mask[:max_length]
    pad = model.eos_id if model.pad_id is None else model.pad_id
    if pad is None:
        raise RemedyError("the tokenizer has neither a pad token nor an EOS token to pad with")
    pads, zeros = [pad] * (max_length - len(ids)), [0] * (max_length - len(ids))
    return (pads + ids, zeros + mask) if side == "left" else (ids + pads, mask + zeros)
