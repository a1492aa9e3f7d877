"""Learns a template's dialect from what shows in its output. What it raises or omits to raise proves nothing."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from titofuzz.data.case import REMOVE, Case, Message, Tool
from titofuzz.data.messages import REASONING_FIELDS, as_parts
from titofuzz.models import specimens as mark
from titofuzz.models.dialect import Dialect, Support
from titofuzz.models.markers import ABOUT_REASONING, MARKER, any_of, markers_in
from titofuzz.models.mining import Clues
from titofuzz.models.renderer import Rendered, Renderer

_ORDINARY_TEXT = re.compile(r"[^\W_][\w ,.:;!?'\-]*|[\W\d]{1,2}")
_MAX_SWITCH_VALUES = 6


class Prober:
    """Each step refines `dialect`, and later steps speak the dialect learned so far."""

    def __init__(self, renderer: Renderer, clues: Clues, fixed: Collection[str] = ()) -> None:
        self.renderer, self.clues, self.fixed = renderer, clues, fixed
        self.dialect = Dialect()

    def learn(self, **facts: Any) -> None:
        self.dialect = replace(self.dialect, **facts)

    def render(self, *messages: Message, tools: list[Tool] | None = None, **kwargs: Any) -> Rendered:
        """A conversation that awaits a reply gets the generation prompt."""
        if tools is None and self.dialect.calls_need_tools and any("tool_calls" in message for message in messages):
            tools = mark.tools
        case = self.dialect.express(Case(list(messages), tools, kwargs))
        return self.renderer.render(case, prompt=messages[-1]["role"] != "assistant")

    def run(self, control_tokens: Collection[str]) -> Dialect:
        self._content_form()
        self.learn(system=_support(self.render(mark.system, mark.user), mark.SYSTEM))
        self.learn(tools=_support(self.render(mark.user, tools=mark.tools), mark.FUNCTION, mark.DESCRIPTION))
        self._calls()
        self._switches()
        self._reasoning()
        self._turns()
        self._vocabulary(control_tokens)
        return self.dialect

    def sample_texts(self) -> list[str]:
        """Renders that between them show the markers which a template assembles from pieces."""
        conversations = [
            (mark.user, mark.reply, mark.follow_up),
            (mark.user, mark.reply),
            (mark.system, mark.user),
            (mark.user, mark.calling, mark.result, mark.reply),
            ({**mark.system, "role": "developer"}, mark.user),
        ]
        return [self.render(*messages).text for messages in conversations]

    def _content_form(self) -> None:
        turns = {"user": (mark.user,), "assistant": (mark.user, mark.reply), "system": (mark.system, mark.user)}
        every_role = frozenset({*turns, "tool"})
        for roles in (frozenset(), every_role, frozenset({"user"}), frozenset({"user", "assistant"})):
            self.learn(roles_in_parts=roles)
            rendered = self.render(mark.user, mark.reply)
            if _shows(rendered, mark.USER) and _shows(rendered, mark.REPLY):
                break
        else:
            self.learn(roles_in_parts=frozenset())
            if not _shows(self.render(mark.user), mark.USER):
                in_parts = self.render({**mark.user, "content": as_parts(mark.USER)})
                self.learn(roles_in_parts=every_role if _shows(in_parts, mark.USER) else frozenset())
        self._flip_content_form("system", mark.SYSTEM, mark.system, mark.user)

    def _flip_content_form(self, role: str, text: str, *messages: Message) -> None:
        before = self.dialect.roles_in_parts
        if not _shows(self.render(*messages), text):
            self.learn(roles_in_parts=before ^ {role})
            if not _shows(self.render(*messages), text):
                self.learn(roles_in_parts=before)

    def _turns(self) -> None:
        chat = (mark.user, mark.reply, mark.follow_up)
        renders = (self.render(mark.system, *chat), self.render(*chat, tools=mark.tools))
        later = "".join(rendered.text.partition(mark.REPLY)[2] for rendered in renders)
        self.learn(
            prefill=_support(self.render(mark.user, mark.reply), mark.REPLY),
            multi_turn=_support(self.render(*chat), mark.FOLLOW_UP),
            instructions_follow_user=mark.SYSTEM in later or mark.FUNCTION in later,
        )

    def _calls(self) -> None:
        base = self.dialect
        best, best_score = base, 0
        for needs_tools, content, form in product((False, True), ("empty", "null", "missing"), ("dict", "string")):
            self.dialect = base
            self.learn(calls_need_tools=needs_tools, content_beside_calls=content, arguments=form)
            text = self.render(mark.user, mark.calling).text
            score = 2 * (mark.ARGUMENT in text) + (mark.FUNCTION in text and not needs_tools)
            score += mark.ARGUMENT in text and needs_tools
            # A form that the template garbles is its own only if there is no other.
            score = 2 * score - (f"'{mark.ARGUMENT}'" in text or f'\\"{mark.ARGUMENT}' in text)
            if score > best_score:
                best, best_score = self.dialect, score
        self.dialect = best
        if best_score:
            self.learn(calls=Support.SUPPORTED)
            self._call_details()
            return
        outcome = self.render(mark.user, mark.calling, tools=mark.tools)
        if outcome.failure and outcome.failure.refused:
            support = Support.REFUSED
        elif "tool_calls" in self.clues.keys or self.dialect.tools.usable:
            support = Support.PARTIAL
        else:
            support = Support.IGNORED
        results = _support(self.render(mark.user, mark.calling, mark.result), mark.RESULT)
        self.learn(calls=support, parallel_calls=support, text_beside_calls=support, results=results)
        if support is Support.PARTIAL and "tool_calls" not in self.clues.keys:
            self.learn(calls_need_tools=True)

    def _call_details(self) -> None:
        self._flip_content_form("tool", mark.RESULT, mark.user, mark.calling, mark.result)
        whole_round = self.render(mark.user, mark.calling, mark.result)
        twice = _support(self.render(mark.user, mark.calling_twice), mark.OTHER_ARGUMENT, mark.OTHER_FUNCTION)
        results = _support(whole_round, mark.RESULT)
        preamble = self.render(mark.user, {**mark.calling, "content": mark.PREAMBLE})
        optional_fields = {
            "id": (1, "tool_calls", 0, "id"),
            "type": (1, "tool_calls", 0, "type"),
            "tool_call_id": (2, "tool_call_id"),
            "name": (2, "name"),
        }
        # Fields may stand in for one another, so each is also tried with all the others gone.
        bare = whole_round.case
        read = set()
        for name, path in optional_fields.items():
            without = bare.put(("messages", *path), REMOVE)
            if self.renderer.render(without, prompt=True).text == whole_round.text:
                bare = without
            else:
                read.add(name)
        self.learn(
            parallel_calls=Support.PARTIAL if twice is Support.IGNORED else twice,
            results=Support.PARTIAL if results is Support.IGNORED else results,
            text_beside_calls=_support(preamble, mark.PREAMBLE),
            fields_read=frozenset(read),
            pythonic_calls=f"{mark.FUNCTION}(" in self.render(mark.user, mark.calling).text,
        )

    def _switches(self) -> None:
        usual = self.render(mark.user)
        switches = []
        for name in self.clues.variables:
            if name not in self.fixed and not name.endswith("_token"):
                accepted = [value for value in self._switch_values(name) if self.render(mark.user, **{name: value}).ok]
                switches += [(name, value) for value in accepted[:_MAX_SWITCH_VALUES]]
        self.learn(switches=tuple(switches) if usual.ok else ())

    def _switch_values(self, name: str) -> list[Any]:
        compared = self.clues.compared.get(name, [])
        words = [value for value in compared if isinstance(value, str) and value.isidentifier()]
        if words:
            return [*words, *(value for value in compared if isinstance(value, bool))]
        is_flag = name in self.clues.flags and all(isinstance(value, bool | None) for value in compared)
        return [True, False] if is_flag and self._acts_as_flag(name) else []

    def _acts_as_flag(self, name: str) -> bool:
        """Not a container or a text that is only tested here and used under another name."""
        outcome = self.render(mark.system, mark.user, mark.reply, mark.follow_up, tools=None, **{name: True})
        usual = self.render(mark.system, mark.user, mark.reply, mark.follow_up)
        return outcome.ok >= usual.ok and outcome.text.count("True") == usual.text.count("True")

    def _reasoning(self) -> None:
        settings: list[dict[str, Any]] = [{}, *({name: value} for name, value in self.dialect.switches)]
        turns = {"reply": mark.reply, "call": mark.calling}
        for kwargs, name in product(settings, REASONING_FIELDS):
            self.learn(reasoning_field=name)
            thinking = {kind: {**turn, "reasoning_content": mark.REASONING} for kind, turn in turns.items()}
            shown = {kind: self.render(mark.user, turn, **kwargs) for kind, turn in thinking.items()}
            kinds = frozenset(kind for kind, rendered in shown.items() if mark.REASONING in rendered.text)
            if kinds:
                as_preamble = self.render(mark.user, {**mark.calling, "content": mark.REASONING}, **kwargs)
                self.learn(
                    reasoning_shown_on=frozenset() if kwargs else kinds,
                    preamble_is_reasoning="call" in kinds and as_preamble.text == shown["call"].text,
                    think_markup=tuple(self._think_markup(shown[max(kinds)].text, kwargs)),
                )
                return
        self.learn(reasoning=Support.IGNORED, reasoning_field=REASONING_FIELDS[0], reasoning_shown_on=frozenset())

    def _think_markup(self, text: str, kwargs: dict[str, Any]) -> Iterator[str]:
        """What stands around reasoning, and nowhere in a conversation that has none."""
        atom = re.compile(rf"{MARKER.pattern}|\w+", re.VERBOSE)
        ordinary = self.render(mark.user, mark.reply, mark.follow_up, **kwargs).text.partition(mark.FOLLOW_UP)[0]
        if mark.REPLY not in text:
            ordinary += self.render(mark.user, mark.calling, **kwargs).text
        known = set(atom.findall(ordinary))
        turn = text.partition(mark.USER)[2].partition(mark.REPLY)[0]
        yield from (found for found in atom.findall(turn) if found not in known and found != mark.REASONING)

    def _vocabulary(self, control_tokens: Collection[str]) -> None:
        texts = [*self.clues.literals, *self.sample_texts()]
        written = "\n".join(texts)
        needles = [*self.clues.needles, *self.clues.compared.get("content", []), *self.clues.compared.get("text", [])]
        needles = [needle for needle in dict.fromkeys(needles) if isinstance(needle, str) and needle]
        keywords = [needle for needle in needles if _ORDINARY_TEXT.fullmatch(needle) or needle.isspace()]
        markers = {token for token in control_tokens if token in written} | set(markers_in(texts))
        markers |= {needle.strip() for needle in needles if needle not in keywords}
        about_reasoning = [marker for marker in sorted(markers) if ABOUT_REASONING.search(marker)]
        self.learn(
            markers=tuple(sorted(markers, key=lambda marker: (marker not in texts[-5], marker))),
            separators=tuple(self._separators()),
            think_markup=tuple(dict.fromkeys([*self.dialect.think_markup, *about_reasoning])),
            keywords=tuple(keyword for keyword in keywords if keyword not in self.clues.keys),
            numbers=tuple(number for number in self.clues.numbers if number > 1),
        )

    def _separators(self) -> list[str]:
        chat = self.render(mark.user, mark.reply, mark.follow_up, mark.last_reply).text
        opening = self.render(mark.system, mark.user).text
        marks = any_of([mark.SYSTEM, mark.USER, mark.REPLY, mark.FOLLOW_UP, mark.LAST_REPLY])
        between = [*marks.split(chat)[1:-1], *marks.split(opening)[1:-1]]
        return [separator for separator in dict.fromkeys(between) if separator.strip()]


def _shows(rendered: Rendered, text: str) -> bool:
    """The text is there, and not as part of a printed list of content parts."""
    return text in rendered.text and not re.search(rf"""text\\?['"]: ?\\?['"]{text}""", rendered.text)


def _support(rendered: Rendered, *texts: str) -> Support:
    if rendered.failure:
        return Support.REFUSED if rendered.failure.refused else Support.PARTIAL
    return Support.SUPPORTED if any(text in rendered.text for text in texts) else Support.IGNORED
