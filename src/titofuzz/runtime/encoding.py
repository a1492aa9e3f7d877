"""Ids in which only the template writes control tokens."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from titofuzz.data.case import Case, Message
from titofuzz.runtime.controls import BREAK, Controls
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.live import case_for, model_for


def encode(tokenizer: Any, messages: Sequence[Message], tools: Sequence[Any] | None = None, **kwargs: Any) -> list[int]:
    """The ids of `apply_chat_template`, except that a control token spelled by the input is encoded as plain text.

    That covers texts, names, keys, arguments, tool schemas and `documents`. Further keywords are template variables,
    `chat_template`, `add_generation_prompt` and `continue_final_message`.
    """
    model, case = model_for(tokenizer, kwargs.get("chat_template")), case_for(messages, tools, kwargs, refused=())
    controls: Controls = model.memo.get("controls") or model.memo.setdefault("controls", Controls(model))

    def render(case: Case) -> str:
        try:
            return str(model.apply(case, tokenize=False))
        except (TemplateError, TypeError, ValueError) as error:
            raise RemedyError(f"the template rejects the conversation: {type(error).__name__}: {error}") from error

    # With a break wherever the input could take part in a token, all that are left whole are the template's own.
    documents = {"documents": controls.broken(kwargs["documents"])} if "documents" in kwargs else {}
    safe = Case(controls.broken(case.messages), controls.broken(case.tools), kwargs | documents)
    text = render(case)
    if safe == case:
        return model.encode(text)
    ids, safe_text = model.encode(text), render(safe)
    found, restored = controls.among(ids), safe_text.replace(BREAK, "")
    if restored == text and controls.stand_whole(found, safe_text):
        return ids
    own = controls.among(model.encode(safe_text))
    # The texts differ where the template looks into its input, which is harmless unless it finds a token there.
    is_spelled = restored != text and controls.spelled_in(case)
    if found == own and not is_spelled:
        return ids
    is_break_cut = BREAK[:6] in restored and BREAK[:6] not in text
    if is_break_cut or not (restored == text or is_spelled):
        raise RemedyError("the template reshapes this input so that its own control tokens cannot be told from it")
    return controls.encode_only(own, safe_text)
