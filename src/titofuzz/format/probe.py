"""Learns a dialect from what shows in renders. What a template raises, or omits to raise, proves nothing."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import product
from typing import Any

from titofuzz.data.case import REMOVE, Case, Message, Tool
from titofuzz.data.messages import REASONING_FIELDS, as_parts, calls_of
from titofuzz.data.rendering import Render, Rendered
from titofuzz.data.sequences import shared_length
from titofuzz.format import specimens as mark
from titofuzz.format.clues import Clues
from titofuzz.format.dialect import Dialect, Support
from titofuzz.format.markers import ABOUT_REASONING, MARKER, any_of, markers_in


def probe(prober: Prober, control_tokens: Collection[str] = (), fixed_variables: Collection[str] = ()) -> Prober:
    """Each step refines `prober.dialect`, and later steps speak the dialect learned so far."""
    learn_turns(prober)
    learn_calls(prober)
    learn_switches(prober, fixed_variables)
    learn_reasoning(prober)
    learn_wording(prober, control_tokens)
    return prober


class Prober:
    def __init__(self, render_case: Render, clues: Clues) -> None:
        self.render_case, self.clues = render_case, clues
        self.dialect = Dialect()

    def learn(self, **facts: Any) -> None:
        self.dialect = replace(self.dialect, **facts)

    def render(
        self, *messages: Message, tools: list[Tool] | None = None, kwargs: dict[str, Any] | None = None
    ) -> Rendered:
        """A conversation that awaits a reply gets the generation prompt."""
        case = self.dialect.express(self.dialect.complete(Case(list(messages), tools, kwargs or {})))
        return self.render_case(case, messages[-1]["role"] != "assistant")

    def find_content_form(self, role: str, text: str, *messages: Message) -> None:
        """Switch one role to the other content form, if its text shows only that way."""
        before = self.dialect.roles_in_parts
        if not shows(self.render(*messages), text):
            self.learn(roles_in_parts=before ^ {role})
            if not shows(self.render(*messages), text):
                self.learn(roles_in_parts=before)


def shows(rendered: Rendered, text: str) -> bool:
    """The text is there, and not as part of a printed list of content parts."""
    return text in rendered.text and not re.search(rf"""text\\?['"]: ?\\?['"]{text}""", rendered.text)


def support(rendered: Rendered, *texts: str) -> Support:
    if rendered.failure:
        return Support.REFUSED if rendered.failure.refused else Support.PARTIAL
    return Support.SUPPORTED if any(text in rendered.text for text in texts) else Support.IGNORED


_EVERY_ROLE = frozenset({"system", "user", "assistant", "tool"})
_EPILOGUE_WORDS = 8


def learn_turns(prober: Prober) -> None:
    render = prober.render
    prober.learn(needs_system=not render(mark.user).ok and render(mark.system, mark.user).ok)
    prober.learn(needs_tools=not render(mark.user).ok and render(mark.user, tools=mark.tools).ok)
    _learn_content_form(prober)
    chat = (mark.user, mark.reply, mark.follow_up)
    later = [it.text.partition(mark.REPLY)[2] for it in (render(mark.system, *chat), render(*chat, tools=mark.tools))]
    prefill = support(render(mark.user, mark.reply), mark.REPLY)
    prober.learn(
        user=support(render(mark.user), mark.USER),
        system=support(render(mark.system, mark.user), mark.SYSTEM),
        names_system="system" in prober.clues.compared.get("role", []),
        tools=support(render(mark.user, tools=mark.tools), mark.FUNCTION, mark.DESCRIPTION),
        takes_other_input=_reads_other_input(prober) and not _shows_roles(prober),
        prefill=prefill,
        multi_turn=_multi_turn(render(*chat)),
        instructions_follow_user=mark.SYSTEM in later[0] or mark.FUNCTION in later[1],
        quotes_chat=(quotes := _quotes_chat(prober)),
        has_epilogue=quotes or _has_epilogue(prober),
    )


def _quotes_chat(prober: Prober) -> bool:
    """Only ordinary text parts question and reply, and the marker that closes the question in a prompt closes both."""
    between, reply, after = prober.render(mark.user, mark.reply).text.partition(mark.USER)[2].partition(mark.REPLY)
    tail = prober.render(mark.user).text.partition(mark.USER)[2]
    closing = MARKER.search(tail)
    if not reply or not closing or MARKER.search(between) or not re.search(r"\w", between):
        return False
    return closing[0] in after and between.strip() not in tail and tail.strip() != closing[0]


def _has_epilogue(prober: Prober) -> bool:
    """Many words follow the reply, or it fills a blank in the middle of the prompt."""
    before, reply, after = prober.render(mark.user, mark.reply).text.rpartition(mark.REPLY)
    fills_blank = bool(after.strip()) and before + after == prober.render(mark.user).text and _shows_roles(prober)
    return bool(reply) and (fills_blank or len(re.findall(r"\w+", MARKER.sub(" ", after))) > _EPILOGUE_WORDS)


