"""Where a reply begins and ends, and what the template writes around it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from titofuzz.data.case import Case, Message, Tool
from titofuzz.data.messages import calls_of, make_result, make_tool, say
from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import after_opening, first_of, shared_length, starts_with
from titofuzz.format import specimens
from titofuzz.format.dialect import Support
from titofuzz.format.marks import MARK, between, fresh_marks, mark, with_end_marked
from titofuzz.format.seams import Seams

if TYPE_CHECKING:
    from titofuzz.format.chat_format import ChatFormat

_MAX_REMEMBERED = 5_000
_VALUE = re.compile(rf"{MARK.pattern}|call\d{{5}}")
_VALUE_STARTS = re.compile(rf"""{_VALUE.pattern}|\[?\{{|(?<!\|)["']""")


class Exchange(NamedTuple):
    """The generation prompt of one specimen, for code that has ids and no messages."""

    ids: list[int]
    ending: str
    """How the prompt ends: from the first control token after the last value."""
    opening: str | None
    """How the answer to its reply starts: from the stop token to the first value. None if it has no reply."""
    closer: int | None
    """The control token right after the text of its reply. It need not be a stop token."""
    has_stop: bool
    """A control token stands between the reply and the answer."""
    answers_call: bool


class ReplyStart(NamedTuple):
    at: int
    unwritten: str
    """The end of the prompt that the text does not have there."""
    header: Literal["in place", "further on", "missing"]


class Framing:
    """A model's turns under one setting of its switches. Get it from `ChatFormat.framing`, which keeps it."""

    def __init__(self, model: "ChatFormat", kwargs: dict[str, Any]) -> None:
        self.model, self.kwargs = model, kwargs
        self.seams = Seams(model, kwargs)
        """The token that ends each kind of reply, given what follows it."""
        self._prompt_endings: set[tuple[str, str]] = set()
        self._delimiters: dict[tuple[str, ...], list[str] | None] = {}

    def render(self, *messages: Message, tools: list[Tool] | None = None, prompt: bool | None = None) -> Rendered:
        """Specimens in the model's dialect. Unless told, they get the generation prompt if they await a reply."""
        case = self.model.dialect.express(self.model.dialect.complete(Case(list(messages), tools, self.kwargs)))
        return self.model.render(case, messages[-1]["role"] != "assistant" if prompt is None else prompt)

    def span(self, prompt: Rendered, closed: Rendered) -> "Span":
        return Span(self, prompt, closed)

    @cached_property
    def generation_prompt(self) -> str:
        """What `add_generation_prompt` adds after a user's message: the header, then the prefill."""
        bare, prompted = (self.render(specimens.user, prompt=it).text for it in (False, True))
        return prompted[shared_length(prompted, bare) :]

    @cached_property
    def header(self) -> str:
        return self.model.think_markup.split(self.generation_prompt)[0]

    @cached_property
    def prefill(self) -> str:
        """The reasoning markup that the generation prompt writes for the model."""
        return self.generation_prompt.removeprefix(self.header)

    @cached_property
    def prompt_ending(self) -> str:
        """All that a prompt has after a user's text."""
        return between(self.render(specimens.user).text, specimens.USER)

    @cached_property
    def before_user(self) -> str:
        """What stands between the text of a reply and that of the user's next message."""
        chat = self.render(specimens.user, specimens.reply, specimens.follow_up)
        return between(chat.text, specimens.REPLY, specimens.FOLLOW_UP)

    @cached_property
    def lead(self) -> str:
        """What stands between a user's text and the text of a final reply."""
        return between(self.render(specimens.user, specimens.reply).text, specimens.USER, specimens.REPLY)

    @cached_property
    def tail(self) -> str:
        """What follows the text of a final reply, its stop token included."""
        return between(self.render(specimens.user, specimens.reply).text, specimens.REPLY)

    @cached_property
    def stop(self) -> int | None:
        """The token that ends a final reply of text. None if it has none of its own."""
        found = self.model.stop_text.search(self.tail)
        return self.model.control_ids.get(found[0]) if found else None

    @cached_property
    def after_stop(self) -> str:
        """What the template writes after that token. A sampler never does."""
        return "".join(self.model.stop_text.split(self.tail, maxsplit=1)[1:])

    def delimiters(self, roles: tuple[str, ...]) -> list[str] | None:
        """What the ids spell before, between and after the texts of a chat. None unless each shows once, in order."""
        if roles not in self._delimiters:
            marks = [mark(at) for at in range(len(roles))]
            text = self.model.decode(self.render_texts(list(zip(roles, marks, strict=True))).ids)
            self._delimiters[roles] = MARK.split(text) if MARK.findall(text) == marks else None
        return self._delimiters[roles]

    def render_texts(self, turns: Sequence[tuple[str, str]]) -> Rendered:
        """Exactly these roles and texts. A template that needs a tool list gets one that holds no mark."""
        tools = [make_tool("f", "e", {}, [])] if self.model.dialect.needs_tools else None
        case = self.model.dialect.express(Case([say(role, text) for role, text in turns], tools, self.kwargs))
        return self.model.render(case, turns[-1][0] != "assistant")

    def without_prefill(self, prompt: str) -> str:
        """After a tool result, a prompt can end in other reasoning markup than after a user's message."""
        if self.prefill and prompt.endswith(self.prefill):
            return prompt.removesuffix(self.prefill)
        markup, end = self.model.dialect.think_markup, len(prompt)
        while word := max(filter(prompt[:end].rstrip().endswith, markup), key=len, default=""):
            end = len(prompt[:end].rstrip()) - len(word)
        return prompt[:end]

    def reply_start(self, asked: str, text: str) -> ReplyStart:
        """`asked` is what a prompt has after a message's text, and `text` what a longer render has after the same."""
        if text.startswith(asked):
            return ReplyStart(len(asked), "", "in place")
        ending = self.without_prefill(asked).rstrip()
        # A prompt may have words before its header that no finished turn has, such as a switch for the model.
        starts = [0, *(space.end() for space in re.finditer(r" +(?=\S)", ending))] if ending else []
        rests = (rest for start in starts if (rest := after_opening(ending[start:], text)) is not None)
        if (rest := next(rests, None)) is not None:
            start = ReplyStart(len(text) - len(rest), asked[len(ending) :], "in place")
        elif self.header.strip() and self.header in asked and self.header in text:
            start = ReplyStart(text.index(self.header), asked[asked.rindex(self.header) :], "further on")
        else:
            start = ReplyStart(0, asked, "missing")
        shared = shared_length(start.unwritten, text[start.at :])
        ends = accumulate(map(len, self._units(start.unwritten)), initial=0)
        written = max(end for end in ends if end <= shared)
        return start._replace(at=start.at + written, unwritten=start.unwritten[written:])

    def _units(self, text: str) -> Iterator[str]:
        """What cannot be half prompt and half reply: `<think>` and `</think>` have no start in common."""
        for part in self.model.split_at_control_tokens(text):
            yield from [part] if part in self.model.control_ids else re.findall(r"</?\w+>|\w+|.", part, re.DOTALL)

    def is_generation_prompt(self, prompt: Rendered, ending: str) -> bool:
        """Whether none of these last characters of a prompt is a message's text, or the token that closes it."""
        if self.generation_prompt.endswith(ending):
            return True
        if self.model.stop_text.search(ending):
            return False
        case = prompt.case
        key = (case.messages[-1]["role"], ending)
        if key not in self._prompt_endings:
            word = next(fresh_marks(case))
            last = self.model.dialect.express_message(case.messages[-1] | {"content": word})
            text = self.model.render(case.with_messages([*case.messages[:-1], last]), True).text
            if not between(text, word).endswith(ending):
                return False
            if len(self._prompt_endings) < _MAX_REMEMBERED:
                self._prompt_endings.add(key)
        return True

    @cached_property
    def exchanges(self) -> list[Exchange]:
        """One for each order of roles that the template renders, with and without tools."""
        renders = (self.render(*it, tools=tools) for it in _histories() for tools in (None, specimens.tools))
        return [self._exchange(rendered) for rendered in renders if rendered.ok]

    def _exchange(self, rendered: Rendered) -> Exchange:
        model, text = self.model, self.model.decode(rendered.ids)
        before, *rest = model.split_at_control_tokens(_VALUE.split(text)[-1])
        ending = ("".join(rest) if rest else before.lstrip("\"']}")).lstrip(" ")
        answers_call = any(message["role"] == "tool" for message in rendered.case.messages)
        written = specimens.REPLY if specimens.REPLY in text else specimens.ARGUMENT
        gap = re.split(f"{specimens.FOLLOW_UP}|{specimens.RESULT}|{specimens.SYSTEM}", text.partition(written)[2])[0]
        lead, *tokens = model.split_at_control_tokens(gap)
        stop = model.stop_text.search(gap)
        closer = (
            model.control_ids.get(tokens[0]) if written == specimens.REPLY and tokens and not lead.strip() else None
        )
        if closer is not None:
            gap = "".join(tokens[1:])
        elif stop:
            gap = gap[stop.end() :]
        is_known = written in text and (written == specimens.REPLY or stop)
        opening = _VALUE_STARTS.split(gap)[0].lstrip(" ").rstrip() if is_known else None
        return Exchange(rendered.ids, ending, opening, closer, bool(is_known and (stop or tokens)), answers_call)


def _histories() -> Iterator[tuple[Message, ...]]:
    s = specimens
    chat, developer = (s.user, s.reply), say("developer", s.SYSTEM)
    yield from ((s.user,), (s.system, s.user), (*chat, s.follow_up), (s.system, *chat, s.follow_up))
    yield from ((*chat, s.system, s.follow_up), (*chat, developer, s.follow_up), (*chat, s.follow_up, s.system))
    yield from ((s.user, s.calling, s.result), (*chat, s.result))
    yield s.user, s.last_reply, s.other_result, s.reply, s.result
    yield s.user, say("assistant", "", tool_calls=[s.other_call]), s.other_result, s.calling, s.result
    yield s.user, s.calling, s.result | {"content": {s.RESULT: 1}}
    yield s.user, s.calling_twice, s.result, make_result(s.other_call, s.RESULT)


class Span:
    """One reply within `closed`, the render that ends in it. `prompt` is what the model saw before writing it."""

    def __init__(self, framing: Framing, prompt: Rendered, closed: Rendered) -> None:
        self.framing, self.prompt, self.closed = framing, prompt, closed
        self.message: Message = closed.case.messages[-1]

    @cached_property
    def extends_prompt(self) -> bool:
        return starts_with(self.closed.ids, self.prompt.ids)

    @cached_property
    def unwritten(self) -> str:
        """The end of the prompt, from where the finished turn parts from it."""
        return self.prompt.text[shared_length(self.prompt.text, self.closed.text) :]

    @cached_property
    def start(self) -> int | None:
        """Where the reply begins in `closed.ids`. None if finishing the turn rewrites the messages before it.

        A token that merges across the prompt's end is the reply's.
        """
        if self.extends_prompt:
            return len(self.prompt.ids)
        if not self.framing.is_generation_prompt(self.prompt, self.unwritten):
            return None
        return shared_length(self.prompt.ids, self.closed.ids)

    @cached_property
    def located(self) -> tuple[int, int] | None:
        """The start even where history is rewritten, and how many of the prompt's last ids the finished turn lacks."""
        if self.start is not None:
            return self.start, len(self.prompt.ids) - self.start
        model, case = self.framing.model, self.closed.case
        word = next(fresh_marks(case))
        marked = case.put(("messages", len(case.messages) - 2), with_end_marked(case.messages[-2], word))
        texts = model.render(marked.upto(-1), True).text, model.render(marked).text
        if not all(word in text for text in texts):
            return None
        header, turn = (model.encode(word + between(text, word)) for text in texts)
        shared = shared_length(header, turn)
        start = len(self.closed.ids) - len(turn) + shared
        is_history = model.stop_text.search(model.decode(header[shared:]))
        return (start, len(header) - shared) if self.closed.ids[start:] == turn[shared:] and not is_history else None

    @cached_property
    def stop(self) -> int | None:
        """Where in `closed.ids` the token that ends the reply is, if the finished turn has one."""
        model, ids, start = self.framing.model, self.closed.ids, self.start
        if start is None:
            start = len(ids)
            while start and model.is_filler(ids[start - 1]):
                start -= 1
        found = first_of(ids, model.stop_ids, start)
        return first_of(ids, model.terminator_ids, start) if found is None else found

    @cached_property
    def next_header(self) -> int | None:
        """For a reply with no stop token of its own: the stop id that opens the answer to it, if there is one."""
        model, case, word = self.framing.model, self.closed.case, next(fresh_marks(self.closed.case))
        calls = calls_of(self.message) if model.dialect.calls is model.dialect.results is Support.SUPPORTED else []
        answers = [make_result(call, word) for call in calls] or [say("user", word)]
        answered = case.with_messages([*case.messages, *map(model.dialect.express_message, answers)])
        before = model.render(answered, True).text.partition(word)[0]
        headers = list(model.stop_text.finditer(before))
        if not headers or not before[: headers[-1].start()].rstrip().endswith(self.closed.text.rstrip()[-1:]):
            return None
        return model.control_ids.get(headers[-1][0])

    @property
    def sampled(self) -> list[int] | None:
        """The reply's ids through the id that generation stops on. None if it has no start or no stop."""
        if self.located is None:
            return None
        if self.stop is not None:
            return self.closed.ids[self.located[0] : self.stop + 1]
        return None if self.next_header is None else [*self.closed.ids[self.located[0] :], self.next_header]

    def end_in(self, ids: list[int]) -> int | None:
        """Just past the reply's stop token in the ids of a longer conversation. None if they rewrite the reply.

        The stop token itself may have been replaced, or be the next message's header.
        """
        end = len(self.closed.ids) if self.stop is None else self.stop
        if self.start is None or self.closed.ids[:end] != ids[:end]:
            return None
        return end + (end < len(ids) and (self.stop is not None or ids[end] in self.framing.model.stop_ids))
