"""Learns the sheet: what a template does with each thing that clients send, as marked renders show it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.messages import as_parts, make_result, say
from titofuzz.data.rendering import Rendered
from titofuzz.data.report import Handling, Input, Sheet, Stop, Switch
from titofuzz.format import specimens as mark
from titofuzz.format.dialect import Support
from titofuzz.format.probe import Prober, shows
from titofuzz.models.model import Model

_HANDLING: dict[Support, Handling] = {
    Support.SUPPORTED: "rendered",
    Support.PARTIAL: "lost",
    Support.REFUSED: "refused",
    Support.IGNORED: "ignored",
}
_CHAT = (mark.user, mark.reply, mark.follow_up)
_ROUND = (mark.user, mark.calling, mark.result)
_THOUGHT_REPLY = {**mark.reply, "reasoning_content": mark.REASONING}
_THOUGHT_CALL = {**mark.calling, "reasoning_content": mark.REASONING}
_CLIENT_CALL_ID = "call_Qm7vT2xKp9LwZ4nRb8sYd3Hf"
"""The shape that OpenAI's API and the servers that copy it hand out."""
_IMAGES = ({"type": "image", "image": "zqpicture"}, {"type": "image_url", "image_url": {"url": "zqpicture"}})
_STANDARD_VALUES = {"enable_thinking": [True, False], "reasoning_effort": ["low", "medium", "high"]}


def sheet_of(model: Model) -> Sheet:
    dialect = model.dialect
    if dialect.is_for_another_task:
        return Sheet(other_task="it has no place for a user's turn and a reply")
    prober = Prober(model.render, model.clues)
    prober.dialect = dialect
    inputs = dict([*_roles(prober), *_tools(prober), *_content(prober), *_reasoning(prober)])
    stops = [Stop(model.token_text(id), None if model.stand_in else id) for id in model.stop_ids]
    names = [it for it in model.clues.variables if it not in model.kwargs and not it.endswith("_token")]
    switches = {name: switch for name in names if name != "documents" and (switch := _switch(prober, name))}
    return Sheet(inputs, switches, stops)


def _failure(rendered: Rendered) -> Input | None:
    return rendered.failure and Input("refused" if rendered.failure.refused else "crashes")


def _fate(rendered: Rendered, text: str) -> Input:
    """Of a marked text in a render."""
    if failure := _failure(rendered):
        return failure
    return Input("rendered" if shows(rendered, text) else "garbled" if text in rendered.text else "ignored")


def _from_dialect(support: Support, rendered: Rendered) -> Input:
    """The dialect does not tell a crash from a loss, and the render does."""
    return (support is Support.PARTIAL and _failure(rendered)) or Input(_HANDLING[support])


def _roles(prober: Prober) -> Iterator[tuple[str, Input]]:
    render, dialect = prober.render, prober.dialect
    opening = render(mark.system, mark.user)
    system = _from_dialect(dialect.system, opening)
    if dialect.needs_system:
        system = Input("required")
    elif system.handling == "rendered" and _is_folded(prober, opening):
        system = Input("rendered", "as user text")
    yield "system", system

    late = render(mark.user, mark.reply, say("system", mark.PREAMBLE), mark.follow_up)
    fate = _fate(late, mark.PREAMBLE)
    is_early = fate.handling == "rendered" and late.text.find(mark.PREAMBLE) < late.text.find(mark.REPLY)
    yield "late system", Input("moved", "to the start") if is_early else fate

    developer = render({**mark.system, "role": "developer"}, mark.user)
    fate = _fate(developer, mark.SYSTEM)
    is_alias = fate.handling == "rendered" and developer.text == opening.text
    yield "developer", Input("rendered", "as system") if is_alias else fate


def _is_folded(prober: Prober, opening: Rendered) -> bool:
    """Whether a user who types the same words gets the same render."""
    between = opening.text.partition(mark.SYSTEM)[2].partition(mark.USER)[0]
    return not between.strip() and prober.render(say("user", mark.SYSTEM + between + mark.USER)).text == opening.text