def _multi_turn(chat: Rendered) -> Support:
    shown = [text in chat.text for text in (mark.USER, mark.REPLY, mark.FOLLOW_UP)]
    return Support.PARTIAL if any(shown) and not all(shown) else support(chat, mark.FOLLOW_UP)


def _shows_roles(prober: Prober) -> bool:
    reply, as_user = (prober.render(mark.user, {**mark.reply, "role": role}) for role in ("assistant", "user"))
    return mark.USER in reply.text and reply.text != prober.render_case(as_user.case, False).text


def _reads_other_input(prober: Prober) -> bool:
    roles, kinds = (prober.clues.compared.get(key, []) for key in ("role", "type"))
    return ("user" not in roles and not _EVERY_ROLE.issuperset(roles)) or "audio" in kinds


def _learn_content_form(prober: Prober) -> None:
    for roles in (frozenset(), _EVERY_ROLE, frozenset({"user"}), frozenset({"user", "assistant"})):
        prober.learn(roles_in_parts=roles)
        rendered = prober.render(mark.user, mark.reply)
        if shows(rendered, mark.USER) and shows(rendered, mark.REPLY):
            break
    else:
        prober.learn(roles_in_parts=frozenset())
        as_text, in_parts = (prober.render({**mark.user, "content": it}) for it in (mark.USER, as_parts(mark.USER)))
        if shows(in_parts, mark.USER) and not shows(as_text, mark.USER):
            prober.learn(roles_in_parts=_EVERY_ROLE)
    prober.find_content_form("system", mark.SYSTEM, mark.system, mark.user)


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
        if [prober.render_case(case, True).text for case in without] == [it.text for it in complete]:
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


_MAX_VALUES = 6


def learn_switches(prober: Prober, fixed: Collection[str]) -> None:
    names = [name for name in prober.clues.variables if name not in fixed and not name.endswith("_token")]
    switches = []
    for name in names if prober.render(mark.user).ok else ():
        accepted = [value for value in _values(prober, name) if prober.render(mark.user, kwargs={name: value}).ok]
        switches += [(name, value) for value in accepted[:_MAX_VALUES]]
    prober.learn(switches=tuple(switches))


def _values(prober: Prober, name: str) -> list[Any]:
    compared = prober.clues.compared.get(name, [])
    words = [value for value in compared if isinstance(value, str) and value.isidentifier()]
    if words and name not in prober.clues.containers:
        return [*words, *(value for value in compared if isinstance(value, bool))]
    if numbers := [value for value in compared if type(value) is int]:
        return sorted({near for number in numbers for near in (number, number + 1)})
    is_flag = name in prober.clues.flags and all(isinstance(value, bool | None) for value in compared)
    return [True, False] if is_flag and not _prints_flag(prober, name) else []


def _prints_flag(prober: Prober, name: str) -> bool:
    chat = (mark.system, mark.user, mark.reply, mark.follow_up)
    return prober.render(*chat, kwargs={name: True}).text.count("True") > prober.render(*chat).text.count("True")


_ATOM = re.compile(rf"{MARKER.pattern}|/?\w+", re.VERBOSE)
_THINKING = {
    "reply": {**mark.reply, "reasoning_content": mark.REASONING},
    "call": {**mark.calling, "reasoning_content": mark.REASONING},
}


def learn_reasoning(prober: Prober) -> None:
    settings: list[dict[str, Any]] = [{}, *({name: value} for name, value in prober.dialect.switches)]
    markup = [atom for kwargs in settings for atom in _prefilled_markup(prober, kwargs)]
    for kwargs, name in product(settings, REASONING_FIELDS):
        prober.learn(reasoning_field=name)
        shown = {kind: prober.render(mark.user, turn, kwargs=kwargs).text for kind, turn in _THINKING.items()}
        if kinds := frozenset(kind for kind, text in shown.items() if mark.REASONING in text):
            as_preamble = prober.render(mark.user, {**mark.calling, "content": mark.REASONING}, kwargs=kwargs)
            markup += _new_atoms(prober, shown[max(kinds)], kwargs, with_call="reply" not in kinds)
            prober.learn(
                reasoning_shown_on=frozenset() if kwargs else kinds,
                preamble_is_reasoning="call" in kinds and as_preamble.text == shown["call"],
                calls_need_tools=prober.dialect.calls_need_tools or _kept_only_with_tools(prober, kwargs),
            )
            break
    else:
        prober.learn(reasoning=Support.IGNORED, reasoning_field=REASONING_FIELDS[0], reasoning_shown_on=frozenset())
    prober.learn(think_markup=tuple(dict.fromkeys(markup)))


