"""Learns the sheet: what a template does with each thing that clients send, as marked renders show it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from titofuzz.data.case import Case, Message, to_json
from titofuzz.data.messages import STANDARD_SWITCHES, as_parts, make_result, media_part, say
from titofuzz.data.rendering import Rendered
from titofuzz.data.report import Handling, Input, Sheet, Stop, Switch
from titofuzz.format import specimens
from titofuzz.format.dialect import Support
from titofuzz.format.marks import between
from titofuzz.format.probe import Prober, shows
from titofuzz.models.model import Model

_HANDLING: dict[Support, Handling] = {
    Support.SUPPORTED: "rendered",
    Support.PARTIAL: "lost",
    Support.REFUSED: "refused",
    Support.IGNORED: "ignored",
}
_CHAT = (specimens.user, specimens.reply, specimens.follow_up)
_ROUND = (specimens.user, specimens.calling, specimens.result)
_THOUGHT_REPLY = {**specimens.reply, "reasoning_content": specimens.REASONING}
_THOUGHT_CALL = {**specimens.calling, "reasoning_content": specimens.REASONING}
_CLIENT_CALL_ID = "call_Qm7vT2xKp9LwZ4nRb8sYd3Hf"
"""The shape that OpenAI's API and the servers that copy it hand out."""
_MEDIA = {"images": ("image", "image_url"), "audio": ("audio", "input_audio"), "video": ("video",)}
_MAX_PLACEHOLDER = 60


def sheet_of(model: Model) -> Sheet:
    dialect = model.dialect
    if dialect.other_task:
        return Sheet(other_task=dialect.other_task)
    prober = Prober(model.render, model.clues)
    prober.dialect = dialect
    inputs = dict([*_roles(prober), *_tools(prober), *_content(prober), *_reasoning(prober)])
    stops = [Stop(model.token_text(id), None if model.stand_in else id) for id in model.stop_ids]
    names = [it for it in model.clues.variables if it not in model.kwargs and not it.endswith("_token")]
    switches = {name: switch for name in names if name != "documents" and (switch := _switch(prober, name))}
    return Sheet(inputs, switches, stops)


def _failure(rendered: Rendered) -> Input | None:
    return Input("refused" if rendered.failure.refused else "crashes") if rendered.failure else None


def _fate(rendered: Rendered, text: str, missing: Handling = "ignored") -> Input:
    """Of a marked text in a render."""
    if failure := _failure(rendered):
        return failure
    return Input("rendered" if shows(rendered, text) else "garbled" if text in rendered.text else missing)


def _from_dialect(support: Support, rendered: Rendered) -> Input:
    """The dialect does not tell a crash from a loss, and the render does."""
    return (support is Support.PARTIAL and _failure(rendered)) or Input(_HANDLING[support])


def _roles(prober: Prober) -> Iterator[tuple[str, Input]]:
    render, dialect = prober.render, prober.dialect
    opening = render(specimens.system, specimens.user)
    system = _from_dialect(dialect.system, opening)
    if dialect.needs_system:
        system = Input("required")
    elif system.handling == "rendered" and _is_folded(prober, opening):
        system = Input("rendered", "as user text")
    yield "system", system

    late = render(specimens.user, specimens.reply, say("system", specimens.PREAMBLE), specimens.follow_up)
    fate = _fate(late, specimens.PREAMBLE)
    is_early = fate.handling == "rendered" and late.text.find(specimens.PREAMBLE) < late.text.find(specimens.REPLY)
    yield "late system", Input("moved", "to the start") if is_early else fate

    developer = render({**specimens.system, "role": "developer"}, specimens.user)
    fate = _fate(developer, specimens.SYSTEM)
    is_alias = fate.handling == "rendered" and developer.text == opening.text
    yield "developer", Input("rendered", "as system") if is_alias else fate


def _is_folded(prober: Prober, opening: Rendered) -> bool:
    """Whether a user who types the same words gets the same render."""
    between = opening.text.partition(specimens.SYSTEM)[2].partition(specimens.USER)[0]
    return (
        not between.strip()
        and prober.render(say("user", specimens.SYSTEM + between + specimens.USER)).text == opening.text
    )


