"""No crash is swallowed: the other properties skip what does not render, and this one reports it."""

from titofuzz.format.dialect import Support
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation
from titofuzz.strategies.sketch import plain_equivalent
from titofuzz.strategies.traits import GUESSED, tier_of

CRASH = Fault(
    "crash",
    "the template crashes on a valid conversation",
    "Handle this input, or refuse it with `raise_exception`. For content parts, null content and either form of "
    "arguments, `titofuzz fix` offers an edit.",
)
SHAPE_REFUSED = Fault(
    "shape-refused",
    "the template refuses a shape that clients send, although it renders the plain equivalent",
    "Accept this shape too, or convert it before rendering.",
    severity="warning",
    excuse="the same conversation renders in the template's own shapes",
    workaround="convert requests to the template's own shapes",
    in_data="error",
)
BASICS_REFUSED = Fault(
    "basics-refused",
    "the template refuses every user message, every reply, or every result of a call that it renders",
    "Look at the condition that raises. Without this input no chat or tool loop can go on.",
    once=True,
    of_missing_feature=True,
)
REQUEST_REFUSED = Fault(
    "request-refused",
    "the template refuses a routine request",
    "Render it. Clients send such requests to any model.",
    severity="warning",
    excuse="it is refused with a message, not rendered wrongly",
    workaround="rewrite such requests before rendering",
    in_data="error",
)
REFUSED = Fault(
    "refused",
    "the template refuses this conversation on purpose",
    severity="note",
    in_data="error",
    excuse="the input is hostile, or has a feature that the template refuses outright",
)

_CRASH_SCRIPT = """try:
    text(messages[:{end}], add_generation_prompt={prompt})
except Exception as error:
    assert type(error) is TemplateError, f"the template crashes: {{error!r}}\""""
_REFUSAL_SCRIPT = 'assert not refuses(messages[:{end}], add_generation_prompt={prompt}), "the template refuses it"'


@register_property(
    "renders",
    family="format",
    faults=[CRASH, SHAPE_REFUSED, BASICS_REFUSED, REQUEST_REFUSED, REFUSED],
    any_feature=True,
)
def renders(trial: Trial) -> Outcomes:
    """A valid conversation renders, or is refused on purpose."""
    messages = trial.case.messages
    cuts = [(len(messages), trial.awaits_reply)]
    first_user = next(at for at, message in enumerate(messages) if message["role"] == "user")
    for at in range(first_user + 1, len(messages)):
        if messages[at]["role"] == "assistant":
            cuts += [(at, messages[at - 1]["role"] != "assistant"), (at + 1, False)]
    for end, prompt in cuts:
        failure = trial.render(end, prompt).failure
        if failure is None:
            yield HELD
            continue
        # Where the input was a guess, so is the claim that it is valid.
        if GUESSED in trial.traits:
            return
        fault = CRASH
        if failure.refused:
            fault = _refusal(trial, end, prompt)
        script = (_REFUSAL_SCRIPT if failure.refused else _CRASH_SCRIPT).format(end=end, prompt=prompt)
        details = [f"{failure.type}: {failure.message}"]
        yield Violation(fault, script=script, place=failure.place, details=details.copy)
        return


def _refusal(trial: Trial, end: int, prompt: bool) -> Fault:
    dialect, case = trial.dialect, trial.case.upto(end)
    if trial.model.render(plain_equivalent(case, dialect), prompt).ok:
        return SHAPE_REFUSED
    loop_is_cut = dialect.calls is Support.SUPPORTED and dialect.results is Support.REFUSED
    refuses_replies = dialect.prefill is dialect.multi_turn is Support.REFUSED
    is_refused = {"tool": loop_is_cut, "assistant": refuses_replies}.get(case.messages[-1]["role"], False)
    is_basic = dialect.user is Support.REFUSED or is_refused
    is_routine = trial.is_supported and tier_of(trial.traits) != "hostile"
    return BASICS_REFUSED if is_basic else REQUEST_REFUSED if is_routine else REFUSED
