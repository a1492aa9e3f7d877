"""What a template writes between replies, learned from marked renders, since a log has ids but no messages."""

import re
from collections.abc import Iterator
from itertools import pairwise

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import make_result, say
from titofuzz.format import specimens as mark
from titofuzz.models.model import Model

_MARK = re.compile(r"zq[a-z]+|call\d{5}")
_VALUE_STARTS = re.compile(rf"""{_MARK.pattern}|\[?\{{|(?<!\|)["']""")
_CHAT, _ROUND = (mark.user, mark.reply), (mark.user, mark.calling)
_BOTH_RESULTS = (mark.result, make_result(mark.other_call, mark.RESULT))
_EARLIER_RESULT = make_result(mark.other_call, "zqearlier")
_PROMPTS: tuple[tuple[Message, ...], ...] = (
    (mark.user,),
    (mark.system, mark.user),
    (*_CHAT, mark.follow_up),
    (mark.system, *_CHAT, mark.follow_up),
    (*_CHAT, mark.system, mark.follow_up),
    (*_CHAT, say("developer", mark.SYSTEM), mark.follow_up),
    (*_CHAT, mark.follow_up, mark.system),
    (*_ROUND, mark.result),
    (*_CHAT, mark.result),
    (mark.user, mark.last_reply, _EARLIER_RESULT, mark.reply, mark.result),
    (mark.user, say("assistant", "", tool_calls=[mark.other_call]), _EARLIER_RESULT, mark.calling, mark.result),
    (*_ROUND, mark.result | {"content": {mark.RESULT: 1}}),
    (mark.user, mark.calling_twice, *_BOTH_RESULTS),
)


class Grammar:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.turn_ends = {*model.stop_ids, *model.terminator_ids}
        """The stop tokens, and what the template writes in their place once a turn is history."""
        self.pairs: set[tuple[int, int]] = set()
        """Tokens that the template writes side by side."""
        self.writes_stops = False
        closings: set[str] = set()
        openings: dict[bool, set[str]] = {False: set(), True: set()}
        for case, ids in self._prompts():
            text = model.decode(ids)
            self.pairs.update(pairwise(ids))
            closings.update(self._closings(text))
            after_call = any(message["role"] == "tool" for message in case.messages)
            openings[after_call].update(self._opening(text, mark.REPLY if mark.REPLY in text else mark.ARGUMENT))
        self.closings = tuple(sorted(closings))
        """How a prompt can end."""
        self.result_openings = tuple(sorted(openings[True] - openings[False]))
        self.openings = tuple(sorted(openings[False] | openings[True]))
        """How a bridge can start, after the stop token."""

    def _prompts(self) -> Iterator[tuple[Case, list[int]]]:
        dialect = self.model.dialect
        for kwargs in ({}, *({name: value} for name, value in dialect.switches)):
            for messages in _PROMPTS:
                for tools in (None, mark.tools):
                    case = dialect.express(Case(list(messages), tools, kwargs))
                    if (rendered := self.model.render(case, True)).ok:
                        yield case, rendered.ids

    def _closings(self, text: str) -> Iterator[str]:
        tail = _MARK.split(text)[-1]
        before, *rest = self.model.split_at_control_tokens(tail)
        closing = ("".join(rest) if rest else before.lstrip("\"']}")).lstrip(" ")
        yield closing
        # A loop may leave the reasoning markup to the model.
        for markup in self.model.think_markup.finditer(closing):
            if markup.start():
                yield closing[: markup.start()]

    def _opening(self, text: str, reply: str) -> Iterator[str]:
        _, found, after = text.partition(reply)
        between = re.split(f"{mark.FOLLOW_UP}|{mark.RESULT}|{mark.SYSTEM}", after)[0]
        stop = self.model.stop_text.search(between)
        pieces = self.model.split_at_control_tokens(between)
        if reply == mark.REPLY and pieces[1:] and not pieces[0].strip() and pieces[1] in self.model.control_ids:
            self.turn_ends.add(self.model.control_ids[pieces[1]])
            between = "".join(pieces[2:])
        elif stop:
            between = between[stop.end() :]
        elif reply != mark.REPLY:
            return
        if found:
            self.writes_stops |= bool(stop or pieces[1:])
            yield _VALUE_STARTS.split(between)[0].lstrip(" ").rstrip()
