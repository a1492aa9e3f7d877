"""Rows of plain text, which get no template: a prompt with its completion, or a rendered conversation."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from titofuzz.audit.dataset import truncation
from titofuzz.audit.dataset.sense import EMPTY_REPLY
from titofuzz.audit.dataset.shapes import Text
from titofuzz.audit.logs.examiner import Replies, edges_of
from titofuzz.audit.symptoms import DataFault, Sighting
from titofuzz.data.sequences import shared_length
from titofuzz.format.chat_format import per_model
from titofuzz.format.markers import any_of
from titofuzz.models.model import Model
from titofuzz.properties.violation import Side

CELLS = ("unforgeable", "text-roundtrip", "prompt-prefix", "mask", "stop-token", "rollout")

MERGED = DataFault(
    "merged-boundary",
    "a token spans the end of the prompt, so the model trains on another prompt than it is served",
    "End the prompt on a token boundary: a space belongs to the start of the completion.",
    "tokenizer",
    cell="prompt-prefix",
)
CHANGED = DataFault(
    "text-changed",
    "the ids of a plain text decode to other text",
    "Normalize it first.",
    "tokenizer",
    cell="text-roundtrip",
)
TYPED = DataFault(
    "typed-in-text",
    "a plain text holds a token that starts or ends a turn, and is not a conversation as the template writes one",
    "Take it out, or give the row as messages.",
    "your-code",
    cell="unforgeable",
)
FOREIGN = DataFault(
    "other-template",
    "a text has the control tokens of another model, which are only text to this one",
    "Give the row as messages, or render it with this model's template.",
    "your-code",
)
NO_TURNS = DataFault(
    "no-turns",
    "a text has none of this template's turns, so it trains as plain text",
    "If it is a conversation, give it as messages.",
    "your-code",
    severity="warning",
)

_BARRED_TOKEN = re.compile(r"<[|｜][^<>\s]+[|｜]>")


class Encoded(NamedTuple):
    prompt: list[int]
    ids: list[int]
    text: str
    """With the EOS token that a trainer adds."""


def encoded(model: Model, example: Text) -> Encoded:
    """As TRL does it: special tokens are added unless the text starts with BOS, and EOS unless it ends with it."""
    tokenizer, text = model.tokenizer, example.prompt + (example.completion or "")
    if example.completion is not None and tokenizer.eos_token and not example.completion.endswith(tokenizer.eos_token):
        text += tokenizer.eos_token
    adds_special = not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
    prompt, ids = (list(tokenizer.encode(it, add_special_tokens=adds_special)) for it in (example.prompt, text))
    return Encoded(prompt if example.prompt else [], ids, text)


def check_text(model: Model, example: Text, limit: int | None) -> Iterator[Sighting]:
    prompt, ids, text = encoded(model, example)
    start, written = shared_length(prompt, ids), example.prompt + (example.completion or "")
    if example.completion is not None and not (example.completion if example.is_split else written).strip():
        yield Sighting(EMPTY_REPLY, "its completion is empty")
    if example.is_split and start < len(prompt):
        yield Sighting(MERGED, sides=[Side("prompt", prompt), Side("both", ids)], mark=start)
    if not model.stand_in and (change := _change(model, text)):
        yield Sighting(CHANGED, change)
    yield from _check_framing(model, example, written)
    if limit:
        is_prompt = example.completion is None
        yield from truncation.check_ids(ids, None if is_prompt else start, len(ids) - 1, len(ids), limit)


def _change(model: Model, text: str) -> str | None:
    """Whitespace next to a control token does not count."""
    given, back = (
        "".join(map(str.strip, model.split_at_control_tokens(it)))
        for it in (text, model.decode_as_configured(model.encode(text)))
    )
    at = max(0, shared_length(given, back) - 20)
    return None if given == back else f"{given[at : at + 40]!a} comes back as {back[at : at + 40]!a}"


def _check_framing(model: Model, example: Text, text: str) -> Iterator[Sighting]:
    edges, eos = edges_of(model), model.tokenizer.eos_token or ""
    ids = model.encode(text)
    if (mask := _replies_in(model, ids)) is not None:
        # A completion gets its stop token from the trainer.
        gets_stop = example.completion is not None and model.eos_id in edges.turn_ends
        replies = Replies(model, ids, mask, {len(ids): "length" if gets_stop else "stop"})
        yield from replies.sightings([Side("text", ids, None, mask)])
        return
    framing = "\0".join((*edges.closings, *edges.openings, *map(model.token_text, edges.turn_ends)))
    body = text.removeprefix(model.tokenizer.bos_token or "").removesuffix(eos)
    if typed := [it for it in model.split_at_control_tokens(body)[1::2] if it in model.control_ids and it in framing]:
        yield Sighting(TYPED, f"it has {typed[0]}")
    elif foreign := [it for it in _BARRED_TOKEN.findall(body) if it not in model.control_ids]:
        yield Sighting(FOREIGN, f"it has {foreign[0][:60]}")
    elif not example.is_split and not example.prompt:
        yield Sighting(NO_TURNS)


@per_model
def _patterns(model: Model) -> tuple[re.Pattern[str], re.Pattern[str]]:
    """What comes before a reply, and how the message after it starts."""
    edges = edges_of(model)
    headers = filter(str.strip, [*edges.closings, model.framing().header.strip()])
    return any_of(headers), any_of(filter(None, map(str.strip, edges.openings)))


def _replies_in(model: Model, ids: list[int]) -> list[int] | None:
    """A mask on each reply, from its header through its stop token. None if there is no header."""
    pieces, (headers, openings) = list(map(model.token_text, ids)), _patterns(model)
    text, ends = "".join(pieces), list(accumulate(map(len, pieces)))
    mask, at = [0] * len(ids), 0
    while header := headers.search(text, at):
        following = openings.search(text, header.end())
        start = bisect_right(ends, header.end())
        end = bisect_left(ends, following.end()) + 1 if following else len(ids)
        # A token that closes turns may close a reply's reasoning too.
        closers = [place for place in range(start, end) if ids[place] in edges_of(model).turn_ends]
        stops = [place for place in closers if ids[place] in model.stop_ids] or closers[-1:]
        end = stops[0] + 1 if stops else bisect_right(ends, following.start()) if following else len(ids)
        mask[start:end] = [1] * (end - start)
        at = max(header.end(), ends[end - 1])
    return mask if at else None
