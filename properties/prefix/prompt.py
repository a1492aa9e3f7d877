"""From the generation prompt to the finished turn."""

from titofuzz.data.messages import reasoning_of, say, text_of
from titofuzz.data.sequences import shared_length, squeeze
from titofuzz.errors import first_line
from titofuzz.format.markers import MARKER
from titofuzz.format.marks import fresh_marks
from titofuzz.properties.preconditions import lacks_replies
from titofuzz.properties.prefix.history import OLD_REASONING
from titofuzz.properties.prefix.rewrites import Rewrite, after_finishing
from titofuzz.properties.reasoning import bare_text, leaves_no_room_to_reason
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial, Turn
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

_SAME = "Make the finished turn start with exactly the generation prompt."
_SEAM_REMEDY = "End the generation prompt where no token can merge across it, or keep prompt and reply ids apart."
HEADER = Fault("header-differs", "the finished turn does not start as the generation prompt does", _SAME)
HISTORY = Fault(
    "history-rewritten",
    "adding the reply changes how the messages before it are rendered",
    "Render earlier messages the same way whether or not a reply follows.",
    workaround="train on titofuzz.turn_samples",
    hurts=("rl", "sft"),
)
SEAM = Fault(
    "token-seam",
    "the prompt's last token merges with the reply's first",
    _SEAM_REMEDY,
    "tokenizer",
    workaround="train on titofuzz.turn_samples",
    hurts=("rl", "sft"),
)
RARE_SEAM = Fault(
    "rare-seam",
    "a reply that starts with whitespace or punctuation merges with the prompt's last token",
    _SEAM_REMEDY,
    "tokenizer",
    once=True,
    severity="warning",
    excuse="the reply does not start with a letter; one that does is judged apart",
    workaround="train on titofuzz.turn_samples",
    hurts=("rl", "sft"),
)
PREFILL = Fault(
    "prefill-differs",
    "the generation prompt prefills text that the finished turn lacks",
    _SAME,
    once=True,
    severity="warning",
    excuse="the finished turn has the whole header, and lacks only what the prompt adds to it",
    workaround="train on titofuzz.turn_samples",
    hurts=("rl", "sft"),
)
UNASKED_REASONING = Fault(
    "unasked-reasoning",
    "a reply with reasoning does not follow a prompt that has closed the reasoning block",
    "Switch thinking on for replies that have reasoning.",
    severity="note",
    excuse="no model could write this reply after this prompt; the same reply without reasoning is judged apart",
    in_data="warning",
    hurts=("rl", "sft"),
)
WHITESPACE = Fault(
    "prompt-whitespace",
    "the generation prompt and the finished turn differ in whitespace",
    _SAME,
    once=True,
    severity="warning",
    excuse="only whitespace differs",
    workaround="train on titofuzz.turn_samples",
    hurts=("rl", "sft"),
)
NO_PROMPT = Fault(
    "no-generation-prompt",
    "add_generation_prompt has no effect, so the model has to write its own header",
    "Write the assistant header under `if add_generation_prompt`.",
    severity="warning",
    excuse="the prompt is a prefix of the finished turn",
    workaround="add the assistant header yourself",
    of_row=False,
)
INSTRUCTIONS = Fault(
    "instructions-move",
    "the system text or tool list is written only while the user's turn is the last",
    "Train on the prompt's ids followed by the reply's, not on the render of the finished conversation.",
    once=True,
    severity="warning",
    excuse="every message stays in its place, and only instructions move",
    workaround="train on titofuzz.turn_samples",
    hurts=("rl", "sft"),
)
CONTINUATION = Fault(
    "continuation",
    "continue_final_message does not give the start of the finished turn, ending in the prefill",
    "Write the last message's text as it is given.",
    of_row=False,
    workaround="append the prefill to the generation prompt yourself",
)
_REWRITES = {Rewrite.REASONING: OLD_REASONING, Rewrite.THINK_BLOCK: OLD_REASONING, Rewrite.INSTRUCTIONS: INSTRUCTIONS}
_FAULTS = [
    HEADER,
    HISTORY,
    SEAM,
    CONTINUATION,
    RARE_SEAM,
    PREFILL,
    WHITESPACE,
    NO_PROMPT,
    INSTRUCTIONS,
    OLD_REASONING,
    UNASKED_REASONING,
]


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
        if trial.is_new(turn.index) and turn.is_text_only and turn.frame and "content-form" not in trial.traits:
            yield _opens_reply(turn, turn.frame[0])
            yield from _continues(turn, *turn.frame)


