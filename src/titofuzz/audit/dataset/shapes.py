"""From the columns that datasets use to what a trainer tokenizes. Messages are passed on as they are written."""

import mimetypes
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from titofuzz.audit.files.rows import BadRowError, parse_json
from titofuzz.data.case import Case, Message
from titofuzz.data.messages import say
from titofuzz.data.sequences import shared_length
from titofuzz.data.slots import leaves
from titofuzz.errors import LimitError

MAX_MESSAGES = 5_000
PAIR = ("chosen", "rejected")
KWARGS = "chat_template_kwargs"
OTHER_MEDIA = ("video", "videos", "audio", "audios")
ROLE_NAMES = {
    "human": "user",
    **dict.fromkeys(("gpt", "bot", "model"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "ipython"), "tool"),
}
_DIALOGUES = ("messages", "conversations", "conversation")
_PROMPTS = ("prompt", "instruction", "question", "input")
_COMPLETIONS = ("completion", "response", "output")
_PAIRS = (PAIR, ("preferred_output", "non_preferred_output"))
_SYSTEMS = ("system", "system_prompt", "instructions")
_TOOLS = ("tools", "functions")
_CONVERSATION = frozenset(
    {*_DIALOGUES, *_PROMPTS, *_COMPLETIONS, *_PAIRS[0], *_PAIRS[1], *_SYSTEMS, *_TOOLS, "history"}
)
_MEANINGFUL = _CONVERSATION | {KWARGS, "kwargs", "documents", "images", "image", *OTHER_MEDIA}
_RESERVED = (
    *("messages", "conversation", "tools", "chat_template", "add_generation_prompt", "continue_final_message"),
    *("tokenize", "return_dict", "return_assistant_tokens_mask"),
)


class Chat(NamedTuple):
    case: Case
    prompt_length: int | None = None
    """Where a prompt has a column of its own, its number of messages. The loss is on what follows it."""


class Text(NamedTuple):
    """It is tokenized as it is, with no template."""

    prompt: str
    completion: str | None
    is_split: bool = True
    """The row says where its prompt ends."""


@dataclass
class Layout:
    """What one row holds."""

    examples: list[Any] = field(default_factory=list)
    """A `Chat` or a `Text`, or one for each side of a preference pair."""
    is_pair: bool = False
    mapping: str | None = None
    """The name of the row's format, if a trainer has to map it to messages first."""
    columns: list[str] = field(default_factory=list)
    """The columns that the conversation and the tools came from, as the row spells them."""
    unread: list[str] = field(default_factory=list)
    """Columns of a conversation whose text is not in any of the examples."""
    variables: list[str] = field(default_factory=list)
    """Columns that are taken as template variables."""
    images: list[Any] = field(default_factory=list)
    other_media: list[str] = field(default_factory=list)


def layout_of(row: Any, switches: Collection[str] = ()) -> Layout:
    """`switches` are the template's variables that may have a column each."""
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, dict):
        raise BadRowError("it is not a JSON object")
    if type(messages := row.get("messages")) is list and _is_standard(messages):
        others = [name for key in row if key != "messages" for name in [str(key).strip().lower()]]
        if not others or (_MEANINGFUL.isdisjoint(others) and not any(name in switches for name in others)):
            return Layout([Chat(Case(messages))], columns=["messages"])
    return _Columns(row, switches).layout()


def are_documents(value: Any) -> bool:
    """As `apply_chat_template` takes them."""
    return isinstance(value, list) and all(isinstance(it, dict) for it in value)


def _is_standard(messages: list[Any]) -> bool:
    return 0 < len(messages) <= MAX_MESSAGES and all(type(it) is dict and "role" in it for it in messages)


