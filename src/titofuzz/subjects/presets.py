"""The usual ways to write a rollout loop.

The two broken ones use transformers alone, since their source goes into the scripts of their findings.
"""

from collections.abc import Iterable
from typing import Any

from titofuzz.data.sequences import starts_with
from titofuzz.runtime.bridging import bridge
from titofuzz.runtime.live import case_for, model_for, render
from titofuzz.subjects.fork import Fork


def reencode(tokenizer: Any, messages: Any, ids: Any, new_messages: Any, tools: Any, **kwargs: Any) -> Any:
    """Decodes and parses each sample, and renders everything again."""
    return tokenizer.apply_chat_template(
        messages + new_messages, tools=tools, add_generation_prompt=True, return_dict=False, **kwargs
    )


def dummy_delta(tokenizer: Any, messages: Any, ids: Any, new_messages: Any, tools: Any, **kwargs: Any) -> Any:
    """Renders a dummy conversation with and without the new messages, and appends the difference."""
    dummy = [{"role": "user", "content": "dummy"}, {"role": "assistant", "content": "dummy"}]
    if messages[-1].get("tool_calls"):
        dummy[1] |= {"content": messages[-1].get("content") and "", "tool_calls": messages[-1]["tool_calls"]}
    before = tokenizer.apply_chat_template(dummy, return_dict=False, **kwargs)
    after = tokenizer.apply_chat_template(dummy + new_messages, add_generation_prompt=True, return_dict=False, **kwargs)
    return ids + after[len(before) :]


def fork(
    tokenizer: Any,
    messages: Any,
    ids: Any,
    new_messages: Any,
    tools: Any = None,
    *,
    stop_ids: Iterable[int] | None = None,
    **kwargs: Any,
) -> list[int]:
    """Appends while the template keeps the history. After a rewrite, all before it is prompt."""
    model, case = model_for(tokenizer, stop_ids=stop_ids), case_for(messages, tools, kwargs)
    closed, whole = render(model, case).ids, render(model, case.with_messages([*messages, *new_messages]), True).ids
    end = len(closed)
    while end and model.is_filler(closed[end - 1]):
        end -= 1
    is_kept = starts_with(whole, closed[:end]) and starts_with(closed, render(model, case.upto(-1), True).ids)
    return (is_kept and bridge(model, messages, ids, new_messages, tools, **kwargs)) or Fork(whole)
