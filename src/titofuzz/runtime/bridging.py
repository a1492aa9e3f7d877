"""The next prompt of a rollout, without encoding again what was sampled."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any

from titofuzz.data.case import Message
from titofuzz.data.messages import calls_of, text_of
from titofuzz.models.model import Model
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.live import case_for, checked_messages, model_for, render
from titofuzz.runtime.marks import MARK, with_marked_calls, with_marked_text
from titofuzz.runtime.seams import Seam, seam_between


def bridge(
    tokenizer: Any,
    messages: Sequence[Message],
    ids: Sequence[int],
    new_messages: Sequence[Message],
    tools: Sequence[Any] | None = None,
    *,
    stop_ids: Iterable[int] | None = None,
    chat_template: str | None = None,
    **kwargs: Any,
) -> list[int] | None:
    """`ids`, unchanged, followed by the template's own ids for `new_messages` and the generation prompt.

    `messages` ends with the sampled turn, and `ids` with its stop token. A turn that was cut off is closed first.
    None means that this step has no such continuation: render the conversation and start a new sample.
    Further keywords are template variables.
    """
    model = model_for(tokenizer, chat_template, stop_ids)
    case, answers = case_for(messages, tools, kwargs), checked_messages(new_messages, "new_messages")
    roles = tuple(dict.fromkeys(message["role"] for message in answers))
    if case.messages[-1]["role"] != "assistant":
        raise RemedyError("messages should end with the sampled assistant turn")
    if "assistant" in roles:
        raise RemedyError("new_messages should hold only what the environment adds, not an assistant turn")
    so_far = ids.tolist() if hasattr(ids, "tolist") else ids
    if not isinstance(so_far, list | tuple) or not so_far or type(so_far[-1]) is not int or so_far[-1] < 0:
        raise RemedyError("ids should be one flat list of token ids: the prompt and the sampled turn")
    if _runs_past_stop(model, so_far, case.messages[-1]):
        raise RemedyError("ids should end with the sampled turn's stop token, without padding or whitespace after it")

    # The whole history is rendered, since what follows a turn may depend on any of it. Only the end is encoded.
    for marked in _marked(case.messages[-1]):
        text = render(model, case.with_messages([*case.messages[:-1], marked, *answers]), True).text
        if MARK in text:
            seam = seam_between(model, case, roles)
            names = {call.get("function", call).get("name") for call in calls_of(marked)}
            if seam is None or (seam.has_one_name and len(names) > 1):
                return None
            suffix = _suffix(model, text, seam, model.token_text(so_far[-1]))
            return None if suffix is None else [*so_far, *suffix]
    return None


def _runs_past_stop(model: Model, ids: Sequence[int], reply: Message) -> bool:
    """Such ids would pass for a turn that was cut off, and be closed twice."""
    if not text_of(reply).strip() and not calls_of(reply):
        return False  # A stop token this near the end may be the prompt's.
    endings = (model.pad_id, *model.stop_ids)
    blanks = takewhile(lambda id: id in endings or model.token_text(id).isspace(), reversed(ids))
    return any(id in model.stop_ids for id in islice(blanks, 1, None))


def _marked(reply: Message) -> Iterator[Message]:
    if calls_of(reply):
        reply = with_marked_calls(reply)
        if not text_of(reply):
            yield reply
    yield with_marked_text(reply)


def _suffix(model: Model, text: str, seam: Seam, last_sampled: str) -> list[int] | None:
    start, end = text.index(MARK), text.rindex(MARK)
    if any(model.id_of(stop) in model.stop_ids for stop in model.stop_text.findall(text, start, end)):
        return None  # Part of the reply is written after the token that the model stopped on.
    terminator = last_sampled if last_sampled in seam.closers else seam.closers[0]
    cut = text.find(terminator, end)
    # An earlier stop token means that this turn does not end as the specimen did.
    earlier = model.stop_text.search(text, end, cut if cut >= 0 else len(text))
    if earlier and earlier[0] not in seam.closers:
        terminator, cut = earlier[0], earlier.start()
    if cut < 0:
        return None
    # Encoded alone, the text after the terminator could gain a prefix space or keep whitespace that it strips.
    suffix = model.encode(text[cut:])
    if suffix[0] != model.id_of(terminator):
        return None
    if last_sampled == terminator:
        return suffix[1:]
    if seam.opens_answer:
        return None if model.stop_text.fullmatch(last_sampled) else suffix
    return suffix[1:] if last_sampled in seam.stand_ins else suffix
