"""What a client sends beside the text of its messages has its effect, or is refused."""

from collections.abc import Iterator
from itertools import combinations, groupby
from typing import Any

from titofuzz.data.case import Case
from titofuzz.data.messages import STANDARD_SWITCHES, calls_of
from titofuzz.format.dialect import Support
from titofuzz.models.model import Model
from titofuzz.properties.preconditions import lacks_text
from titofuzz.properties.reasoning import leaves_no_room_to_reason
from titofuzz.properties.registry import register_property
from titofuzz.properties.trial import Trial
from titofuzz.properties.violation import HELD, Fault, Outcomes, Violation, side
from titofuzz.strategies.ladder import conversation
from titofuzz.strategies.sketch import fit
from titofuzz.strategies.twists import DOCUMENTS, TWISTS

OTHER_NAME = Fault(
    "switch-ignored",
    "a standard switch is ignored, because the template has its own name for it: {subject}",
    "Read the standard name too.",
    severity="warning",
    excuse="the template's own name for the switch works",
    workaround="send the template's own switch",
)
MAPPED = Fault(
    "switch-mapped",
    "a standard switch gives the same prompt for different values: {subject}",
    "Give each standard value its own effect, or refuse those that have none.",
    severity="warning",
    excuse="the switch is read, and only these values are not told apart",
    workaround="offer only the values that differ",
)
OVERRIDDEN = Fault(
    "switch-overridden",
    "a prefill closes the reasoning block although enable_thinking is on",
    "Write no empty reasoning block before a final message that is being continued.",
    once=True,
    severity="warning",
    excuse="the switch works without a prefill",
    workaround="append a prefill to the generation prompt yourself",
)
DOCUMENTS_IGNORED = Fault(
    "documents-ignored",
    "`documents` is accepted and has no effect",
    "Render the documents, or refuse them with `raise_exception`.",
    once=True,
    severity="warning",
    excuse="the template neither reads them nor writes anything for them",
    workaround="put documents in a message",
    hurts=(),
    usual=True,
    of_missing_feature=True,
)
DOCUMENTS_LOST = Fault(
    "documents-lost",
    "the template reads `documents`, and a document's text never reaches the ids",
    "Render every document, or refuse them with `raise_exception`.",
    once=True,
    workaround="put documents in a message",
)
BY_POSITION = Fault(
    "results-by-position",
    "results that arrive in another order than their calls are credited to the wrong calls",
    "Sort the results by `tool_call_id`, or write the id with each.",
    once=True,
    severity="warning",
    excuse="results that are in call order are rendered rightly",
    workaround="sort results into call order",
    hurts=("rl", "sft", "serving"),
    usual=True,
)

_DIFFER = 'assert ids(messages{how}) != ids(**twin{how}), "two different requests give the same ids"'
_CONTINUES = """prompt = text(messages[:-1], add_generation_prompt=True)
continued = text(messages, continue_final_message=True)
assert continued.count({closer!r}) <= prompt.count({closer!r}), continued"""


def _requests(model: Model) -> Iterator[Case]:
    dialect = model.dialect
    chats = [fit(conversation(shape), dialect) for shape in ("u", "ua", "suau")]
    for chat in chats:
        yield from (chat.put(("kwargs", name), it) for name, values in STANDARD_SWITCHES.items() for it in values)
        yield chat.put(("kwargs", "documents"), DOCUMENTS)
    round = fit(conversation("u2", tools=dialect.calls_need_tools), dialect)
    yield from map(round.with_messages, TWISTS["result-order"].values(round.messages, dialect))


@register_property(
    "requests",
    family="serving",
    uses=["serving"],
    inapplicable=lacks_text,
    faults=[OTHER_NAME, MAPPED, OVERRIDDEN, DOCUMENTS_IGNORED, DOCUMENTS_LOST, BY_POSITION],
    any_feature=True,
    own_cases=_requests,
    is_exhaustive=True,
)
def requests(trial: Trial) -> Outcomes:
    """Standard switches, `documents` and the ids of tool results have their effect, or are refused.

    The standard switches are enable_thinking and reasoning_effort. A template with no such feature may ignore them.
    """
    if not trial.whole.ok:
        return
    for name in sorted(STANDARD_SWITCHES.keys() & trial.case.kwargs.keys() - trial.model.kwargs.keys()):
        yield _switch_works(trial, name) if trial.awaits_reply else _prefill_obeys(trial)
    yield from _documents_show(trial)
    yield from _results_find_their_calls(trial)


