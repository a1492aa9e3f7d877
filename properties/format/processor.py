"""A model that takes images is rendered by its processor, which has a template of its own."""

from titofuzz.data.case import Case
from titofuzz.data.messages import in_parts
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.models.processor import processor_template
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Side, Violation, side

OTHER_TEMPLATE = Fault(
    "processor-template",
    "the processor has another template than the tokenizer, so the two give a chat different ids",
    "Keep one template in chat_template.jinja, and delete the others. --template checks the processor's.",
    "config",
    once=True,
    workaround="render with the processor everywhere",
)


@per_model
def _other_template(model: Model) -> str | None:
    """The processor's template, if it is not the tokenizer's and no option has replaced that."""
    template = processor_template(model)
    template = template.get("default") if isinstance(template, dict) else template
    return None if model.spec.template or template == model.templates["default"].source else template


def processor_render(model: Model, case: Case, prompt: bool) -> str | None:
    """None unless the processor has another template than the tokenizer. Empty if that one raises."""
    if not (template := _other_template(model)):
        return None
    try:
        return str(model.apply(case, chat_template=template, tokenize=False, add_generation_prompt=prompt))
    except Exception:  # A template can raise anything.
        return ""


def processor_agrees(trial: Trial) -> Outcomes:
    """Part of `tokenizer-config`."""
    model, whole = trial.model, trial.whole
    if (text := processor_render(model, trial.case, trial.awaits_reply)) is None:
        return
    # A processor's template may take content only as parts, which is how trainers give it.
    in_lists = trial.case.with_messages(list(map(in_parts, trial.case.messages)))
    if text == whole.text or processor_render(model, in_lists, trial.awaits_reply) == whole.text:
        yield HELD
        return
    script = f"""try:
    theirs = text(messages{trial.how}, chat_template={_other_template(model)!r})
except Exception as error:
    theirs = repr(error)
assert theirs == text(messages{trial.how}), "the processor's template renders it otherwise\""""
    yield Violation(
        OTHER_TEMPLATE, script=script, sides=(side("tokenizer", whole), Side("processor", model.encode(text)))
    )
