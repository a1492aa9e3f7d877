"""No crash is swallowed: the other properties skip what does not render, and this one reports it."""

from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation
from titofuzz.strategies.sketch import plain_equivalent
from titofuzz.strategies.tiers import GUESSED

CRASH = Fault(
    "crash", "the template crashes on a valid conversation", "Handle this input, or refuse it with `raise_exception`."
)
SHAPE_REFUSED = Fault(
    "shape-refused",
    "the template refuses a shape that clients send, although it renders the plain equivalent",
    "Accept this shape too, or convert it before rendering.",
)
REFUSED = Fault("refused", "the template refuses this conversation on purpose")

_CRASH_SCRIPT = """try:
    text(messages[:{end}], add_generation_prompt={prompt})
except Exception as error:
    assert type(error) is TemplateError, f"the template crashes: {{error!r}}\""""
_REFUSAL_SCRIPT = 'assert not refuses(messages[:{end}], add_generation_prompt={prompt}), "the template refuses it"'


@register_property("renders", family="format", faults=[CRASH, SHAPE_REFUSED, REFUSED], any_feature=True)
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
            plain = plain_equivalent(trial.case.upto(end), trial.dialect)
            fault = SHAPE_REFUSED if trial.model.render(plain, prompt).ok else REFUSED
        script = (_REFUSAL_SCRIPT if failure.refused else _CRASH_SCRIPT).format(end=end, prompt=prompt)
        details = [f"{failure.type}: {failure.message}"]
        yield Violation(fault, script=script, place=failure.place, details=details.copy)
        return