def _why(turn: Turn) -> Fault:
    model, prompt, closed = turn.model, turn.prompt.text, turn.closed.text
    if closed.startswith(prompt):
        own_start = text_of(turn.message)[:1]
        is_rare = own_start and closed.startswith(own_start, len(prompt)) and not own_start.isalpha()
        return RARE_SEAM if is_rare else SEAM
    if rewrite := after_finishing(turn):
        return _REWRITES.get(rewrite, HISTORY)
    if squeeze(closed).startswith(squeeze(prompt)) and not model.think_markup.search(
        text_of(turn.message) + reasoning_of(turn.message)
    ):
        return WHITESPACE
    if not _has_whole_header(turn):
        return HEADER
    if leaves_no_room_to_reason(turn.framing.prefill, model) and (thoughtless := turn.trial.thoughtless):
        without = Turn(thoughtless, turn.index, turn.end)
        if without.closed.text != closed and (without.extends_prompt or _has_whole_header(without)):
            return UNASKED_REASONING
    return PREFILL


def _has_whole_header(turn: Turn) -> bool:
    """Whether all that the prompt has beyond the finished turn comes after the finished turn's own header."""
    model, prompt, closed = turn.model, turn.prompt.text, turn.closed.text
    if bare_text(closed, model).startswith(bare_text(prompt, model)):
        return True
    prefill = turn.framing.prefill
    if (prefill and closed.startswith(prompt.removesuffix(prefill).rstrip())) or _adds_only_own_markers(turn):
        return True
    history = turn.trial.render(turn.index).text
    opening = next(iter(MARKER.finditer(prompt, shared_length(prompt, history))), None)
    if opening and not model.think_markup.match(opening[0]) and opening.end() > len(prompt) - len(turn.unwritten):
        return False
    # A reply of text shows where the header ends, whatever this turn holds.
    word = next(fresh_marks(turn.closed.case))
    plain = turn.closed.case.put(("messages", turn.index), model.dialect.express_message(say("assistant", word)))
    head, ours = bare_text(model.render(plain).text.partition(word)[0], model), bare_text(prompt, model)
    if not (ours.startswith(head) or head.startswith(ours)):
        return False
    header = ours[: len(head)]
    # A call may open with another marker than text does.
    last = MARKER.findall(header)[-1:] if turn.shape == "call" else []
    return bare_text(closed, model).startswith(header.removesuffix(*last or [""]))


def _adds_only_own_markers(turn: Turn) -> bool:
    """Prompt and finished turn share a marker that names the role, and the prompt goes on with others of its own."""
    framing, prompt = turn.framing, turn.prompt.text
    markers = list(MARKER.finditer(prompt, len(prompt) - len(framing.prompt_ending)))
    shared = [it for it in markers if it.end() <= len(prompt) - len(turn.unwritten)]
    own = [it[0] for it in markers[len(shared) - 1 :]]
    # The first marker closes the user's turn, and those before a user's text name no reply.
    if len(shared) < 2 or any(marker in framing.before_user for marker in own):
        return False
    return squeeze(prompt[shared[-1].start() :]) == "".join(own)


def _opens_reply(turn: Turn, head: str) -> Violation | None:
    history = turn.trial.render(turn.index)
    header = bare_text(head.removeprefix(turn.prompt.text), turn.model)
    if history.text != turn.prompt.text or not head.startswith(turn.prompt.text) or not header:
        return HELD
    return _no_prompt(turn)


def _writes_own_header(turn: Turn) -> bool:
    """The template has a generation prompt, but left it out here."""
    header, prompt = turn.framing.header.strip(), turn.prompt.text
    if not header or not turn.closed.text[len(prompt) :].lstrip().startswith(header):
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
