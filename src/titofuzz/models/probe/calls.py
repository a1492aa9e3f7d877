"""Tool calls and their results."""

from dataclasses import replace
from itertools import product

from titofuzz.data.case import REMOVE, Case
from titofuzz.data.messages import calls_of
from titofuzz.models.dialect import Dialect, Support
from titofuzz.models.probe import specimens as mark
from titofuzz.models.probe.prober import Prober, support

_OPTIONAL_FIELDS = ("id", "type", "tool_call_id", "name")


def learn_calls(prober: Prober) -> None:
    base = prober.dialect
    forms = [
        replace(base, calls_need_tools=needs_tools, content_beside_calls=content, arguments=arguments)  # type: ignore[arg-type]
        for needs_tools, content, arguments in product((False, True), ("empty", "null", "missing"), ("dict", "string"))
    ]
    scores = [_score(prober, form) for form in forms]
    prober.dialect = forms[scores.index(max(scores))]
    if max(scores):
        _learn_details(prober)
    else:
        _learn_why_not(prober)


def _score(prober: Prober, form: Dialect) -> int:
    prober.dialect = form
    text = prober.render(mark.user, mark.calling).text
    names = text.count(mark.FUNCTION) - prober.render(mark.user, mark.reply, tools=mark.tools).text.count(
        mark.FUNCTION
    ) * (form.calls_need_tools or form.needs_tools)
    # A form that the template garbles is its own only if there is no other.
    garbled = f"'{mark.ARGUMENT}'" in text or f'\\"{mark.ARGUMENT}' in text
    return 4 * (mark.ARGUMENT in text) + 2 * (names > 0 and mark.USER in text) - garbled


def _learn_why_not(prober: Prober) -> None:
    outcome = prober.render(mark.user, mark.calling, tools=mark.tools)
    is_read, is_advertised = "tool_calls" in prober.clues.keys, prober.dialect.tools.usable
    if outcome.failure and outcome.failure.refused:
        calls = Support.REFUSED
    else:
        calls = Support.PARTIAL if is_read or is_advertised else Support.IGNORED
    prober.learn(
        calls=calls,
        parallel_calls=calls,
        text_beside_calls=calls,
        results=support(prober.render(mark.user, mark.calling, mark.result), mark.RESULT),
        calls_need_tools=calls is Support.PARTIAL and not is_read,
    )


def _learn_details(prober: Prober) -> None:
    render, whole_round = prober.render, (mark.user, mark.calling, mark.result)
    prober.find_content_form("tool", mark.RESULT, *whole_round)
    twice = support(
        render(mark.user, mark.calling_twice),
        mark.OTHER_ARGUMENT,
        *[mark.OTHER_FUNCTION] * (not prober.dialect.calls_need_tools),
    )
    results = support(render(*whole_round), mark.RESULT)
    prober.learn(
        parallel_calls=Support.PARTIAL if twice is Support.IGNORED else twice,
        results=Support.PARTIAL if results is Support.IGNORED else results,
        text_beside_calls=support(render(mark.user, {**mark.calling, "content": mark.PREAMBLE}), mark.PREAMBLE),
        fields_read=frozenset(_fields_read(prober)),
        pythonic_calls=f"{mark.FUNCTION}(" in render(mark.user, mark.calling).text.partition(mark.USER)[2],
    )


def _fields_read(prober: Prober) -> list[str]:
    """Fields may stand in for one another, so each is tried with those found needless already gone."""
    # The second round is answered out of order, since a template may read ids only to sort by them.
    rounds = [(mark.calling, mark.result), (mark.calling_twice, mark.other_result, mark.result)]
    complete = [prober.render(mark.user, *it) for it in rounds]
    bare, read = [it.case for it in complete], []
    for name in _OPTIONAL_FIELDS:
        without = [_without(case, name) for case in bare]
        if [prober.renderer.render(case, prompt=True).text for case in without] == [it.text for it in complete]:
            bare = without
        else:
            read.append(name)
    return read


def _without(case: Case, field: str) -> Case:
    for at, message in enumerate(case.messages):
        if message["role"] == "tool" and field in message:
            case = case.put(("messages", at, field), REMOVE)
        for number, call in enumerate(calls_of(message)):
            case = case.put(("messages", at, "tool_calls", number, field), REMOVE) if field in call else case
    return case
