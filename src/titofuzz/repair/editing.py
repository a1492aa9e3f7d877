"""Applies the repairs to one template, in order."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from titofuzz.data.case import Case
from titofuzz.data.finding import Finding
from titofuzz.data.messages import is_valid
from titofuzz.data.rendering import Rendered
from titofuzz.errors import LoadError
from titofuzz.models.model import Model
from titofuzz.repair import inputs, prefixes, tags
from titofuzz.repair.names import ON_REQUEST
from titofuzz.repair.source import NoEditError
from titofuzz.repair.steps import Ask, Operator, Step, Task, is_same

OPERATORS: dict[str, Operator] = {
    "byte-order-mark": inputs.byte_order_mark,
    "empty-calls": inputs.empty_calls,
    "argument-forms": inputs.argument_forms,
    "content-parts": inputs.content_parts,
    "null-content": inputs.null_content,
    "lost-calls": inputs.lost_calls,
    "json-values": inputs.json_values,
    "tool-prefix": prefixes.tool_prefix,
    "keep-reasoning": prefixes.keep_reasoning,
    # Last, since the other repairs change where a reply is written.
    "generation-tags": tags.generation_tags,
}
_CALLED_FOR = {"old-reasoning": "keep-reasoning", "python-repr": "json-values", "tools-as-repr": "json-values"}


class Applied(NamedTuple):
    name: str
    before: Model
    step: Step


class Draft(NamedTuple):
    """An edited template that has been screened and not yet proved."""

    original: Model
    applied: list[Applied]
    given_up: dict[str, str]
    """By repair, why the fault is still there."""

    @property
    def text(self) -> str:
        return self.applied[-1].step.variant.text if self.applied else self.original.templates["default"].source

    def render(self, case: Case, prompt: bool) -> Rendered:
        return self.applied[-1].step.variant.render(case, prompt)

    def model(self) -> Model:
        return self.applied[-1].step.variant.model if self.applied else self.original

    def culprit(self, case: Case, prompt: bool) -> str | None:
        """The first repair that changes this render although it was sound.

        Of what is no conversation at all, such as the search's guesses, none can say whether it was.
        """
        judged = _with_standard_calls(case)
        for name, before, step in self.applied:
            old, new = before.render(case, prompt), step.variant.render(case, prompt)
            if not is_same(old, new) and is_valid(judged) and not step.is_unsound(before.render, judged, prompt):
                return name
        return None


def _with_standard_calls(case: Case) -> Case:
    """Many templates also take a call that is not wrapped in `function`."""
    for at, message in enumerate(case.messages):
        calls = message.get("tool_calls")
        for number, call in enumerate(calls if isinstance(calls, list) else ()):
            if isinstance(call, dict) and "function" not in call:
                case = case.put(("messages", at, "tool_calls", number), call | {"function": call})
    return case


def edit(
    model: Model, repairs: Collection[str], guarded: Mapping[str, Sequence[Ask]], explored: Sequence[Case] = ()
) -> Draft:
    """For a model with one template. `guarded` holds, by repair, renders that it must not change."""
    draft = Draft(model, [], {})
    for name, operator in OPERATORS.items():
        if name not in repairs:
            continue
        try:
            current = draft.model()
            step = operator(Task(current, draft.text, guarded.get(name, ()), explored))
        except NoEditError as reason:
            draft.given_up[name] = str(reason)
        except LoadError as error:
            draft.given_up[name] = f"the edited template does not load: {error}"
        else:
            draft.applied.extend([Applied(name, current, step)] if step else [])
    return draft


def offers(findings: Iterable[Finding], repairs: Collection[str]) -> dict[str, str]:
    """The repairs that were not asked for and that these findings call for."""
    wanted = {_CALLED_FOR.get(finding.kind) for finding in findings}
    return {name: effect for name, effect in ON_REQUEST.items() if name in wanted and name not in repairs}
