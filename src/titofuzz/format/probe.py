"""Learns a dialect from what shows in renders. What a template raises, or omits to raise, proves nothing."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from itertools import product
from typing import Any

from titofuzz.data.case import REMOVE, Case, Message, Tool
from titofuzz.data.messages import (
    MEDIA_TYPES,
    REASONING_FIELDS,
    ROLES,
    STANDARD_SWITCHES,
    as_parts,
    calls_of,
    media_part,
    say,
)
from titofuzz.data.rendering import Render, Rendered
from titofuzz.data.sequences import squeeze
from titofuzz.format import specimens
from titofuzz.format.clues import Clues
from titofuzz.format.dialect import Dialect, Support
from titofuzz.format.markers import MARKER, any_of, markers_in
from titofuzz.format.marks import between
from titofuzz.format.think_markup import Framed, reasoning_markup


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


def probe(prober: Prober, control_tokens: Collection[str] = (), fixed_variables: Collection[str] = ()) -> Prober:
    """Each step refines `prober.dialect`, and later steps speak the dialect learned so far."""
    _learn_turns(prober)
    _learn_calls(prober)
    _learn_switches(prober, fixed_variables)
    _learn_reasoning(prober)
    _learn_wording(prober, control_tokens)
    _learn_attachments(prober)
    return prober


_EVERY_ROLE = frozenset({"system", "user", "assistant", "tool"})
NEAR_MISS = 0.85
"""How alike two spellings have to be for one to be a slip for the other."""


def _learn_turns(prober: Prober) -> None:
    render = prober.render
    prober.learn(needs_system=not render(specimens.user).ok and render(specimens.system, specimens.user).ok)
    prober.learn(needs_tools=not render(specimens.user).ok and render(specimens.user, tools=specimens.tools).ok)
    _learn_content_form(prober)
    chat = (specimens.user, specimens.reply, specimens.follow_up)
    later = [
        it.text.partition(specimens.REPLY)[2]
        for it in (render(specimens.system, *chat), render(*chat, tools=specimens.tools))
    ]
    opening, listed = render(specimens.system, specimens.user), render(specimens.user, tools=specimens.tools)
    names_system = "system" in prober.clues.compared.get("role", [])
    used = prober.clues.used_variables
    uses_tools = "tools" in used or _is_misspelt("tools", [it for it in used if it in prober.clues.variables])
    prober.learn(
        user=support(render(specimens.user), specimens.USER),
        system=_lost_unless_ignored(support(opening, specimens.SYSTEM), names_system, opening, render(specimens.user)),
        tools=_lost_unless_ignored(
            support(listed, specimens.FUNCTION, specimens.DESCRIPTION), uses_tools, listed, render(specimens.user)
        ),
        prefill=support(render(specimens.user, specimens.reply), specimens.REPLY),
        multi_turn=_multi_turn(render(*chat)),
        instructions_follow_user=specimens.SYSTEM in later[0] or specimens.FUNCTION in later[1],
    )
    prober.learn(other_task=_own_input(prober) or _quoted_chat(prober))


def _lost_unless_ignored(found: Support, is_read: bool, given: Rendered, without: Rendered) -> Support:
    """A feature whose value does not show is ignored only if the template neither reads it nor reacts to it."""
    return Support.PARTIAL if found is Support.IGNORED and (is_read or given.text != without.text) else found


def _is_misspelt(name: str, names: Collection[str]) -> bool:
    return name not in names and bool(get_close_matches(name, names, cutoff=NEAR_MISS))


def _own_input(prober: Prober) -> str | None:
    """Neither a user's text nor a reply shows, while input of the template's own kind does."""
    if Support.SUPPORTED in (prober.dialect.user, prober.dialect.prefill):
        return None
    roles = [role for role in prober.clues.compared.get("role", []) if isinstance(role, str) and role not in ROLES]
    if roles and specimens.USER in prober.render(*(say(role, specimens.USER) for role in roles)).text:
        return f"it renders no user message or reply, but roles of its own ({', '.join(roles)})"
    empty = prober.render(say("user", [])).text
    kinds = [it for it in MEDIA_TYPES if len(prober.render(say("user", [media_part(it)])).text) > len(empty) > 0]
    return f"it renders no user text or reply, but {kinds[0]} parts" if kinds else None


def _quoted_chat(prober: Prober) -> str | None:
    """The markers that end the prompt come after a reply too, and none before it, so the reply is inside the prompt."""
    finished, prompt = (prober.render(*it).text for it in ((specimens.user, specimens.reply), (specimens.user,)))
    lead, ending = between(finished, specimens.USER, specimens.REPLY), between(prompt, specimens.USER)
    closing = MARKER.findall(ending)
    if specimens.REPLY not in finished or not closing or not lead.strip() or squeeze(ending).startswith(squeeze(lead)):
        return None
    # The first marker may only close the user's text. Any other before the reply is the reply's header.
    has_header = any(marker in lead for marker in closing[1:] or closing)
    is_inside = not has_header and "".join(closing[-2:]) in "".join(MARKER.findall(between(finished, specimens.REPLY)))
    # A generation prompt that is merely missing leaves only the token that closes the user's turn.
    is_quoted = is_inside and ending.strip() != closing[-1]
    return "it quotes the conversation inside one prompt, for the model to judge" if is_quoted else None


def _multi_turn(chat: Rendered) -> Support:
    shown = [text in chat.text for text in (specimens.USER, specimens.REPLY, specimens.FOLLOW_UP)]
    return Support.PARTIAL if any(shown) and not all(shown) else support(chat, specimens.FOLLOW_UP)


def _learn_content_form(prober: Prober) -> None:
    for roles in (frozenset(), _EVERY_ROLE, frozenset({"user"}), frozenset({"user", "assistant"})):
        prober.learn(roles_in_parts=roles)
        rendered = prober.render(specimens.user, specimens.reply)
        if shows(rendered, specimens.USER) and shows(rendered, specimens.REPLY):
            break
    else:
        prober.learn(roles_in_parts=frozenset())
        as_text, in_parts = (
            prober.render({**specimens.user, "content": it}) for it in (specimens.USER, as_parts(specimens.USER))
        )
        if shows(in_parts, specimens.USER) and not shows(as_text, specimens.USER):
            prober.learn(roles_in_parts=_EVERY_ROLE)
    prober.find_content_form("system", specimens.SYSTEM, specimens.system, specimens.user)


_PYTHON_CALL = re.compile(rf"{specimens.FUNCTION}\(\s*({specimens.KEY}\s*=|(\*\*)?\{{'{specimens.KEY}')")
_OPTIONAL_FIELDS = ("id", "type", "tool_call_id", "name")


def _learn_calls(prober: Prober) -> None:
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
    text = prober.render(specimens.user, specimens.calling).text
    names = text.count(specimens.FUNCTION) - prober.render(
        specimens.user, specimens.reply, tools=specimens.tools
    ).text.count(specimens.FUNCTION) * (form.calls_need_tools or form.needs_tools)
    # A form that the template garbles is its own only if there is no other.
    garbled = f"'{specimens.ARGUMENT}'" in text or f'\\"{specimens.ARGUMENT}' in text
    return 4 * (specimens.ARGUMENT in text) + 2 * (names > 0 and specimens.USER in text) - garbled


def _learn_why_not(prober: Prober) -> None:
    outcome = prober.render(specimens.user, specimens.calling, tools=specimens.tools)
    keys = prober.clues.keys
    is_read = "tool_calls" in keys or _is_misspelt("tool_calls", prober.clues.message_keys)
    if outcome.failure and outcome.failure.refused:
        calls = Support.REFUSED
    else:
        calls = Support.PARTIAL if is_read or prober.dialect.tools.usable else Support.IGNORED
    results = support(prober.render(specimens.user, specimens.calling, specimens.result), specimens.RESULT)
    reads_results = calls is Support.PARTIAL and "tool" in prober.clues.compared.get("role", [])
    prober.learn(
        calls=calls,
        parallel_calls=calls,
        text_beside_calls=calls,
        results=Support.PARTIAL if results is Support.IGNORED and reads_results else results,
        calls_need_tools=calls is Support.PARTIAL and not is_read,
    )


def _learn_details(prober: Prober) -> None:
    render, whole_round = prober.render, (specimens.user, specimens.calling, specimens.result)
    prober.find_content_form("tool", specimens.RESULT, *whole_round)
    twice = support(
        render(specimens.user, specimens.calling_twice),
        specimens.OTHER_ARGUMENT,
        *[specimens.OTHER_FUNCTION] * (not prober.dialect.calls_need_tools),
    )
    results = support(render(*whole_round), specimens.RESULT)
    prober.learn(
        parallel_calls=Support.PARTIAL if twice is Support.IGNORED else twice,
        results=Support.PARTIAL if results is Support.IGNORED else results,
        text_beside_calls=support(
            render(specimens.user, {**specimens.calling, "content": specimens.PREAMBLE}), specimens.PREAMBLE
        ),
        fields_read=frozenset(_fields_read(prober)),
        pythonic_calls=bool(
            _PYTHON_CALL.search(between(render(specimens.user, specimens.calling).text, specimens.USER))
        ),
    )


def _fields_read(prober: Prober) -> list[str]:
    """Fields may stand in for one another, so each is tried with those found needless already gone."""
    # The second round is answered out of order, since a template may read ids only to sort by them.
    rounds = [
        (specimens.calling, specimens.result),
        (specimens.calling_twice, specimens.other_result, specimens.result),
    ]
    complete = [prober.render(specimens.user, *it) for it in rounds]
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


def _learn_switches(prober: Prober, fixed: Collection[str]) -> None:
    names = [name for name in prober.clues.variables if name not in fixed and not name.endswith("_token")]
    switches = []
    for name in names if prober.render(specimens.user).ok else ():
        accepted = [value for value in _values(prober, name) if prober.render(specimens.user, kwargs={name: value}).ok]
        switches += [(name, value) for value in accepted[:_MAX_VALUES]]
    standard = [(name, value) for name in names for value in STANDARD_SWITCHES.get(name, ())]
    prober.learn(switches=tuple(switches), unlisted_switches=tuple(it for it in standard if it not in switches))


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
    chat = (specimens.system, specimens.user, specimens.reply, specimens.follow_up)
    return prober.render(*chat, kwargs={name: True}).text.count("True") > prober.render(*chat).text.count("True")


_THINKING = {
    "reply": {**specimens.reply, "reasoning_content": specimens.REASONING},
    "call": {**specimens.calling, "reasoning_content": specimens.REASONING},
}


def _learn_reasoning(prober: Prober) -> None:
    settings: list[dict[str, Any]] = [{}, *({name: value} for name, value in prober.dialect.switches)]
    # Some templates keep reasoning only where there is a tool list.
    tool_lists = [None, *[specimens.tools] * (not set(REASONING_FIELDS).isdisjoint(prober.clues.keys))]
    for tools, kwargs, name in product(tool_lists, settings, REASONING_FIELDS):
        prober.learn(reasoning_field=name)
        render = partial(prober.render, specimens.user, tools=tools, kwargs=kwargs)
        shown = {kind: render(turn).text for kind, turn in _THINKING.items()}
        if kinds := frozenset(kind for kind, text in shown.items() if specimens.REASONING in text):
            preamble = {**specimens.calling, "content": specimens.REASONING}
            prober.learn(
                reasoning_shown_on=kinds,
                preamble_is_reasoning="call" in kinds and render(preamble).text == shown["call"],
                calls_need_tools=prober.dialect.calls_need_tools or _kept_only_with_tools(prober, kwargs),
            )
            framed = Framed(kwargs, shown[max(kinds)], "reply" not in kinds)
            break
    else:
        keys, framed = prober.clues.message_keys, None
        read = [name for name in REASONING_FIELDS if name in keys]
        prober.learn(reasoning_field=[*read, *REASONING_FIELDS][0], reasoning_shown_on=frozenset())
        given, without = (prober.render(specimens.user, it) for it in (_THINKING["reply"], specimens.reply))
        is_read = bool(read) or any(_is_misspelt(name, keys) for name in REASONING_FIELDS)
        found = Support.REFUSED if without.ok and given.failure and given.failure.refused else Support.IGNORED
        prober.learn(reasoning=_lost_unless_ignored(found, is_read, given, without))
    markup, closers = reasoning_markup(prober, settings, framed)
    prober.learn(think_markup=markup, think_closers=closers)


def _kept_only_with_tools(prober: Prober, kwargs: dict[str, Any]) -> bool:
    """Some templates take the tool list as the sign of a tool loop, whose reasoning must stay."""
    loop = (specimens.user, _THINKING["call"], specimens.result)
    without, listed = (
        specimens.REASONING in prober.render(*loop, tools=it, kwargs=kwargs).text for it in (None, specimens.tools)
    )
    return listed and not without


_ORDINARY_TEXT = re.compile(r"\w[\w ,.:;!?'\-]*|[\W\d]{1,2}|\s+")
_NAME = re.compile(r"[\w\-]+", re.ASCII)
# Between them these show the markers that a template assembles from pieces.
_CONVERSATIONS = [
    (specimens.user, specimens.reply, specimens.follow_up),
    (specimens.user, specimens.reply),
    (specimens.system, specimens.user),
    (specimens.user, specimens.calling, specimens.result, specimens.reply),
    ({**specimens.system, "role": "developer"}, specimens.user),
]


def _learn_wording(prober: Prober, control_tokens: Collection[str]) -> None:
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
    prober.learn(
        markers=tuple(sorted(markers, key=lambda marker: (marker not in renders[0], marker))),
        separators=tuple(_separators(prober)),
        keywords=tuple(keyword for keyword in keywords if keyword not in clues.structure_keys),
        names=tuple(_names(prober, keywords)),
        numbers=tuple(number for number in clues.numbers if number > 1),
    )


def _names(prober: Prober, keywords: list[str]) -> list[str]:
    """What a function or an argument might be called, for the template to treat it specially."""
    compared = [name for key in ("name", "key", "k") for name in prober.clues.compared.get(key, [])]
    words = [word for word in (*compared, *keywords) if isinstance(word, str) and _NAME.fullmatch(word)]
    return list(dict.fromkeys(word + "f" if word[-1] in "_-" else word for word in words))


def _separators(prober: Prober) -> list[str]:
    chat = prober.render(specimens.user, specimens.reply, specimens.follow_up, specimens.last_reply).text
    opening = prober.render(specimens.system, specimens.user).text
    marks = any_of([specimens.SYSTEM, specimens.USER, specimens.REPLY, specimens.FOLLOW_UP, specimens.LAST_REPLY])
    between = [*marks.split(chat)[1:-1], *marks.split(opening)[1:-1]]
    return [separator for separator in dict.fromkeys(between) if separator.strip()]


def _learn_attachments(prober: Prober) -> None:
    """Media parts and `documents`."""
    text_only = prober.render(say("user", as_parts(specimens.USER)))
    media = []
    for kind in MEDIA_TYPES if shows(text_only, specimens.USER) else ():
        text = prober.render(say("user", [media_part(kind), *as_parts(specimens.USER)])).text
        added = Counter(MARKER.findall(text)) - Counter(MARKER.findall(text_only.text))
        media += [(kind, marker) for marker, count in added.items() if count == 1][:1]
    documents = [{"title": specimens.DESCRIPTION, "text": specimens.RESULT}]
    grounded = prober.render(specimens.user, kwargs={"documents": documents})
    is_used = "documents" in prober.clues.used_variables
    found = _lost_unless_ignored(support(grounded, specimens.RESULT), is_used, grounded, prober.render(specimens.user))
    prober.learn(media=tuple(media), documents=found)
