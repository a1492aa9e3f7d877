"""From the generation prompt to the finished turn."""

from titofuzz.data.messages import text_of
from titofuzz.data.sequences import shared_length, squeeze
from titofuzz.errors import first_line
from titofuzz.format.markers import MARKER
from titofuzz.properties.prefix.history import OLD_REASONING
from titofuzz.properties.prefix.rewrites import Rewrite, after_finishing
from titofuzz.properties.reasoning import bare_text
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.turn import Turn, lacks_replies
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

_SAME = "Make the finished turn start with exactly the generation prompt."
_SEAM_REMEDY = "End the generation prompt where no token can merge across it, or keep prompt and reply ids apart."
HEADER = Fault("header-differs", "the finished turn does not start as the generation prompt does", _SAME)
HISTORY = Fault(
    "history-rewritten",
    "adding the reply changes how the messages before it are rendered",
    "Render earlier messages the same way whether or not a reply follows.",
)
SEAM = Fault("token-seam", "the prompt's last token merges with the reply's first", _SEAM_REMEDY, "tokenizer")
RARE_SEAM = Fault(
    "rare-seam",
    "a reply that starts with whitespace or punctuation merges with the prompt's last token",
    _SEAM_REMEDY,
    "tokenizer",
    once=True,
    severity="warning",
)
PREFILL = Fault(
    "prefill-differs",
    "the generation prompt prefills text that the finished turn lacks",
    _SAME,
    once=True,
    severity="warning",
)
WHITESPACE = Fault(
    "prompt-whitespace",
    "the generation prompt and the finished turn differ in whitespace",
    _SAME,
    once=True,
    severity="warning",
)
NO_PROMPT = Fault(
    "no-generation-prompt",
    "add_generation_prompt has no effect, so the model has to write its own header",
    "Write the assistant header under `if add_generation_prompt`.",
    severity="warning",
)
INSTRUCTIONS = Fault(
    "instructions-move",
    "the system text or tool list is written only while the user's turn is the last",
    "Train on the prompt's ids followed by the reply's, not on the render of the finished conversation.",
    once=True,
    severity="warning",
)
CONTINUATION = Fault(
    "continuation",
    "continue_final_message does not give the start of the finished turn, ending in the prefill",
    "Write the last message's text as it is given.",
)
_REWRITES = {Rewrite.REASONING: OLD_REASONING, Rewrite.THINK_BLOCK: OLD_REASONING, Rewrite.INSTRUCTIONS: INSTRUCTIONS}
_FAULTS = [HEADER, HISTORY, SEAM, CONTINUATION, RARE_SEAM, PREFILL, WHITESPACE, NO_PROMPT, INSTRUCTIONS, OLD_REASONING]


@register_property("prompt-prefix", family="prefix", inapplicable=lacks_replies, faults=_FAULTS)
def prompt_prefix(trial: Trial) -> Outcomes:
    """The generation prompt's ids, and those of a prefill, are a prefix of the finished turn's."""
    for turn in trial.turns:
        if turn.extends_prompt:
            yield _no_prompt(turn) if _writes_own_header(turn) else HELD
            continue
        script = f"""prompt = ids(messages[:{turn.index}], add_generation_prompt=True)
finished = ids(messages[:{turn.index + 1}])
assert finished[: len(prompt)] == prompt, (tokenizer.decode(prompt), tokenizer.decode(finished))"""
        yield Violation(_why(turn), script=script, sides=(side("prompt", turn.prompt), side("finished", turn.closed)))
    # These two go through slower code and seldom depend on the case, so short cases are enough.
    for turn in trial.turns[-1:] if len(trial.case.messages) <= 3 and (trial.thorough or not trial.case.tools) else ():
        if turn.is_text_only and turn.frame and "content-form" not in trial.traits:
            yield _opens_reply(turn, turn.frame[0])
            yield from _continues(turn, *turn.frame)


