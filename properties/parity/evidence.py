"""What a parity finding shows: both prompts, commands that reproduce it, and what avoids it."""

import json
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pprint import pformat
from typing import Any

from titofuzz.data.case import Case, to_json
from titofuzz.data.sequences import shared_length
from titofuzz.format.alignment import Hunk
from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model
from titofuzz.properties.parity import faults
from titofuzz.properties.parity.comparison import Comparison, Difference, comparer
from titofuzz.properties.parity.explanation import Rewrites, in_order
from titofuzz.properties.parity.requests import OTHER_REASONING_NAMES, request_for
from titofuzz.properties.violation import Fault, Side, Violation
from titofuzz.subjects.engines import served

_QUOTED_CHARS = 100
_MESSAGE_CHARS = 400
_MOST_HUNKS = 3
_EQUAL = """expected = {form}(messages, add_generation_prompt=True)
assert served.{form} == expected, f"transformers gives {{expected!r}}, and the engine {{served.{form}!r}}\""""


def violation_of(model: Model, comparison: Comparison, difference: Difference) -> Violation:
    others = comparison.rewrites - {difference.rewrite}
    return Violation(
        _fault(model, comparison, difference),
        field=difference.field,
        script=_script(model, comparison, difference, others),
        sides=_sides(model, comparison, difference, others),
        case=comparison.case,
        place=difference.place,
        details=lambda: list(_details(model, comparison, difference)),
    )


def _fault(model: Model, comparison: Comparison, difference: Difference) -> Fault:
    fault, subject = difference.fault, served(model)
    flag = subject.engine.flags.get(fault.kind)
    if fault is faults.VARIABLE and (variables := _variables_that_avoid(model, comparison, difference)):
        fault = replace(fault, workaround=f"send chat_template_kwargs {to_json(variables)}")
        flag = flag and flag.format(json=shlex.quote(json.dumps(variables)))
    elif fault is faults.VARIABLE:
        flag = None
    if flag:
        fault = replace(fault, remedy=f"Start the server with {flag}. Or {fault.workaround}.")
    return replace(fault, layer="your-code") if subject.is_own_code else fault


@per_model
def _avoiding_values(_: Model) -> dict[str, dict[str, Any] | None]:
    return {}


def _variables_that_avoid(model: Model, comparison: Comparison, difference: Difference) -> dict[str, Any] | None:
    """A value that transformers treats as it does no value, and that the engine is then seen to respect."""
    name, case, found = str(difference.field), comparison.case, _avoiding_values(model)
    if name not in found:
        values = [value for switch, value in model.dialect.switches if switch == name]
        values += [False, True, *model.clues.literals, model.tokenizer.special_tokens_map.get(name)]
        cases = (Case(case.messages, case.tools, case.kwargs | {name: value}) for value in values)
        plain = model.render(case, True)
        same = next((it for it in cases if plain.ok and model.render(it, True).text == plain.text), None)
        others = {(it.fault.kind, it.field) for it in comparison.differences if it is not difference}
        left = comparer(model).compare(same, request_for(same, model)).differences if same else []
        found[name] = (
            {name: same.kwargs[name]} if same and {(it.fault.kind, it.field) for it in left} <= others else None
        )
    return found[name]


def _sides(model: Model, comparison: Comparison, difference: Difference, others: Rewrites) -> list[Side]:
    explainer, prompt, name = comparison.explainer, comparison.prompt, served(model).engine.name
    if explainer is None:
        return [Side("transformers", comparison.plain.ids)] if comparison.plain.ok else []
    ours = explainer.render(others)
    if difference.fault in faults.OF_IDS:
        return [
            Side("transformers", model.encode(prompt.text) if prompt.text else ours.ids),
            Side(name, prompt.ids or []),
        ]
    if not ours.ok:
        return [Side(name, prompt.ids or model.encode(explainer.theirs))]
    # Other differences are taken out, or the first of them would be the one that is marked.
    if difference.rewrite:
        return [Side("transformers", ours.ids), Side(name, explainer.render(comparison.rewrites).ids)]
    text = explainer.ours(others)
    at = difference.hunks[0]
    theirs = text[: at.old_at] + explainer.theirs[at.new_at :]
    if theirs == explainer.theirs and prompt.text is None:
        return [Side("transformers", ours.ids), Side(name, prompt.ids or [])]
    return [Side("transformers", model.encode(text)), Side(name, model.encode(theirs))]


