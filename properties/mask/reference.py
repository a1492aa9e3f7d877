"""The reference mask, which never relies on `{% generation %}`, and how another mask differs from it."""

from collections.abc import Sequence

from titofuzz.data.sequences import shared_length
from titofuzz.models.model import Model
from titofuzz.properties.trial import Turn
from titofuzz.properties.violation import Fault

_COVER = (
    "Train on each reply from the end of the generation prompt through its stop token, as titofuzz.assistant_mask does."
    " For a template's own tags, `titofuzz fix` offers to move them."
)
STOP_LEFT_OUT = Fault(
    "stop-not-trained",
    "the mask leaves out the stop token, so the model never learns to stop",
    _COVER,
    workaround="mask with titofuzz.assistant_mask",
)
REPLY_LEFT_OUT = Fault(
    "reply-not-trained", "the mask leaves out part of a reply", _COVER, workaround="mask with titofuzz.assistant_mask"
)
PROMPT_TAKEN_IN = Fault(
    "prompt-trained",
    "the mask takes in tokens that the model never writes",
    _COVER,
    workaround="mask with titofuzz.assistant_mask",
)
TAIL = Fault(
    "tail-trained",
    "the mask takes in whitespace or a closing token after the stop",
    _COVER,
    once=True,
    severity="warning",
    excuse="only whitespace or a stop token is wrong",
    workaround="mask with titofuzz.assistant_mask",
)
WHITESPACE = Fault(
    "whitespace-masked",
    "the mask is wrong on whitespace at the start of a reply",
    _COVER,
    once=True,
    severity="warning",
    excuse="only whitespace is wrong",
    workaround="mask with titofuzz.assistant_mask",
)
PREFILL = Fault(
    "prefill-masked",
    "the mask and the generation prompt disagree on the reasoning markup",
    _COVER,
    once=True,
    severity="warning",
    excuse="only reasoning markup is wrong",
    workaround="mask with titofuzz.assistant_mask",
)
MASK_FAULTS = [STOP_LEFT_OUT, REPLY_LEFT_OUT, PROMPT_TAKEN_IN, TAIL, WHITESPACE, PREFILL]


def reference_mask(turns: Sequence[Turn]) -> list[int | None]:
    """For the ids of the last turn's finished conversation. None marks tokens on which there is no verdict.

    A reply counts where its prompt and its own ids, up to the stop token, are a prefix of those final ids. Around a
    reply that the template rewrites, no one-pass mask is right, and the prefix properties name the cause.
    """
    final, model = turns[-1].closed.ids, turns[-1].model
    replies = [at for at, message in enumerate(turns[-1].closed.case.messages) if message["role"] == "assistant"]
    by_index = {turn.index: turn for turn in turns}
    mask: list[int | None] = [None] * len(final)
    known: int | None = 0
    for index in replies:
        turn = by_index.get(index)
        end = turn.end_in(final) if turn else None
        if turn is None or turn.start is None or end is None:
            known = None
            continue
        if known is not None:
            mask[known : turn.start] = [0] * (turn.start - known)
        elif turn.extends_prompt:
            history = shared_length(turn.trial.render(index).ids, turn.prompt.ids)
            mask[history : turn.start] = [0] * (turn.start - history)
        mask[turn.start : end] = [1] * (end - turn.start)
        if not turn.extends_prompt:
            doubtful = min(_end_of_reasoning(model, final, turn.start, end), len(final))
            mask[turn.start : doubtful] = [None] * (doubtful - turn.start)
        # Calls may go on after a stop token, which `stop-token` reports.
        goes_on = turn.shape == "call" and not all(map(model.is_filler, turn.closed.ids[end:]))
        known = None if goes_on else end
    if known is not None:
        mask[known:] = [0] * (len(final) - known)
    return mask[: len(final)]


def _end_of_reasoning(model: Model, ids: list[int], start: int, end: int) -> int:
    """For a turn that parts from its prompt, the first token that the model surely writes.

    The token where they part may be the prompt's. So may any reasoning, if the prompt had closed that block.
    """
    markup = [at for at in range(start, min(end, len(ids))) if model.think_markup.search(model.token_text(ids[at]))]
    at = max(markup, default=start) + 1
    while markup and at < min(end, len(ids)) and model.token_text(ids[at]).isspace():
        at += 1
    return at


def mask_fault(
    model: Model, ids: list[int], expected: Sequence[int | None], mask: Sequence[int]
) -> tuple[Fault, int] | None:
    """The worst way in which a mask differs from the reference, and the first token that shows it."""
    wrong = [at for at, (want, got) in enumerate(zip(expected, mask, strict=True)) if want is not None and want != got]
    if not wrong:
        return None
    markup = _markup_positions(model, ids, wrong)
    found: dict[Fault, int] = {}
    after_stop = False
    for at in wrong:
        is_blank = not model.token_text(ids[at]).strip()
        after_stop = at > 0 and (expected[at - 1] == 1 or (after_stop and at - 1 in wrong))
        if expected[at] == 0 and after_stop and (is_blank or ids[at] in model.stop_ids):
            fault = TAIL
        elif at in markup:
            fault = PREFILL
        elif is_blank:
            fault = WHITESPACE
        elif expected[at] == 0:
            fault = PROMPT_TAKEN_IN
        else:
            fault = STOP_LEFT_OUT if ids[at] in (*model.stop_ids, *model.terminator_ids) else REPLY_LEFT_OUT
        found.setdefault(fault, at)
    worst = next(
        it for it in (PROMPT_TAKEN_IN, REPLY_LEFT_OUT, STOP_LEFT_OUT, PREFILL, WHITESPACE, TAIL) if it in found
    )
    return worst, found[worst]


def _markup_positions(model: Model, ids: list[int], wrong: list[int]) -> set[int]:
    """The runs of wrong tokens that spell nothing but reasoning markup."""
    found: set[int] = set()
    run: list[int] = []
    for at in (*wrong, -2) if model.dialect.think_markup else ():
        if run and at != run[-1] + 1:
            text = model.decode([ids[position] for position in run])
            if text.strip() and not model.think_markup.sub("", text).strip():
                found.update(run)
            run = []
        run.append(at)
    return found
