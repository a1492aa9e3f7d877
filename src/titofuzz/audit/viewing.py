"""A row's tokens, with their roles and mask."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

from titofuzz.audit.auditor import Brief, auditor_for
from titofuzz.audit.dataset.shapes import conversations_in
from titofuzz.audit.files.rows import Row
from titofuzz.audit.logs.episodes import Sample, episodes_in
from titofuzz.data.case import Case
from titofuzz.data.sequences import shared_length
from titofuzz.engine.worker import Link
from titofuzz.errors import UsageError
from titofuzz.format.markers import reads_as_ending
from titofuzz.models.model import Model
from titofuzz.properties import Trial
from titofuzz.properties.mask.reference import reference_mask
from titofuzz.properties.turn import Turn
from titofuzz.reports.token_view import Passage, Token, TokenSequence, TokenView
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.live import model_for
from titofuzz.runtime.masking import assistant_mask

_MASK_SECONDS = 300.0
"""A mask takes a render of every prefix, which for the longest rows is far more than one render's time."""
_MAX_TURNS = 30
_TEMPLATE = (-1, "template")


def show(tokenizer: Any, conversation: Any, tools: Any = None, **kwargs: Any) -> TokenView:
    """Tokens, ids, roles and mask. A notebook displays the result as HTML, and `print` as text.

    `conversation` is a list of messages, or a row of a dataset or of a rollout log. Further keywords are template
    variables. It runs in this process.
    """
    row = {"messages": conversation} if isinstance(conversation, list | tuple) else conversation
    if isinstance(row, dict):
        row = (
            row | ({"tools": tools} if tools is not None else {}) | ({"chat_template_kwargs": kwargs} if kwargs else {})
        )
    return view_of(model_for(tokenizer), row)


@dataclass(frozen=True)
class Show:
    brief: Brief
    row: Row

    def __call__(self, link: Link) -> TokenView:
        model = auditor_for(self.brief, link).model
        return view_of(model, self.row.value(), self.brief.from_arrow, lambda: link.begin("the mask", _MASK_SECONDS))


def view_of(
    model: Model, row: Any, from_arrow: bool = False, on_rendered: Callable[[], None] = lambda: None
) -> TokenView:
    if (episodes := episodes_in(row)) is not None:
        if model.stand_in:
            raise UsageError("it holds token ids, which need the model's own tokenizer, not a bare template")
        return TokenView([_logged(model, sample) for episode in episodes for sample in episode])
    trials = [Trial(model, conversation.case) for conversation in conversations_in(row, from_arrow)]
    for trial in trials:
        if failure := trial.whole.failure:
            where = f" on line {failure.place.line}" if failure.place else ""
            raise UsageError(f"the template rejects it{where}: {failure.type}: {failure.message}")
    on_rendered()
    return TokenView([_rendered(trial) for trial in trials])


def _token(model: Model, id: int, mask: int | None) -> Token:
    return Token(id, model.token_text(id), id in model.added_tokens and bool(model.token_text(id).strip()), mask)


def _logged(model: Model, sample: Sample) -> TokenSequence:
    runs = groupby(zip(sample.ids, sample.mask, strict=True), key=lambda pair: pair[1])
    passages = [Passage("model" if bit else "context", [_token(model, *it) for it in run]) for bit, run in runs]
    return TokenSequence(passages, "the mask is the log's own")


def _rendered(trial: Trial) -> TokenSequence:
    model, remark = trial.model, "stand-in vocabulary" * trial.model.stand_in
    ids, mask = trial.whole.ids, list[int | None]()
    try:
        answered = _without_prompt(trial)
        given = assistant_mask(model, answered.messages, answered.tools, **answered.kwargs)
        if trial.awaits_reply and ids[: len(given[0])] != given[0] and any(given[1]):
            raise RemedyError("the template rewrites earlier turns once they are answered")
        ids, mask = ids if trial.awaits_reply else given[0], [*given[1]] if any(given[1]) else []
        mask += [0] * (len(ids) - len(mask))
    except RemedyError as error:
        remark = f"? marks tokens with no verdict: {error}"
        mask = _partial_mask(trial)
    mask += [None] * (len(ids) - len(mask))
    passages = []
    for role, start, end in _messages(trial, ids, mask):
        bits = [bit if role == "assistant" else bit or 0 for bit in mask[start:end]]
        passages.append(Passage(role, [_token(model, *it) for it in zip(ids[start:end], bits, strict=True)]))
    return TokenSequence(passages, remark)


def _partial_mask(trial: Trial) -> list[int | None]:
    """From the latest turns only, since each keeps two renders of the whole conversation in memory."""
    replies = [at for at, message in enumerate(trial.case.messages) if at and message["role"] == "assistant"]
    untyped: Any = trial
    turns = [Turn(untyped, at, at + 1) for at in replies[-_MAX_TURNS:]]
    turns = [turn for turn in turns if turn.prompt.ok and turn.closed.ok and not turn.spells_a_stop()]
    if not turns:
        return []
    return reference_mask(turns)[: shared_length(turns[-1].closed.ids, trial.whole.ids)]


def _without_prompt(trial: Trial) -> Case:
    """Up to the last reply, if there is one."""
    replies = [at for at, message in enumerate(trial.case.messages) if message["role"] == "assistant"]
    return trial.case.upto(replies[-1] + 1) if replies else trial.case


def _messages(trial: Trial, ids: list[int], mask: list[int | None]) -> Iterator[tuple[str, int, int]]:
    """A message runs from the end of the turn before it through the end of its own."""
    model = trial.model
    in_separators = (it for it in model.dialect.markers if any(it in between for between in model.dialect.separators))
    endings = (
        model.control_ids.get(it)
        for it in in_separators
        if reads_as_ending(it) and it not in model.dialect.think_markup
    )
    turn_ends = {*model.stop_ids, *model.terminator_ids, *endings}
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
    text, tagged = trial.whole.text, trial.tagged
    slots = {tag: slot for slot, tag in tagged.tags}
    offsets = trial.model.tokenizer.backend_tokenizer.encode(text, add_special_tokens=False).offsets
    starts = [start for start, _ in offsets]
    pieces, at = re.split(r"(zq\d+qz)", tagged.rendered.text), 0
    for piece, tag in zip(pieces[::2], pieces[1::2], strict=False):
        if (found := text.find(piece.strip(), at)) < 0:
            continue
        at = found + len(piece.strip())
        # A name may be written again, in the header of its result.
        if slot := slots.pop(tag, None):
            own, owner = slot.value.strip(), (slot.path[1] if slot.role != "tools" else -1, slot.role)
            edges = (at - len(own), at) if piece.strip().endswith(own) else (at,)
            yield from ((bisect_left(starts, edge), owner) for edge in edges)