def _collision(trial: Trial, fault: Fault, twin: Case, **evidence: Any) -> Violation | None:
    other = trial.variant(twin)
    if not other.ok or other.ids != trial.whole.ids:
        return HELD
    sides = (side("case", trial.whole), side("twin", other))
    return Violation(fault, script=_DIFFER.format(how=trial.how), sides=sides, twin=twin, **evidence)


def _switch_works(trial: Trial, name: str) -> Violation | None:
    case, dialect = trial.case, trial.dialect
    value, path = case.kwargs[name], ("kwargs", name)
    if value not in STANDARD_SWITCHES[name]:
        return HELD
    # One switch may count only under another, as the effort does while thinking is on.
    settings = [case, *(case.put(("kwargs", key), it) for key, it in dialect.switches if key != name)]
    alike = [
        other
        for other in STANDARD_SWITCHES[name]
        if other != value and all(trial.variant(it).text == trial.variant(it.put(path, other)).text for it in settings)
    ]
    if not alike:
        return HELD
    twin, is_ignored = case.put(path, alike[0]), len(alike) + 1 == len(STANDARD_SWITCHES[name])
    if is_ignored and (own := _own_name_for(trial.model, name)):
        subject = f"{name} is called {own}"
        return _collision(trial, OTHER_NAME, twin, field=name, subject=subject)
    if isinstance(value, str) and any(key == name for key, _ in dialect.switches):
        values = " and ".join(it for it in STANDARD_SWITCHES[name] if it == value or it in alike)
        return _collision(trial, MAPPED, twin, field=name, subject=f"{name} {values}")
    return HELD


def _own_name_for(model: Model, standard: str) -> str | None:
    """A switch that takes the standard one's values, and for thinking, one that changes the prompt's prefill."""
    values = STANDARD_SWITCHES[standard]
    for name in dict.fromkeys(name for name, _ in model.dialect.switches if name != standard):
        taken = [it for other, it in model.dialect.switches if other == name and type(it) is type(values[0])]
        for pair in combinations((it for it in taken if it in values), 2):
            one, other = (model.framing({name: it}) for it in pair)
            if isinstance(values[0], str) or one.prefill.split() != other.prefill.split():
                return name
    return None


def _prefill_obeys(trial: Trial) -> Violation | None:
    model, turn = trial.model, trial.turns[-1] if trial.turns else None
    if trial.case.kwargs.get("enable_thinking") is not True or not (turn and turn.is_text_only and turn.frame):
        return HELD
    on, off = (model.framing(trial.case.kwargs | {"enable_thinking": it}) for it in (True, False))
    if leaves_no_room_to_reason(on.prefill, model) or on.prefill == off.prefill or turn.closed is not trial.whole:
        return HELD
    added = (it for it in trial.dialect.think_closers if turn.frame[0].count(it) > turn.prompt.text.count(it))
    if (closer := next(added, None)) is None:
        return HELD
    sides = (side("continued", turn.closed), side("prompt", turn.prompt))
    return Violation(OVERRIDDEN, script=_CONTINUES.format(closer=closer), sides=sides)


def _documents_show(trial: Trial) -> Outcomes:
    documents = trial.case.kwargs.get("documents") if "documents" in trial.traits else None
    fault = DOCUMENTS_IGNORED if trial.dialect.documents is Support.IGNORED else DOCUMENTS_LOST
    for at, document in enumerate(documents or ()):
        path = ("kwargs", "documents", at, "text")
        yield _collision(trial, fault, trial.case.put(path, document["text"] + "z"), path=path)


def _results_find_their_calls(trial: Trial) -> Outcomes:
    """The twin has the same results in the same order, each labelled as the answer to the call in its position."""
    case = twin = trial.case
    for is_result, run in groupby(enumerate(case.messages), lambda it: it[1]["role"] == "tool"):
        results = list(run) if is_result else []
        calls = calls_of(case.messages[results[0][0] - 1]) if results else []
        ids = [it["tool_call_id"] for _, it in results if isinstance(it.get("tool_call_id"), str)]
        if not 1 < len(set(ids)) == len(results) or sorted(ids) != sorted(str(call.get("id")) for call in calls):
            continue
        for (at, result), call in zip(results, calls, strict=True):
            labels = {"tool_call_id": call["id"], "name": call["function"]["name"]}
            twin = twin.put(("messages", at), {key: labels.get(key, it) for key, it in result.items()})
    if twin.key() != case.key() and not trial.marked.missing:
        yield _collision(trial, BY_POSITION, twin)