def _why(turn: Turn) -> Fault:
    model, prompt, closed = turn.model, turn.prompt.text, turn.closed.text
    if closed.startswith(prompt):
        reply = closed[len(prompt) :]
        own_start = text_of(turn.message)[:1]
        return RARE_SEAM if own_start and reply.startswith(own_start) and not own_start.isalpha() else SEAM
    if rewrite := after_finishing(turn):
        return _REWRITES.get(rewrite, HISTORY)
    if _lacks_header(turn):
        return HEADER
    if model.think_markup.search(prompt, max(0, shared_length(prompt, closed) - 12)) and _rest_is_markup(turn):
        return PREFILL
    if squeeze(closed).startswith(squeeze(prompt)):
        return WHITESPACE
    if not turn.is_text_only or not turn.frame or bare_text(closed, model).startswith(bare_text(prompt, model)):
        return PREFILL
    head = bare_text(turn.frame[0], model)
    return PREFILL if bare_text(prompt, model).startswith(head) or head.startswith(bare_text(prompt, model)) else HEADER


def _lacks_header(turn: Turn) -> bool:
    """The control token that opens the prompt's header is nowhere in a finished first reply."""
    opening = MARKER.match(turn.model.dialect.header)
    is_first_reply = turn.is_text_only and turn is turn.trial.turns[0]
    return bool(opening and is_first_reply and opening[0] in turn.prompt.text and opening[0] not in turn.closed.text)


def _rest_is_markup(turn: Turn) -> bool:
    """Whether the prompt, from where it parts from the finished turn, has only markup."""
    rest = turn.prompt.text[shared_length(turn.prompt.text, turn.closed.text) :]
    return not any(map(str.isalpha, MARKER.sub("", turn.model.think_markup.sub("", rest))))


def _opens_reply(turn: Turn, head: str) -> Violation | None:
    history = turn.trial.render(turn.index)
    header = bare_text(head.removeprefix(turn.prompt.text), turn.model)
    if history.text != turn.prompt.text or not head.startswith(turn.prompt.text) or not header:
        return HELD
    return _no_prompt(turn)


def _writes_own_header(turn: Turn) -> bool:
    """The template has a generation prompt, but left it out here."""
    header, prompt = turn.model.dialect.header, turn.prompt.text
    if not header or not turn.closed.text[len(prompt) : len(prompt) + len(header) + 4].lstrip().startswith(header):
        return False
    return not text_of(turn.message).lstrip().startswith(header) and prompt == turn.trial.render(turn.index).text


def _no_prompt(turn: Turn) -> Violation:
    script = f"""history = messages[:{turn.index}]
assert ids(history, add_generation_prompt=True) != ids(history), "the flag changes nothing\""""
    return Violation(NO_PROMPT, script=script, sides=(side("prompt", turn.prompt), side("finished", turn.closed)))


def _continues(turn: Turn, head: str, tail: str) -> Outcomes:
    prefill = text_of(turn.message)
    # What a template does to the text itself is for the round trips to report.
    if turn.closed.text not in (head + prefill + tail, head + prefill.strip() + tail):
        return
    try:
        continued = turn.model.apply(turn.closed.case, continue_final_message=True, tokenize=False)
    except ValueError as error:
        continued = first_line(error)
    if turn.closed.text.startswith(continued.rstrip()) and continued.rstrip().endswith(prefill.strip()):
        yield HELD
        return
    script = f"""prefill, finished = {prefill.strip()!r}, text(messages[:{turn.index + 1}])
try:
    continued = text(messages[:{turn.index + 1}], continue_final_message=True).rstrip()
except ValueError as error:
    raise AssertionError(error) from error
assert finished.startswith(continued) and continued.endswith(prefill), (continued, finished)"""
    sides = (Side("continued", turn.model.encode(continued)), side("finished", turn.closed))
    yield Violation(CONTINUATION, script=script, sides=sides, mark=shared_length(sides[0].ids, sides[1].ids))
