"""The rollout loops that `--bridge` can name.

A loop is a function of `(tokenizer, messages, ids, new_messages, tools)`. It returns the whole next prompt, a `Fork`,
or None to decline. The two broken ones use transformers alone, since their source goes into their findings' scripts.
"""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from titofuzz.data.sequences import starts_with
from titofuzz.errors import UsageError
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.runtime.bridging import bridge
from titofuzz.runtime.encoding import encode
from titofuzz.runtime.formats import format_for
from titofuzz.subjects.adapters import LIBRARIES, adapter
from titofuzz.subjects.fork import Fork
from titofuzz.subjects.guard import time_limit
from titofuzz.subjects.subjects import IMPORT_SECONDS, Subject, own_function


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
    chat = format_for(tokenizer, stop_ids=stop_ids)
    prompt, whole = (
        encode(chat, it, tools, add_generation_prompt=True, **kwargs)
        for it in (messages[:-1], [*messages, *new_messages])
    )
    closed = encode(chat, messages, tools, **kwargs)
    end = len(closed)
    while end and chat.is_filler(closed[end - 1]):
        end -= 1
    is_kept = starts_with(whole, closed[:end]) and starts_with(closed, prompt)
    return (is_kept and bridge(chat, messages, ids, new_messages, tools, **kwargs)) or Fork(whole)


_BROKEN = {"reencode": reencode, "dummy-delta": dummy_delta}
_SOUND: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "titofuzz": ("titofuzz", "bridge", partial(bridge, raise_on_decline=True)),
    "fork": (__name__, "fork", fork),
}
"""Where a script imports each from, under which name, and what the property calls."""


@per_model
def loop_of(model: Model) -> Subject:
    return choose_loop(model, model.spec.bridge)


def choose_loop(model: Model, choice: str | Callable[..., Any] | None) -> Subject:
    choice = choice or "titofuzz"
    if callable(choice) or ":" in choice:
        return own_function(model, choice, "bridge")
    name, _, variant = choice.lower().replace("dummy_delta", "dummy-delta").partition("=")
    if name in _SOUND and not variant:
        module, imported, function = _SOUND[name]
        bound = f"partial({imported}, stop_ids={model.stop_ids})"
        source = f"from functools import partial\nfrom {module} import {imported}\n\nbridge = {bound}\n"
        return Subject(name, function, model, source, "library", is_ours=True)
    if name in _BROKEN and not variant:
        definition = inspect.getsource(_BROKEN[name]).replace(" -> Any", "").replace(": Any", "")
        return Subject(name, _BROKEN[name], model, definition.replace(_BROKEN[name].__name__, "bridge", 1))
    if name not in LIBRARIES or (variant and name == "trl"):
        known = ", ".join([*_SOUND, *_BROKEN, *LIBRARIES])
        raise UsageError(f"no loop is named {choice!r}; give MODULE:FUNCTION or one of {known}")
    with time_limit(IMPORT_SECONDS, f"importing {name}"):
        function, chosen = adapter(name, model.tokenizer, model.stop_ids, variant or None)
    made = f"adapter({name!r}, tokenizer, {model.stop_ids}, {chosen!r})"
    source = f"from titofuzz.subjects.adapters import adapter\n\nbridge = {made}.bridge\n"
    return Subject(f"{name}={chosen}" if chosen else name, function, model, source, "library")
