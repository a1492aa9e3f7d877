"""Loss masks that need no `{% generation %}` tags."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from titofuzz.data.case import Message
from titofuzz.models.model import Model
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.live import case_for, model_for, render
from titofuzz.runtime.replies import replies_in, reply_at, reply_places

Sample = tuple[list[int], list[int]]
"""Ids, and a mask of the same length."""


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
    for start, reply in list(replies_in(model, case, ids)):
        end = start + len(reply.written)
        if reply.stop is not None and end == len(ids) and reply.stops_on_header:
            ids.append(reply.stop)
        # A stop token that is rewritten in history is trained as it stands there.
        endings = (*model.stop_ids, *model.terminator_ids) if reply.stops_on_header else model.added_tokens
        end += reply.stop is not None and end < len(ids) and ids[end] in endings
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
    for at in reply_places(case):
        reply = reply_at(model, case, at)
        trained = reply.written if reply.stop is None else [*reply.written, reply.stop]
        samples.append((reply.prompt + trained, [0] * len(reply.prompt) + [1] * len(trained)))
    return samples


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