class _Columns:
    def __init__(self, row: dict[str, Any], switches: Collection[str]) -> None:
        self._names = {str(key).strip().lower(): key for key in row}
        self._names |= {key: key for key in row if key in self._names and row[key] is not None}
        self._values = {name: row[key] for name, key in self._names.items() if row[key] is not None}
        self._switches = switches
        self._used: list[str] = []
        self._mapping: str | None = None

    def layout(self) -> Layout:
        pair = next((it for it in _PAIRS if any(name in self._values for name in it)), None)
        if pair and any(type(self._values.get(name)) in (bool, int, float) for name in pair):
            pair = None  # A label, not a side.
        examples: list[Any] = self._texts(pair) or self._chats(pair)
        unused = [name for name in self._values if name in _CONVERSATION and name not in self._used]
        if isinstance(examples[0], Text) or "documents" not in examples[0].case.kwargs:
            unused += [name for name in ("documents",) if name in self._values]
        held = "\0".join(text for it in examples for text in _texts_in(_contents(it))) if unused else ""
        return Layout(
            examples,
            pair is not None,
            self._mapping,
            [self._names[name] for name in self._used],
            [self._names[it] for it in unused if any(text.strip() not in held for text in _texts_in(self._values[it]))],
            [it for it in (*self._switches, "documents") if it.lower() in self._values and it not in self._given()],
            self._images(),
            [name for name in OTHER_MEDIA if self._values.get(name)],
        )

    def _take(self, *names: str) -> Any:
        """The value of the first of these columns that the row has."""
        name = next((name for name in names if name in self._values), None)
        self._used += [name] if name else []
        return self._values.get(name or "")

    def _map(self, name: str) -> None:
        self._mapping = self._mapping or name

    def _texts(self, pair: tuple[str, str] | None) -> list[Text]:
        """As TRL has it: strings under its own column names get no template."""
        values = self._values
        if any(name in values for name in (*_DIALOGUES, *_PROMPTS[1:], *_COMPLETIONS[1:])) and not (
            "completion" in values and "prompt" in values
        ):
            return []
        names = [name for name in ("prompt", *(pair or ["completion"])) if name in values]
        if not names and isinstance(values.get("text"), str):
            return [Text("", self._take("text"), is_split=False)]
        if not names or not all(isinstance(values[name], str) and not _is_json_turns(values[name]) for name in names):
            return []
        prompt = self._take("prompt")
        if not pair:
            completion = self._take("completion")
            return [Text(prompt or "", "" if completion is None and "completion" in self._names else completion)]
        sides = [self._take(name) or "" for name in pair]
        shared = 0 if prompt is not None else shared_length(*sides)
        return [Text(prompt or side[:shared], side[shared:], prompt is not None) for side in sides]

    def _chats(self, pair: tuple[str, str] | None) -> list[Chat]:
        has_own_prompt = "prompt" in self._values and (pair or "completion" in self._values)
        opening = None if has_own_prompt else self._dialogue()
        if pair:
            endings = [self._turns(self._take(name), "assistant") for name in pair]
        elif opening is None:
            ending = self._take(
                *_COMPLETIONS, *["answer"] * any(it in self._values for it in ("question", "instruction"))
            )
            is_null = ending is None and any(name in self._names for name in _COMPLETIONS)
            endings = [self._turns(ending, "assistant")] if ending is not None or is_null else []
        else:
            endings = []
        is_dialogue, opening = opening is not None, self._prompt() if opening is None else opening
        if not (is_dialogue or opening or any(name in _CONVERSATION for name in self._used)):
            found = ", ".join(list(self._names)[:8]) or "none"
            raise BadRowError(f"it has no messages, conversations, prompt, text or token ids; its columns are {found}")
        if is_dialogue and opening and any(opening[-1:] == ending[-1:] for ending in endings):
            opening = opening[:-1]
        dialogues = [self._joined(opening, ending) for ending in endings] or [(opening, len(opening))]
        tools, kwargs, lead = self._tools(), self._kwargs(), self._system(dialogues[0][0])
        if any(len(messages) > MAX_MESSAGES for messages, _ in dialogues):
            raise LimitError(f"it has more than the limit of {MAX_MESSAGES:,} messages")
        if pair:
            shared = min(shared_length(dialogues[0][0], dialogues[1][0]), *(len(it) - 1 for it, _ in dialogues))
            dialogues = [(messages, length or shared) for messages, length in dialogues]
        is_split = pair or "completion" in self._used or ("prompt" in self._used and not endings)
        if not set(self._used) <= {"messages", "prompt", "completion", *PAIR, "tools"}:
            self._map("the columns " + ", ".join(sorted(self._used)))
        return [
            Chat(Case(lead + messages, tools, kwargs), len(lead) + length if is_split else None)
            for messages, length in dialogues
        ]

    def _joined(self, opening: list[Message], ending: list[Message]) -> tuple[list[Message], int]:
        """Some preference sets repeat the prompt at the start of each side."""
        said, repeated = [it.get("content") for it in opening], [it.get("content") for it in ending[:-1]]
        if opening and all(content in repeated for content in said) and ending[0].get("role") in ("user", "system"):
            self._map("completions that repeat their prompt")
            return ending, max(map(repeated.index, said)) + 1
        return opening + ending, len(opening)

    def _dialogue(self) -> list[Message] | None:
        if (turns := self._take(*_DIALOGUES)) is None:
            return None
        if isinstance(turns, str):
            turns = parse_json(turns, self._used[-1])
            self._map("turns as JSON text")
        if not isinstance(turns, list):
            raise BadRowError(f"{self._used[-1]} is not a list")
        return self._turns(turns, "user")

    def _prompt(self) -> list[Message]:
        prompt = self._take(*(name for name in _PROMPTS if self._values.get(name)))
        if isinstance(prompt, dict) and "messages" in prompt:
            self._map("OpenAI's preference format")
            self._values = {"tools": prompt["tools"]} | self._values if prompt.get("tools") else self._values
            self._names.setdefault("tools", "tools")
            prompt = prompt["messages"]
        elif self._used[-1:] == ["instruction"] and isinstance(prompt, str):
            self._map("the Alpaca format")
            if isinstance(self._values.get("input"), str):
                prompt = "\n\n".join(filter(None, (prompt, self._take("input"))))
        history = self._values.get("history")
        earlier = []
        if isinstance(history, list) and all(isinstance(it, list) and len(it) == 2 for it in history):
            earlier = [say(*it) for two in self._take("history") for it in zip(("user", "assistant"), two, strict=True)]
        return earlier + self._turns(prompt, "user") if prompt else []

    def _turns(self, value: Any, role: str) -> list[Message]:
        if isinstance(value, str) and _is_json_turns(value):
            value = parse_json(value, "a column of messages")
            self._map("turns as JSON text")
        if not isinstance(value, list | dict):
            if value is not None:
                self._map("a text in place of a list of turns")
            return [say(role, value)]
        turns = value if isinstance(value, list) else [value]
        for number, turn in enumerate(turns, 1):
            if not isinstance(turn, dict):
                raise BadRowError(f"message {number} is not an object", "invalid")
        if any(turn.get("role") is None and isinstance(turn.get("from"), str) for turn in turns):
            self._map("the ShareGPT format")
            turns = [_from_sharegpt(turn) for turn in turns]
        return turns or [say(role, None)] * (role == "assistant")

    def _system(self, messages: list[Message]) -> list[Message]:
        """A second system text is left unread."""
        names = [name for name in _SYSTEMS if self._values.get(name) and isinstance(self._values[name], str | list)]
        is_taken = messages and str(messages[0].get("role")).lower() == "system"
        return [say("system", self._take(*names))] if names and not is_taken else []

    def _tools(self) -> list[Any] | None:
        tools = self._take(*(name for name in _TOOLS if self._values.get(name, "") != ""))
        tools = parse_json(tools, "tools") if isinstance(tools, str) else tools
        if not isinstance(tools, list | None):
            raise BadRowError("tools is not a list")
        return tools or None

    def _given(self) -> dict[str, Any]:
        given = self._values.get(KWARGS) or self._values.get("kwargs") or {}
        given = parse_json(given, KWARGS) if isinstance(given, str) else given
        if not isinstance(given, dict):
            raise BadRowError(f"{KWARGS} is not an object")
        return {name: value for name, value in given.items() if name not in _RESERVED}

    def _kwargs(self) -> dict[str, Any]:
        kwargs = {name: self._values[name.lower()] for name in self._switches if name.lower() in self._values}
        documents = self._values.get("documents")
        if isinstance(documents, str) and documents.startswith("[{"):
            documents = parse_json(documents, "documents")
        if documents and are_documents(documents):
            kwargs["documents"] = documents
        return kwargs | {
            name: value for name, value in self._given().items() if value is not None or name not in kwargs
        }

    def _images(self) -> list[Any]:
        images = self._values.get("images", self._values.get("image", []))
        # A column named image may hold the name of a container.
        if isinstance(images, str) and not (mimetypes.guess_type(images)[0] or "").startswith("image/"):
            return []
        return [it for it in (images if isinstance(images, list) else [images]) if it is not None]


def _is_json_turns(text: str) -> bool:
    return text.lstrip().startswith("[") and text.lstrip("[{ \r\n").startswith(('"role"', '"content"', '"from"'))


def _from_sharegpt(turn: dict[str, Any]) -> Message:
    if not isinstance(turn.get("from"), str) or turn.get("role") is not None:
        return turn
    name = turn["from"].strip().lower()
    rest = {key: value for key, value in turn.items() if key not in ("from", "value") and value is not None}
    if name in ("function_call", "tool_call"):
        calls = turn.get("value")
        calls = parse_json(calls, "a function_call turn") if isinstance(calls, str) else calls
        listed = calls if isinstance(calls, list) else [calls]
        return say("assistant", "", tool_calls=[{"type": "function", "function": it} for it in listed]) | rest
    return rest | say(ROLE_NAMES.get(name, name), turn.get("value", rest.get("content")))


def _contents(example: Chat | Text) -> list[Any]:
    if isinstance(example, Text):
        return [example.prompt + (example.completion or "")]
    return [example.case.messages, example.case.tools]


def _texts_in(value: Any) -> Iterator[str]:
    return (leaf for path, leaf in leaves(value, ("",)) if isinstance(leaf, str) and path[-1] not in ("role", "from"))
