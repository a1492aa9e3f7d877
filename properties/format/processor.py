"""A model that takes images is rendered by its processor, which has a template of its own."""

from titofuzz.data.case import Case
from titofuzz.format.images import ImageError
from titofuzz.models.model import Model
from titofuzz.models.processor import processor_of


def processor_render(model: Model, case: Case, prompt: bool) -> str | None:
    """None unless the processor has another template than the tokenizer. Empty if that one raises."""
    try:
        template = processor_of(model).chat_template
    except ImageError:
        return None
    if not template or template == model.tokenizer.chat_template or model.spec.template:
        return None
    source = template.get("default") if isinstance(template, dict) else template
    try:
        return str(model.apply(case, chat_template=source, tokenize=False, add_generation_prompt=prompt))
    except Exception:  # A template can raise anything.
        return ""
