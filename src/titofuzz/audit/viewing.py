"""A row's tokens, with their roles and mask."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from titofuzz.audit.dataset import sense, texts
from titofuzz.audit.dataset.conversions import Context
from titofuzz.audit.dataset.examiner import plain_data, standardized
from titofuzz.audit.dataset.images import expansion_of
from titofuzz.audit.dataset.shapes import Chat, Text, layout_of
from titofuzz.audit.logs.examiner import edges_of
from titofuzz.audit.logs.formats import Sample, episodes_in
from titofuzz.audit.objects import as_lists, model_of
from titofuzz.data.sequences import shared_length, starts_with
from titofuzz.errors import UsageError
from titofuzz.format.images import Expansion, ImageError, ProcessorError, images_of
from titofuzz.format.marks import MARK
from titofuzz.models.model import Model
from titofuzz.properties import Trial
from titofuzz.properties.mask.reference import reference_mask
from titofuzz.properties.trial import Turn
from titofuzz.reports.token_view import Passage, Token, TokenSequence, TokenView
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.masking import assistant_mask

type Mask = list[int | None]

_MAX_TURNS = 30
_TEMPLATE = (-1, "template")


def show(tokenizer: Any, conversation: Any, tools: Any = None, **kwargs: Any) -> TokenView:
    """Tokens, ids, roles and mask. A notebook displays the result as HTML, and `print` as text.

    `conversation` is a list of messages, a row of a dataset or of a rollout log, or a batch. Further keywords are
    template variables. It runs in this process.
    """
    row = {"messages": list(conversation)} if isinstance(conversation, list | tuple) else as_lists(conversation)
    if isinstance(row, dict):
        row |= ({"tools": _schemas(tools)} if tools is not None else {}) | (
            {"chat_template_kwargs": kwargs} if kwargs else {}
        )
    return view_of(model_of(tokenizer), row)


def _schemas(tools: Any) -> Any:
    from transformers.utils import get_json_schema

    return [get_json_schema(it) if callable(it) else it for it in tools] if isinstance(tools, list | tuple) else tools


def view_of(
    model: Model,
    row: Any,
    structs: Collection[str] = (),
    folder: Path | None = None,
    on_rendered: Callable[[], None] = lambda: None,
) -> TokenView:
    """`on_rendered` is called once the template has shown that it ends."""
    if (episodes := episodes_in(row)) is not None:
        if model.stand_in:
            raise UsageError("it holds token ids, which need the model's own tokenizer, not a bare template")
        return TokenView([_logged(model, sample) for episode in episodes for sample in episode])
    layout = layout_of(row, [name for name, _ in model.dialect.switches])
    if isinstance(layout.examples[0], Text):
        return TokenView([_plain_text(model, it) for it in layout.examples])
    chats = [_loadable(model, chat, structs) for chat in layout.examples]
    trials = [Trial(model, plain_data(chat.case)) for chat, _ in chats]
    for trial in trials:
        if failure := trial.whole.failure:
            where = f" on line {failure.place.line}" if failure.place else ""
            raise UsageError(f"the template rejects it{where}: {failure.type}: {failure.message}")
    on_rendered()
    sequences = []
    for trial, (chat, remarks) in zip(trials, chats, strict=True):
        images = None
        try:
            if pictures := images_of(chat.case, layout.images):
                images = expansion_of(model, trial.whole, pictures, folder)
        except (ImageError, ProcessorError) as error:
            remarks.append(f"the tokens of its images are left out: {error}")
        sequences.append(_rendered(trial, chat.prompt_length, images, remarks))
    return TokenView(sequences)


def _loadable(model: Model, chat: Chat, structs: Collection[str]) -> tuple[Chat, list[str]]:
    """As a trainer would pass it on, unless that is no conversation at all."""
    if sense.is_well_formed(chat.case):
        return chat, []
    case, length, applied = standardized(chat, Context(model.dialect, structs))
    return Chat(case, length), [f"shown as `audit --repair` writes it: {', '.join(it.done for it in applied)}"]


def _token(model: Model, id: int, mask: int | None) -> Token:
    return Token(id, model.token_text(id), id in model.added_tokens and bool(model.token_text(id).strip()), mask)


def _by_mask(model: Model, ids: list[int], mask: list[int], names: tuple[str, str]) -> list[Passage]:
    runs = groupby(zip(ids, mask, strict=True), key=lambda pair: pair[1])
    return [Passage(names[bit], [_token(model, *it) for it in run]) for bit, run in runs]


def _logged(model: Model, sample: Sample) -> TokenSequence:
    return TokenSequence(_by_mask(model, sample.ids, sample.mask, ("context", "model")), "the mask is the log's own")


def _plain_text(model: Model, example: Text) -> TokenSequence:
    prompt, ids, _ = texts.encoded(model, example)
    start = shared_length(prompt, ids)
    mask = [0] * start + [1] * (len(ids) - start)
    names = "prompt", "completion" if prompt else "text"
    return TokenSequence(_by_mask(model, ids, mask, names), "plain text gets no template")


def _rendered(trial: Trial, prompt_length: int | None, images: Expansion | None, remarks: list[str]) -> TokenSequence:
    model = trial.model
    if prompt_length and prompt_length < len(trial.case.messages):
        ids, mask = trial.whole.ids, _completion_mask(trial, prompt_length)
        remarks.append("the loss is on all that follows the prompt")
    else:
        ids, mask = _reply_mask(trial, remarks)
        mask = [0] * len(ids) if prompt_length else mask
    passages = []
    for role, start, end in _messages(trial, ids, mask):
        bits = [bit if role == "assistant" else bit or 0 for bit in mask[start:end]]
        tokens = list(zip(ids[start:end], bits, strict=True))
        if images and len(ids) == len(trial.whole.ids):
            places = range(images.place_of(start), images.place_of(end))
            tokens = [(images.ids[at], bits[images.origins[at] - start]) for at in places]
        passages.append(Passage(role, [_token(model, *it) for it in tokens]))
    return TokenSequence(passages, "; ".join([*remarks, *["stand-in vocabulary"] * model.stand_in]))


def _completion_mask(trial: Trial, prompt_length: int) -> Mask:
    """As TRL has it, less the replies of weight 0."""
    ids, messages = trial.whole.ids, trial.case.messages
    start = shared_length(trial.render(prompt_length, True).ids, ids)
    mask: Mask = [*[0] * start, *[1] * (len(ids) - start)]
    for at in (at for at in range(prompt_length, len(messages)) if messages[at].get("weight") == 0):
        first, end = (shared_length(it.ids, ids) for it in (trial.render(at, True), trial.render(at + 1)))
        mask[first:end] = [0] * (end - first)
    return mask


def _reply_mask(trial: Trial, remarks: list[str]) -> tuple[list[int], Mask]:
    """The ids are the template's, and then the stop token of a model that stops on the next message's header."""
    ids, case = trial.whole.ids, trial.case
    if not sense.trained_replies(case, None):
        return ids, [0] * len(ids)
    try:
        own, bits = assistant_mask(trial.model, case.messages, case.tools, allow_control_tokens=True, **case.kwargs)
        if not (starts_with(own, ids) or starts_with(ids, own)):
            raise RemedyError("the template changes a reply's prompt, which titofuzz.assistant_mask keeps")
    except RemedyError as error:
        remarks.append(f"? marks tokens with no verdict: {error}")
        mask = _partial_mask(trial)
        return ids, mask + [None] * (len(ids) - len(mask))
    return max(ids, own, key=len), [*bits, *[0] * (len(ids) - len(bits))]


def _partial_mask(trial: Trial) -> Mask:
    """From the latest turns only, since each keeps two renders of the whole conversation in memory."""
    replies = [at for at, message in enumerate(trial.case.messages) if at and message["role"] == "assistant"]
    turns = [Turn(trial, at, at + 1) for at in replies[-_MAX_TURNS:]]
    turns = [turn for turn in turns if turn.prompt.ok and turn.closed.ok and not turn.spells_a_stop()]
    if not turns:
        return []
    mask = reference_mask(turns)[: shared_length(turns[-1].closed.ids, trial.whole.ids)]
    for turn in (it for it in turns if it.message.get("weight") == 0 and it.start is not None):
        mask[turn.start : len(turn.closed.ids)] = [it and 0 for it in mask[turn.start : len(turn.closed.ids)]]
    return mask


def _messages(trial: Trial, ids: list[int], mask: list[int | None]) -> Iterator[tuple[str, int, int]]:
    """A message runs from the end of the turn before it through the end of its own."""
    model = trial.model
    turn_ends = edges_of(model).turn_ends
    owners = [_TEMPLATE] * len(ids)
    for (start, owner), (end, following) in pairwise([(0, _TEMPLATE), *_anchors(trial), (len(ids), _TEMPLATE)]):
        cuts = [at + 1 for at in range(start, end) if ids[at] in turn_ends] if owner != following else [end]
        cuts = [_after_whitespace(model, ids, cut, end) for cut in cuts or [start]]
        while cuts[0] < end and mask[cuts[0]] and owner[1] == "assistant":
            cuts = [cuts[0] + 1, *(cut for cut in cuts[1:] if cut > cuts[0])]
        owners[start : cuts[0]] = [owner] * (cuts[0] - start)
        owners[cuts[-1] : end] = [following] * (end - cuts[-1])
    start = 0
    for (_, role), run in groupby(owners):
        end = start + len(list(run))
        yield "assistant" if role == _TEMPLATE[1] and any(mask[start:end]) else role, start, end
        start = end


def _after_whitespace(model: Model, ids: list[int], at: int, end: int) -> int:
    return next((it for it in range(at, end) if model.token_text(ids[it]).strip()), end)


def _anchors(trial: Trial) -> Iterator[tuple[int, tuple[int, str]]]:
    """The tokens at both ends of each text, with the message that it belongs to."""
    text, marked = trial.whole.text, trial.marked
    slots = {word: slot for slot, word in marked.marks}
    offsets = trial.model.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).offsets
    starts = [start for start, _ in offsets]
    pieces, at = re.split(f"({MARK.pattern})", marked.rendered.text), 0
    for piece, word in zip(pieces[::2], pieces[1::2], strict=False):
        if (found := text.find(piece.strip(), at)) < 0:
            continue
        at = found + len(piece.strip())
        # A name may be written again, in the header of its result.
        if slot := slots.pop(word, None):
            own, owner = slot.value.strip(), (slot.path[1] if slot.role != "tools" else -1, slot.role)
            edges = (at - len(own), at) if piece.strip().endswith(own) else (at,)
            yield from ((bisect_left(starts, edge), owner) for edge in edges)