def _tools(prober: Prober) -> Iterator[tuple[str, Input]]:
    render, dialect = prober.render, prober.dialect
    listed = _from_dialect(dialect.tools, render(specimens.user, tools=specimens.tools))
    yield "tools", Input("required") if dialect.needs_tools else listed
    yield "tool calls", _from_dialect(dialect.calls, render(specimens.user, specimens.calling))
    if dialect.calls is not Support.SUPPORTED:
        return
    yield "parallel calls", _from_dialect(dialect.parallel_calls, render(specimens.user, specimens.calling_twice))
    beside = render(specimens.user, {**specimens.calling, "content": specimens.PREAMBLE})
    yield "text beside a call", _from_dialect(dialect.text_beside_calls, beside)
    yield "tool results", _from_dialect(dialect.results, render(*_ROUND))
    yield "call ids", _call_ids(prober)
    yield from _other_argument_form(prober)


def _call_ids(prober: Prober) -> Input:
    call = {**specimens.call, "id": _CLIENT_CALL_ID}
    rendered = prober.render(
        specimens.user, {**specimens.calling, "tool_calls": [call]}, make_result(call, specimens.RESULT)
    )
    own_form = prober.render(*_ROUND)
    if failure := _failure(rendered):
        return replace(failure, detail="in OpenAI's form") if own_form.ok else failure
    if rendered.text != own_form.text:
        return Input("rendered", "" if _CLIENT_CALL_ID in rendered.text else "in part")
    is_read = not prober.dialect.fields_read.isdisjoint({"id", "tool_call_id"})
    return Input("ignored", "but for matching results" if is_read else "")


def _other_argument_form(prober: Prober) -> Iterator[tuple[str, Input]]:
    """OpenAI's clients send arguments as a JSON string, and transformers documents a dict."""
    own = prober.render(specimens.user, specimens.calling)
    place = ("messages", len(own.case.messages) - 1, "tool_calls", 0, "function", "arguments")
    arguments = specimens.call["function"]["arguments"]
    subject, value = ("string", to_json(arguments)) if prober.dialect.arguments == "dict" else ("dict", arguments)
    other = prober.render_case(own.case.put(place, value), False)
    is_same = "".join(other.text.split()) == "".join(own.text.split())
    handling: Handling = "rendered" if is_same else "garbled" if specimens.ARGUMENT in other.text else "lost"
    yield f"{subject} arguments", _failure(other) or Input(handling)


def _content(prober: Prober) -> Iterator[tuple[str, Input]]:
    dialect = prober.dialect

    def with_parts(*parts: dict[str, Any]) -> Rendered:
        return prober.render(say("user", list(parts)))

    in_parts = with_parts(*as_parts(specimens.USER, specimens.FOLLOW_UP))
    fates = (_fate(in_parts, text, missing="lost") for text in (specimens.USER, specimens.FOLLOW_UP))
    amiss = next((it for it in fates if it.handling != "rendered"), None)
    yield "content parts", amiss or Input("required" if "user" in dialect.roles_in_parts else "rendered")

    placeholders = dict(dialect.media)
    for subject, types in _MEDIA.items():
        if taken := [it for it in types if it in placeholders]:
            only = f", from {taken[0]} parts only" * (len(taken) < len(types))
            # All that is written in its place, since that may be a remark that the model cannot see images.
            framed = with_parts(*as_parts(specimens.USER), media_part(taken[0]), *as_parts(specimens.FOLLOW_UP))
            written = between(framed.text, specimens.USER, specimens.FOLLOW_UP).strip() or placeholders[taken[0]]
            cut = written[:_MAX_PLACEHOLDER] + "…" * (len(written) > _MAX_PLACEHOLDER)
            yield subject, Input("rendered", f"as {cut}{only}")
        elif subject == "images":  # Audio and video are rare, so they get a line only where they work.
            with_image = with_parts(media_part("image"), *as_parts(specimens.USER))
            is_ignored = with_image.text == with_parts(*as_parts(specimens.USER)).text
            yield subject, _failure(with_image) or amiss or Input("ignored" if is_ignored else "garbled")
    yield "documents", Input(_HANDLING[dialect.documents])