def _tools(prober: Prober) -> Iterator[tuple[str, Input]]:
    render, dialect = prober.render, prober.dialect
    listed = _from_dialect(dialect.tools, render(mark.user, tools=mark.tools))
    yield "tools", Input("required") if dialect.needs_tools else listed
    yield "tool calls", _from_dialect(dialect.calls, render(mark.user, mark.calling))
    if dialect.calls is not Support.SUPPORTED:
        return
    yield "parallel calls", _from_dialect(dialect.parallel_calls, render(mark.user, mark.calling_twice))
    beside = render(mark.user, {**mark.calling, "content": mark.PREAMBLE})
    yield "text beside a call", _from_dialect(dialect.text_beside_calls, beside)
    yield "tool results", _from_dialect(dialect.results, render(*_ROUND))
    yield "call ids", _call_ids(prober)
    yield from _other_argument_form(prober)


def _call_ids(prober: Prober) -> Input:
    call = {**mark.call, "id": _CLIENT_CALL_ID}
    rendered = prober.render(mark.user, {**mark.calling, "tool_calls": [call]}, make_result(call, mark.RESULT))
    own_form = prober.render(*_ROUND)
    if failure := _failure(rendered):
        return replace(failure, detail="in OpenAI's form") if own_form.ok else failure
    if rendered.text != own_form.text:
        return Input("rendered", "" if _CLIENT_CALL_ID in rendered.text else "in part")
    is_read = not prober.dialect.fields_read.isdisjoint({"id", "tool_call_id"})
    return Input("ignored", "but for matching results" if is_read else "")


def _other_argument_form(prober: Prober) -> Iterator[tuple[str, Input]]:
    """OpenAI's clients send arguments as a JSON string, and transformers documents a dict."""
    own = prober.render(mark.user, mark.calling)
    place = ("messages", len(own.case.messages) - 1, "tool_calls", 0, "function", "arguments")
    arguments = mark.call["function"]["arguments"]
    subject, value = ("string", to_json(arguments)) if prober.dialect.arguments == "dict" else ("dict", arguments)
    other = prober.render_case(own.case.put(place, value), False)
    is_same = "".join(other.text.split()) == "".join(own.text.split())
    handling: Handling = "rendered" if is_same else "garbled" if mark.ARGUMENT in other.text else "lost"
    yield f"{subject} arguments", _failure(other) or Input(handling)


def _content(prober: Prober) -> Iterator[tuple[str, Input]]:
    plain = prober.render(mark.user)

    def with_parts(*parts: dict[str, Any]) -> Rendered:
        return prober.render(say("user", list(parts)))

    in_parts = with_parts(*as_parts(mark.USER, mark.FOLLOW_UP))
    parts = next((it for text in (mark.USER, mark.FOLLOW_UP) if _is_amiss(it := _fate(in_parts, text))), None)
    if parts and parts.handling == "ignored":
        parts = Input("lost")
    yield "content parts", parts or Input("required" if "user" in prober.dialect.roles_in_parts else "rendered")

    text_only = with_parts(*as_parts(mark.USER))
    if shows(text_only, mark.USER):
        renders = [with_parts(image, *as_parts(mark.USER)) for image in _IMAGES]
        taken = [
            image["type"] for image, it in zip(_IMAGES, renders, strict=True) if it.ok and it.text != text_only.text
        ]
        detail = f"as {taken[0]} parts only" if len(taken) == 1 else ""
        if any("'zqpicture'" in it.text for it in renders):
            yield "images", Input("garbled")
        else:
            yield "images", Input("rendered", detail) if taken else _failure(renders[0]) or Input("ignored")
    else:
        yield "images", parts or Input("lost")

    documents = [{"title": mark.DESCRIPTION, "text": mark.RESULT}]
    grounded = prober.render_case(replace(plain.case, kwargs={"documents": documents}), True)
    is_unread = grounded.text == plain.text
    shown: Handling = "rendered" if mark.RESULT in grounded.text else "ignored" if is_unread else "lost"
    yield "documents", _failure(grounded) or Input(shown)


