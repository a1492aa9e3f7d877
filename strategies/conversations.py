"""Whole conversations."""

from typing import Literal

from hypothesis import strategies as st

from titofuzz.data.case import Case, Message, Tool
from titofuzz.data.finding import TIERS, Tier
from titofuzz.data.messages import make_result, say
from titofuzz.format.dialect import Dialect
from titofuzz.models.model import Model
from titofuzz.strategies.sketch import Sketch
from titofuzz.strategies.traits import tier_of, traits_of
from titofuzz.strategies.twists import TWISTS
from titofuzz.strategies.values import plain_texts, tool_calls, tool_lists, tool_results

Ending = Literal["any", "reply", "prompt"]

_TEXTS, _RESULTS, _TOOLS = plain_texts(), tool_results(), tool_lists()
_SELDOM = st.sampled_from([False, False, True])
_PICK = st.integers(0, 999)


@st.composite
def plain_conversations(draw: st.DrawFn, max_turns: int = 3) -> Case:
    """Uses every feature, in the format that transformers documents. Every call is answered, in order."""
    tools = draw(_TOOLS) if draw(st.sampled_from([False, True, True])) else None
    thinks = draw(_SELDOM)
    messages = [say("system", draw(_TEXTS))] if draw(_SELDOM) else []
    for _ in range(draw(st.integers(1, max_turns))):
        messages.append(say("user", draw(_TEXTS)))
        for _ in range(draw(st.sampled_from([0, 1, 1, 0, 2, 3])) if tools else 0):
            messages += _draw_round(draw, tools or [], thinks, first_id=3 * len(messages))
        messages.append(say("assistant", draw(_TEXTS), **_draw_reasoning(draw, thinks)))
    if draw(_SELDOM):
        messages.pop()
    return Case(messages, None if draw(_SELDOM) else tools)


def _draw_round(draw: st.DrawFn, tools: list[Tool], thinks: bool, first_id: int) -> list[Message]:
    calls = [draw(tool_calls(tools, first_id + number)) for number in range(draw(st.sampled_from([1, 1, 1, 2, 3])))]
    preamble = draw(_TEXTS) if draw(_SELDOM) else ""
    calling = say("assistant", preamble, **_draw_reasoning(draw, thinks), tool_calls=calls)
    return [calling, *(make_result(call, draw(_RESULTS)) for call in calls)]


def _draw_reasoning(draw: st.DrawFn, thinks: bool) -> dict[str, str]:
    return {"reasoning_content": draw(_TEXTS)} if thinks and not draw(_SELDOM) else {}


def sketches(tier: Tier = "hostile", max_turns: int = 3) -> st.SearchStrategy[Sketch]:
    """Conversations that are not yet bound to a model."""
    names = [name for name, twist in TWISTS.items() if TIERS.index(twist.tier) <= TIERS.index(tier)]
    twists = st.lists(st.tuples(st.sampled_from(names), _PICK, _PICK), max_size=2)
    return st.builds(Sketch, plain_conversations(max_turns), st.one_of(st.just(()), twists.map(tuple)))


def cases(
    model: Model | None = None, tier: Tier = "plain", *, ending: Ending = "any", max_turns: int = 3
) -> st.SearchStrategy[Case]:
    """Messages, tools and template switches in the model's dialect, no wilder than `tier`.

    With `ending="reply"` the last message is the assistant's. With `ending="prompt"` the assistant is next to speak.
    """
    dialect = model.dialect if model else Dialect()
    bound = sketches(tier, max_turns).map(lambda sketch: _ended(sketch.bind(dialect), ending))
    return bound.filter(lambda case: bool(case.messages) and _within(case, model, tier))


def message_lists(
    model: Model | None = None, tier: Tier = "plain", *, ending: Ending = "any", max_turns: int = 3
) -> st.SearchStrategy[list[Message]]:
    """The messages of `cases`."""
    return cases(model, tier, ending=ending, max_turns=max_turns).map(lambda case: case.messages)


def prefills(model: Model | None = None, tier: Tier = "plain") -> st.SearchStrategy[Case]:
    """Cases that end in the start of a reply, with `continue_final_message` set."""
    replies = cases(model, tier, ending="reply").filter(lambda case: bool(case.messages[-1].get("content")))
    return replies.map(lambda case: case.put(("kwargs", "continue_final_message"), True))


def contents(model: Model | None = None, tier: Tier = "plain") -> st.SearchStrategy[str]:
    """The text of one message. Hostile text is made from the model's own markers and separators."""
    if tier != "hostile":
        return _TEXTS
    dialect = model.dialect if model else Dialect()
    twists = [TWISTS[name] for name in ("marker", "whitespace", "look-alike", "unicode")]
    forms = st.builds(lambda text, twist: twist.values(text, dialect) or [text], _TEXTS, st.sampled_from(twists))
    return st.one_of(_TEXTS, forms.flatmap(st.sampled_from))


def _ended(case: Case, ending: Ending) -> Case:
    end = len(case.messages)
    while ending != "any" and end and (case.messages[end - 1]["role"] == "assistant") != (ending == "reply"):
        end -= 1
    return case.upto(end)


def _within(case: Case, model: Model | None, tier: Tier) -> bool:
    return model is None or TIERS.index(tier_of(traits_of(case, model))) <= TIERS.index(tier)
