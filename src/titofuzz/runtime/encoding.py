"""Ids in which only the template writes control tokens."""

from collections.abc import Sequence
from typing import Any

from titofuzz.runtime.controls import writer_for
from titofuzz.runtime.formats import format_for
from titofuzz.runtime.inputs import case_for
from titofuzz.runtime.processors import with_image_ids


def encode(
    tokenizer: Any,
    messages: Sequence[Any],
    tools: Sequence[Any] | None = None,
    *,
    add_generation_prompt: bool = False,
    chat_template: str | None = None,
    allow_control_tokens: bool = False,
    **kwargs: Any,
) -> list[int]:
    """The ids of `apply_chat_template`, except that a control token spelled by the input is encoded as plain text.

    That covers texts, names, keys, arguments, tool schemas and `documents`. Markup in a reply's own text, such as an
    inline reasoning block, stays markup. Further keywords are template variables and `continue_final_message`.
    """
    writer = writer_for(format_for(tokenizer, chat_template), allow_control_tokens)
    ids = writer.encode(writer.write(case_for(messages, tools, kwargs, refused=()), add_generation_prompt))
    return with_image_ids(tokenizer, messages, ids)[0]