def _details(model: Model, comparison: Comparison, difference: Difference) -> Iterator[str]:
    engine, failure = served(model).engine, comparison.plain.failure
    if difference.rewrite:
        yield f"{engine.name} {' and '.join(_deeds(model, comparison, difference))}."
    if comparison.prompt.error is not None:
        yield f"{engine.name} says: {' '.join(comparison.prompt.error.split())[:_MESSAGE_CHARS]}"
    if failure:
        yield f"transformers raises {failure.type}: {failure.message}"
    yield from (_in_words(hunk, engine.name) for hunk in difference.hunks[:_MOST_HUNKS])
    if difference.place and difference.hunks:
        yield f"Line {difference.place.line} of the template writes that place."
    if len({(it.fault.kind, it.field) for it in comparison.differences}) > 1:
        yield "This request shows other differences too. They have their own findings, and are held fixed here."
    yield from (f"$ {command}" for command in engine.commands(comparison.request))


def _deeds(model: Model, comparison: Comparison, difference: Difference) -> list[str]:
    """The smallest request shows one field that the engine drops or adds. This names the others of that kind too."""
    assert difference.rewrite
    case, compare = comparison.case, comparer(model).compare
    if difference.fault is faults.REASONING_NAME:
        renamed = {name: compare(case, request_for(case, model, name)) for name in OTHER_REASONING_NAMES}
        return [f"drops {name}" for name, it in renamed.items() if difference.rewrite in it.rewrites]
    rewrites = [difference.rewrite]
    if difference.fault in (faults.TOOL_FIELD_ADDED, faults.TOOL_FIELD_DROPPED):
        bare = {"name": "g", "strict": True, "return": {"type": "string"}}
        case = Case(case.messages, [{"type": "function", "function": bare}], case.kwargs)
        rewrites += in_order(compare(case, request_for(case, model)).rewrites)
    return list(dict.fromkeys(it.words for it in rewrites if it.fault is difference.rewrite.fault))


def _in_words(hunk: Hunk, engine: str) -> str:
    skip = max(0, shared_length(hunk.old, hunk.new) - _QUOTED_CHARS // 2)
    old, new = (
        repr(text[skip : skip + _QUOTED_CHARS]) + "…" * (len(text) > skip + _QUOTED_CHARS) if text else "nothing"
        for text in (hunk.old, hunk.new)
    )
    return f"transformers writes {old} where {engine} writes {new}."


def _script(model: Model, comparison: Comparison, difference: Difference, others: Rewrites) -> str:
    """It passes once this difference is gone, whether or not the other rewrites are."""
    subject, explainer, request = served(model), comparison.explainer, comparison.request
    if not subject.source:
        return ""
    lines = []
    if pinned := {name: value for it in others for name, value in it.variables.items()}:
        request = request | {"chat_template_kwargs": pinned | request.get("chat_template_kwargs", {})}
    if variables := pinned | (explainer.given if explainer else {}):
        lines.append(f"kwargs.update({variables!r})")
    lines += [f"request = {pformat(request, width=100, sort_dicts=False)}", "served = engine.prompt(request)"]
    if difference.fault is faults.CRASHES:
        lines.append("assert not served.crashed, served.error")
    elif explainer is None:
        lines.append("assert served.error is None, served.error")
    elif difference.fault in faults.OF_IDS and comparison.prompt.text is not None:
        lines.append("assert served.ids == tokenizer.encode(served.text, add_special_tokens=False), served.ids")
    else:
        held = [explainer.render(others).case] * any(not it.variables for it in others)
        form = "ids" if comparison.prompt.text is None else "text"
        lines.append(_any_of(form, held) if held or not comparison.plain.ok else _EQUAL.format(form=form))
    return f"{subject.source}\n" + "\n".join(lines)


def _any_of(form: str, held: list[Case]) -> str:
    forms = [f"    {{'messages': {it.messages!r}, 'tools': {it.tools!r}, 'kwargs': {it.kwargs!r}}},\n" for it in held]
    comment = "    # The same after the engine's other changes, which have their own findings.\n" * bool(held)
    return f"""conversations = [
    {{'messages': messages}},
{comment}{"".join(forms)}]
expected = []
for conversation in conversations:
    try:
        expected.append({form}(**conversation, add_generation_prompt=True))
    except Exception:
        expected.append(None)  # The engine should refuse it too.
assert served.{form} in expected, f"transformers gives {{expected[-1]!r}}, and the engine {{served.{form}!r}}\""""