def _reasoning(prober: Prober) -> Iterator[tuple[str, Input]]:
    dialect = prober.dialect
    if not dialect.reasoning.usable:
        yield "reasoning", Input(_HANDLING[dialect.reasoning])
        return

    def is_shown(kwargs: dict[str, Any], *messages: Message) -> bool:
        return specimens.REASONING in prober.render(specimens.user, *messages, kwargs=kwargs).text

    def first_setting(base: dict[str, Any], *conversations: tuple[Message, ...]) -> dict[str, Any] | None:
        settings = [base, *(base | {name: value} for name, value in dialect.switches)]
        return next((kwargs for kwargs in settings if any(is_shown(kwargs, *it) for it in conversations)), None)

    shown_by = first_setting({}, (_THOUGHT_REPLY,), (_THOUGHT_CALL,)) or {}
    only_on_calls = not is_shown(shown_by, _THOUGHT_REPLY)
    remarks = [f"from {dialect.reasoning_field}", *["on calls only"] * only_on_calls, *_conditions("with", shown_by)]
    yield "reasoning", Input("rendered", ", ".join(remarks))

    old = (_THOUGHT_CALL, specimens.result, specimens.reply) if only_on_calls else (_THOUGHT_REPLY,)
    kept_by = first_setting(shown_by, (*old, specimens.follow_up))
    if kept_by == shown_by:
        yield "old reasoning", Input("kept")
        return
    in_loop = dialect.calls is Support.SUPPORTED and is_shown(shown_by, _THOUGHT_CALL, specimens.result)
    when = "after the tool loop" if in_loop else "once a message follows"
    keeping = {name: value for name, value in (kept_by or {}).items() if name not in shown_by}
    yield "old reasoning", Input("dropped", ", ".join([when, *_conditions("unless", keeping)]))


def _conditions(word: str, kwargs: dict[str, Any]) -> list[str]:
    return [f"{word} {name}={to_json(value)}" for name, value in kwargs.items()]


def _switch(prober: Prober, name: str) -> Switch | None:
    """None if no value that was tried makes a difference."""
    thoughtful = (specimens.user, _THOUGHT_CALL, specimens.result, _THOUGHT_REPLY)
    cases = [
        prober.render(specimens.user),
        prober.render(specimens.system, *_CHAT),
        prober.render(specimens.user, _THOUGHT_REPLY),
        prober.render(specimens.user, _THOUGHT_REPLY, specimens.follow_up),
        prober.render(specimens.system, specimens.user, tools=specimens.tools),
        prober.render(*thoughtful, specimens.follow_up, tools=specimens.tools),
    ]

    def outputs(kwargs: dict[str, Any]) -> tuple[str, ...]:
        return tuple(prober.render_case(Case(it.case.messages, it.case.tools, kwargs), it.prompt).text for it in cases)

    if any(specimens.OTHER_ARGUMENT in text.lower() for text in outputs({name: specimens.OTHER_ARGUMENT})):
        return Switch([])
    known = [value for other, value in prober.dialect.switches if other == name]
    by_output: dict[tuple[str, ...], list[str]] = {}
    for text, value in {to_json(it): it for it in (*known, *STANDARD_SWITCHES.get(name, ()))}.items():
        if any(output := outputs({name: value})):
            by_output.setdefault(output, []).append(text)
    unset = outputs({})
    if not by_output.keys() - {unset}:
        return None
    if known and all(type(value) is int for value in known):  # They are only the thresholds of a quantity.
        return Switch([])
    aliases = {alias: first for first, *rest in by_output.values() for alias in rest}
    return Switch([values[0] for values in by_output.values()], next(iter(by_output.get(unset, [])), None), aliases)
