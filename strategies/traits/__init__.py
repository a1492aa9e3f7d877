"""The closed vocabulary that describes a case. A finding's tier, and the trigger in its id, come from it."""

from collections.abc import Iterator
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.slots import Slot, slots_of
from titofuzz.models.dialect import Dialect
from titofuzz.models.model import Model
from titofuzz.strategies.tiers import GUESSED, UNSUPPORTED
from titofuzz.strategies.traits.messages import message_traits, order_traits
from titofuzz.strategies.traits.schemas import tool_traits
from titofuzz.strategies.traits.texts import key_traits, name_traits, text_traits


def traits_of(case: Case, model: Model, slots: list[Slot] | None = None) -> frozenset[str]:
    dialect = model.dialect
    traits = {*order_traits(case), *_switch_traits(case, model)}
    for message in case.messages:
        traits.update(message_traits(message, dialect))
    if case.tools is not None:
        traits.update(["tools"] if case.tools else ["tools", "empty-field"])
        for tool in case.tools:
            traits.update(tool_traits(tool))
    elif dialect.needs_tools or ("calls" in traits and dialect.calls_need_tools):
        traits.add("no-tool-list")
    known: dict[str, frozenset[str]] = model.memo.setdefault("text traits", {})
    if len(known) > 20_000:
        known.clear()
    for slot in slots_of(case) if slots is None else slots:
        if slot.is_key:
            traits.update(key_traits(slot.value))
            traits.update(["keyword"] * (slot.value in dialect.names))
        elif slot.field == "name":
            traits.update(name_traits(slot.value))
            traits.update(["keyword"] * (slot.value in dialect.names))
        elif slot.is_text and slot.value:
            if slot.value not in known:
                known[slot.value] = frozenset(text_traits(slot.value, model))
            traits |= known[slot.value]
    if any(trait in traits and not support.usable for trait, support in _features(dialect)):
        traits.add(UNSUPPORTED)
    return frozenset(traits)


def _features(dialect: Dialect) -> Iterator[tuple[str, Any]]:
    if not dialect.calls_need_tools:
        yield "tools", dialect.tools
    yield from (("system", dialect.system), ("reasoning", dialect.reasoning), ("calls", dialect.calls))
    yield from (("parallel-calls", dialect.parallel_calls), ("results", dialect.results))
    yield "text-beside-call", dialect.text_beside_calls


def _switch_traits(case: Case, model: Model) -> Iterator[str]:
    for name, value in case.kwargs.items():
        if name not in model.kwargs or model.kwargs[name] != value:
            known = any(repr((name, value)) == repr(switch) for switch in model.dialect.switches)
            yield "switch" if known else GUESSED