def _kept_only_with_tools(prober: Prober, kwargs: dict[str, Any]) -> bool:
    """Some templates take the tool list as the sign of a tool loop, whose reasoning must stay."""
    loop = (mark.user, _THINKING["call"], mark.result)
    without, listed = (
        mark.REASONING in prober.render(*loop, tools=it, kwargs=kwargs).text for it in (None, mark.tools)
    )
    return listed and not without


def _prefilled_markup(prober: Prober, kwargs: dict[str, Any]) -> list[str]:
    """An empty reasoning block in the generation prompt or the last turn."""
    texts = (prober.render(*messages, kwargs=kwargs).text for messages in ([mark.user], [mark.user, mark.reply]))
    groups = [_new_atoms(prober, text, kwargs) for text in texts]
    return [atom for atoms in groups if len(atoms) < 6 and any(map(ABOUT_REASONING.search, atoms)) for atom in atoms]


def _new_atoms(prober: Prober, text: str, kwargs: dict[str, Any], with_call: bool = False) -> list[str]:
    """The markers and words between the user's text and the reply's that an old turn does not have."""
    ordinary = prober.render(mark.user, mark.reply, mark.follow_up, kwargs=kwargs).text.partition(mark.FOLLOW_UP)[0]
    if with_call:
        ordinary += prober.render(mark.user, mark.calling, kwargs=kwargs).text
    known = {*_ATOM.findall(ordinary), mark.REASONING}
    turn = text.partition(mark.USER)[2].partition(mark.REPLY)[0]
    return [atom for atom in _ATOM.findall(turn) if atom not in known]


_ORDINARY_TEXT = re.compile(r"\w[\w ,.:;!?'\-]*|[\W\d]{1,2}|\s+")
_NAME = re.compile(r"[\w\-]+", re.ASCII)
# Between them these show the markers that a template assembles from pieces.
_CONVERSATIONS = [
    (mark.user, mark.reply, mark.follow_up),
    (mark.user, mark.reply),
    (mark.system, mark.user),
    (mark.user, mark.calling, mark.result, mark.reply),
    ({**mark.system, "role": "developer"}, mark.user),
]


def learn_wording(prober: Prober, control_tokens: Collection[str]) -> None:
    clues = prober.clues
    renders = [prober.render(*messages).text for messages in _CONVERSATIONS]
    written = "\n".join([*clues.literals, *renders])
    needles = [*clues.needles, *clues.compared.get("content", []), *clues.compared.get("text", [])]
    needles = [needle for needle in dict.fromkeys(needles) if isinstance(needle, str) and needle]
    # A phrase that the template sets out to rewrite is one of its own signals, however ordinary it looks.
    signals = {needle for needle in clues.replaced if " " in needle.strip()}
    keywords = [needle for needle in needles if _ORDINARY_TEXT.fullmatch(needle) and needle not in signals]
    markers = {token for token in control_tokens if token in written} | set(markers_in([written]))
    markers |= {needle.strip() for needle in needles if needle not in keywords}
    about_reasoning = filter(ABOUT_REASONING.search, sorted(markers))
    prober.learn(
        markers=tuple(sorted(markers, key=lambda marker: (marker not in renders[0], marker))),
        separators=tuple(_separators(prober)),
        think_markup=tuple(dict.fromkeys([*prober.dialect.think_markup, *about_reasoning])),
        keywords=tuple(keyword for keyword in keywords if keyword not in clues.structure_keys),
        names=tuple(_names(prober, keywords)),
        numbers=tuple(number for number in clues.numbers if number > 1),
    )
    prompt = prober.render(mark.user)
    added = prompt.text[shared_length(prompt.text, prober.render_case(prompt.case, False).text) :]
    prober.learn(header=any_of(prober.dialect.think_markup).split(added)[0].strip())


def _names(prober: Prober, keywords: list[str]) -> list[str]:
    """What a function or an argument might be called, for the template to treat it specially."""
    compared = [name for key in ("name", "key", "k") for name in prober.clues.compared.get(key, [])]
    words = [word for word in (*compared, *keywords) if isinstance(word, str) and _NAME.fullmatch(word)]
    return list(dict.fromkeys(word + "f" if word[-1] in "_-" else word for word in words))


def _separators(prober: Prober) -> list[str]:
    chat = prober.render(mark.user, mark.reply, mark.follow_up, mark.last_reply).text
    opening = prober.render(mark.system, mark.user).text
    marks = any_of([mark.SYSTEM, mark.USER, mark.REPLY, mark.FOLLOW_UP, mark.LAST_REPLY])
    between = [*marks.split(chat)[1:-1], *marks.split(opening)[1:-1]]
    return [separator for separator in dict.fromkeys(between) if separator.strip()]
