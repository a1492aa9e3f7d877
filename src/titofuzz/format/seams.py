"""How a template joins a reply to what answers it, learned once for each shape of exchange."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import calls_of, make_result, reasoning_of, say, text_of
from titofuzz.format import specimens
from titofuzz.format.markers import any_of
from titofuzz.format.marks import between, mark

if TYPE_CHECKING:
    from titofuzz.format.chat_format import ChatFormat

_WRITTEN = (specimens.REPLY, specimens.PREAMBLE, specimens.ARGUMENT, specimens.OTHER_ARGUMENT)
_MAX_SHAPES = 5_000


class Shape(NamedTuple):
    system: str | None
    tools: bool | None
    calls: int
    text: bool
    reasoning: bool
    answers: tuple[str, ...]
    """The roles that follow."""


class Seam(NamedTuple):
    closers: tuple[str, ...]
    """The tokens between the reply and its answer that can end a turn. The first is the turn's terminator."""
    opens_answer: bool
    """The terminator is the answer's header, so it is right for that kind of answer alone."""
    own_stop: str | None
    """The token that ends the turn while it is the last."""
    ending: str
    """What a turn with no such token lacks, through its terminator."""
    has_one_name: bool
    """The results of parallel calls are all labelled with one call's name."""
    shows_all: bool
    """No answer is left out."""


class Seams:
    def __init__(self, model: "ChatFormat", kwargs: dict[str, Any]) -> None:
        self._model, self._kwargs = model, kwargs
        self._known: dict[Shape, Seam | None] = {}

    def after(self, case: Case, answers: tuple[str, ...]) -> Seam | None:
        """For a case that ends in a reply. None unless the reply, a token that ends it and an answer show in order.

        The role "tool" stands for one result for each call.
        """
        first, reply = case.messages[0]["role"], case.messages[-1]
        shape = Shape(
            first if first in ("system", "developer") else None,
            None if case.tools is None else bool(case.tools),
            min(2, len(calls_of(reply))),
            bool(text_of(reply)),
            bool(reasoning_of(reply)),
            answers,
        )
        return self._seam(shape)

    @cached_property
    def headers(self) -> set[str]:
        """The stop tokens that open the answer rather than close the reply."""
        shapes = Shape(None, None, 0, True, False, ("user",)), Shape(None, True, 1, False, False, ("tool",))
        return {seam.closers[0] for seam in map(self._seam, shapes) if seam and seam.opens_answer}

    @cached_property
    def optional_terminators(self) -> set[str]:
        """Tokens that end a call in place of the usual one when some template variable is given."""
        model, shape = self._model, Shape(None, True, 1, False, False, ())
        history = _specimen(shape)[0]

        def tokens(kwargs: dict[str, Any]) -> list[str]:
            tail = between(self._render(shape, history, False, kwargs), specimens.ARGUMENT)
            return any_of(model.dialect.markers).findall(tail)

        usual = tokens({})
        if not usual or not model.stop_text.fullmatch(usual[-1]):
            return set()
        endings = (tokens({name: [mark("variable")]}) for name in model.clues.variables)
        return {ending[-1] for ending in endings if ending and ending[:-1] == usual[:-1]}

    def _seam(self, shape: Shape) -> Seam | None:
        if shape in self._known:
            return self._known[shape]
        seam = self._learn(shape)
        if len(self._known) < _MAX_SHAPES:
            self._known[shape] = seam
        return seam

    def _render(self, shape: Shape, messages: list[Message], prompt: bool, kwargs: dict[str, Any]) -> str:
        model, tools = self._model, None if shape.tools is None else specimens.tools * shape.tools
        return model.render(model.dialect.express(Case(messages, tools, self._kwargs | kwargs)), prompt).text

    def _learn(self, shape: Shape) -> Seam | None:
        model, (history, answers) = self._model, _specimen(shape)
        head, rest = _split_after_reply(self._render(shape, [*history, *answers], True, {}))
        places = [rest.find(text_of(answer)) for answer in answers]
        if not head or max(places) < 0 or any(text_of(answer) in head for answer in answers):
            return None
        gap = rest[: min(place for place in places if place >= 0)]
        tail = _split_after_reply(self._render(shape, history, False, {}))[1]
        own = model.stop_text.search(tail)
        closers = model.stop_text.findall(gap)
        if own and own[0] not in gap and gap.startswith(tail[: own.start()]):
            # The stop token is rewritten once the turn is history.
            rewritten = any_of(model.closers).match(gap, own.start())
            closers = [rewritten[0], *closers] if rewritten else closers
        closers = [token for token in closers if token in model.control_ids]
        if not closers:
            return None
        terminator, has_results = closers[0], "tool" in shape.answers
        closes = terminator in model.closers or (own is not None and own[0] == terminator)
        ending = gap[: gap.index(terminator) + len(terminator)]
        return Seam(
            tuple(closers),
            not closes or (shape.answers[0] == "tool" and self._opens_each_result(shape, terminator)),
            own[0] if own else None,
            ending.removeprefix(tail) if ending.startswith(tail) else terminator,
            has_results and shape.calls > 1 and (specimens.FUNCTION in rest) != (specimens.OTHER_FUNCTION in rest),
            min(places) >= 0,
        )

    def _opens_each_result(self, shape: Shape, token: str) -> bool:
        """Such a token stands between two results. One that closes each result follows the last as well."""
        history, (first, second) = _specimen(shape._replace(calls=2, answers=("tool",)))
        text = self._render(shape, [*history, first, second], True, {})
        return token in between(text, text_of(first), text_of(second)) and token not in between(text, text_of(second))


def _specimen(shape: Shape) -> tuple[list[Message], list[Message]]:
    calls = [specimens.call, specimens.other_call][: shape.calls]
    reply = say("assistant", specimens.PREAMBLE * shape.text, tool_calls=calls) if calls else specimens.reply
    thought = {"reasoning_content": specimens.REASONING} if shape.reasoning else {}
    answers: list[Message] = []
    for role in shape.answers:
        for call in calls if calls and role == "tool" else [None]:
            text = mark(len(answers))
            answers.append(make_result(call, text) if call else say(role, text))
    lead = [say(shape.system, specimens.SYSTEM)] if shape.system else []
    return [*lead, specimens.user, reply | thought], answers


def _split_after_reply(text: str) -> tuple[str, str]:
    end = max((text.rindex(it) + len(it) for it in _WRITTEN if it in text), default=0)
    return (text[:end], text[end:]) if end else ("", "")