def _is_amiss(fate: Input) -> bool:
    return fate.handling != "rendered"


def _reasoning(prober: Prober) -> Iterator[tuple[str, Input]]:
    dialect = prober.dialect
    if not dialect.reasoning.usable:
        yield "reasoning", Input(_HANDLING[dialect.reasoning])
        return

    def is_shown(kwargs: dict[str, Any], *messages: Message) -> bool:
        return mark.REASONING in prober.render(mark.user, *messages, kwargs=kwargs).text

    def first_setting(base: dict[str, Any], *conversations: tuple[Message, ...]) -> dict[str, Any] | None:
        settings = [base, *(base | {name: value} for name, value in dialect.switches)]
        return next((kwargs for kwargs in settings if any(is_shown(kwargs, *it) for it in conversations)), None)

    shown_by = first_setting({}, (_THOUGHT_REPLY,), (_THOUGHT_CALL,)) or {}
    only_on_calls = not is_shown(shown_by, _THOUGHT_REPLY)
    remarks = [f"from {dialect.reasoning_field}", *["on calls only"] * only_on_calls, *_conditions("with", shown_by)]
    yield "reasoning", Input("rendered", ", ".join(remarks))

    old = (_THOUGHT_CALL, mark.result, mark.reply) if only_on_calls else (_THOUGHT_REPLY,)
    kept_by = first_setting(shown_by, (*old, mark.follow_up))
    if kept_by == shown_by:
        yield "old reasoning", Input("kept")
        return
    in_loop = dialect.calls is Support.SUPPORTED and is_shown(shown_by, _THOUGHT_CALL, mark.result)
    when = "after the tool loop" if in_loop else "once a message follows"
    keeping = {name: value for name, value in (kept_by or {}).items() if name not in shown_by}
    yield "old reasoning", Input("dropped", ", ".join([when, *_conditions("unless", keeping)]))


def _conditions(word: str, kwargs: dict[str, Any]) -> list[str]:
    return [f"{word} {name}={to_json(value)}" for name, value in kwargs.items()]


def _switch(prober: Prober, name: str) -> Switch | None:
    """None if no value that was tried makes a difference."""
    thoughtful = (mark.user, _THOUGHT_CALL, mark.result, _THOUGHT_REPLY)
    cases = [
        prober.render(mark.user),
        prober.render(mark.system, *_CHAT),
        prober.render(mark.user, _THOUGHT_REPLY),
        prober.render(mark.user, _THOUGHT_REPLY, mark.follow_up),
        prober.render(mark.system, mark.user, tools=mark.tools),
        prober.render(*thoughtful, mark.follow_up, tools=mark.tools),
    ]

    def outputs(kwargs: dict[str, Any]) -> tuple[str, ...]:
        return tuple(prober.render_case(Case(it.case.messages, it.case.tools, kwargs), it.prompt).text for it in cases)

    if any(mark.OTHER_ARGUMENT in text.lower() for text in outputs({name: mark.OTHER_ARGUMENT})):
        return Switch([])
    known = [value for other, value in prober.dialect.switches if other == name]
    by_output: dict[tuple[str, ...], list[str]] = {}
    for text, value in {to_json(it): it for it in (*known, *_STANDARD_VALUES.get(name, ()))}.items():
        if any(output := outputs({name: value})):
            by_output.setdefault(output, []).append(text)
    unset = outputs({})
    if not by_output.keys() - {unset}:
        return None
    aliases = {alias: first for first, *rest in by_output.values() for alias in rest}
    return Switch([values[0] for values in by_output.values()], next(iter(by_output.get(unset, [])), None), aliases)
