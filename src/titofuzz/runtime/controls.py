"""Keeps the control tokens that a conversation's input spells from becoming real ones.

The conversation is rendered a second time with every bracket of its input disguised as digits. The tokens that are
still whole in that render are the template's own. Any others stay disguised until the text is encoded.
"""

import re
import secrets
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from typing import Any

from titofuzz.data.case import Case, Message
from titofuzz.data.messages import REASONING_FIELDS, is_text_part
from titofuzz.data.sequences import shared_length
from titofuzz.format import specimens
from titofuzz.format.chat_format import ChatFormat, per_model
from titofuzz.format.vocabulary import Encoder
from titofuzz.runtime.errors import RemedyError
from titofuzz.runtime.formats import PrivateEncoder, render
from titofuzz.runtime.tokenizing import Pipeline

_SECRET = f"7{secrets.randbelow(10**15):015d}9"
"""Digits pass unchanged through every escape and change of case, and no input can know these."""
_DISGUISED = re.compile(rf"{_SECRET}(\d{{7}})")
_HTML_TAG = re.compile(r"</?([a-z][a-z0-9]*)>")
_HTML_ELEMENTS = frozenset(
    {
        *("a", "b", "blockquote", "body", "br", "caption", "code", "div", "em", "html", "i", "li", "ol", "p", "pre"),
        *("s", "span", "strong", "sub", "sup", "table", "tbody", "td", "tfoot", "th", "thead", "tr", "u", "ul"),
        *(f"h{level}" for level in range(1, 7)),
    }
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_BRACKET = re.compile(r"""[^\w\s"'\\]""")
_BRACKETED_NAME = re.compile(r"[^\w\s▁].*\w.*[^\w\s▁]")
_NAMED_THINGS = ("arguments", "properties")


def disguised(text: str) -> str:
    return "".join(f"{_SECRET}{ord(char):07d}" for char in text)


def revealed(text: str) -> str:
    return _DISGUISED.sub(lambda match: chr(int(match[1])), text) if _SECRET in text else text


class Writer:
    """Renders and encodes as transformers does, so a control token in the input becomes that token."""

    def __init__(self, chat: ChatFormat) -> None:
        self.chat, self._backend = chat, chat.tokenizer.backend_tokenizer

    def write(self, case: Case, prompt: bool = False) -> str:
        return render(self.chat, case, prompt)

    def as_text(self, text: str) -> str:
        """Input, made ready to be put into a render."""
        return text

    def as_reply(self, text: str) -> str:
        """The same for what the model itself wrote."""
        return text

    def encode(self, text: str) -> list[int]:
        try:
            return self._encode(text)
        except (TypeError, UnicodeError):
            if half := _SURROGATE.search(text):
                raise RemedyError(f"the input holds {half[0]!a}, half a character, which cannot be encoded") from None
            raise

    def _encode(self, text: str) -> list[int]:
        backend = self._backend
        # A loaded model's encoder works on the tokenizer itself, and would clear these settings.
        is_set = backend.truncation or backend.padding or backend.encode_special_tokens
        return (self._private_encoder if is_set else self.chat.encoder).encode(text)

    @cached_property
    def _private_encoder(self) -> Encoder:
        own = self.chat.encoder
        return own if isinstance(own, PrivateEncoder) else PrivateEncoder(self._backend, self.chat.dialect.markers)


class SafeWriter(Writer):
    """Only the template writes control tokens, and a reply the markup that stands inside a turn."""

    def __init__(self, chat: ChatFormat) -> None:
        super().__init__(chat)
        self._ids = {text: id for text, id in chat.control_ids.items() if self._is_control(chat.added_tokens[id])}
        self._known_ids = frozenset(self._ids.values()) - {chat.tokenizer.unk_token_id}
        self.tokens = re.compile(f"({_any_of_many(self._ids)})")
        self._names = "\n".join(self._ids)
        brackets = {char for text in self._ids for char in _BRACKET.findall(text.strip()[0] + text.strip()[-1])}
        # What the template looks for in a text has to reach it, unless that is a control token.
        sought = [*chat.clues.needles, *chat.dialect.think_markup]
        self._signals = {it for it in sought if len(it) > 1 and brackets & set(it) and not self.tokens.search(it)}
        self._risky = re.compile(_any_of_many([*self._ids, *brackets, *self._signals]))
        self._reply_markup = self._signals | (self._ids.keys() - self._turn_tokens())

    def _is_control(self, token: Any) -> bool:
        """Words, runs of blanks and HTML tags get added to vocabularies too, and are ordinary text."""
        text, chat = token.content, self.chat
        if not text.replace("▁", " ").strip():
            return False
        if token.special or text in chat.dialect.markers:
            return True
        tag = _HTML_TAG.fullmatch(text)
        return bool(_BRACKETED_NAME.fullmatch(text.strip())) and not (tag and tag[1] in _HTML_ELEMENTS)

    def _turn_tokens(self) -> set[str]:
        """The tokens that end a turn or open one. No reply holds them, since sampling would have stopped first."""
        chat, framing = self.chat, self.chat.framing()
        around = [*chat.dialect.separators, framing.header, framing.render(specimens.system, specimens.user).text]
        named = [id for id in (chat.bos_id, chat.pad_id) if id is not None]
        endings = map(chat.token_text, (*chat.stop_ids, *chat.terminator_ids, *named))
        return set(self.tokens.findall("\n".join(around))).difference(chat.dialect.think_markup).union(endings)

    def write(self, case: Case, prompt: bool = False) -> str:
        text, hidden = render(self.chat, case, prompt), self._hidden_case(case)
        if hidden == case:
            return text
        parts = self.tokens.split(render(self.chat, hidden, prompt))
        if parts[1::2] == self.tokens.findall(text) and revealed("".join(parts)) == text:
            return text
        parts[::2] = map(revealed, parts[::2])
        real = self.tokens.split(text)
        # The template escapes the tokens itself. A typed token that acted as structure would shorten some piece.
        if real[1::2] == parts[1::2] and all(len(ours) >= len(it) for ours, it in zip(real, parts, strict=True)):
            return text
        # The texts differ where the template looks into its input, which is harmless unless it finds a token there.
        if "".join(parts) != text and not self.tokens.search(repr(case)):
            if parts[1::2] == self.tokens.findall(text):
                return text
            raise RemedyError("the template reshapes this input so that its own control tokens cannot be told from it")
        if any(_SECRET[:6] in part for part in parts) and _SECRET[:6] not in text:
            raise RemedyError("the template cuts a text inside a control token that the text spells")
        parts[::2] = map(self.as_text, parts[::2])
        return "".join(parts)

    def as_text(self, text: str) -> str:
        return self.tokens.sub(lambda match: disguised(match[0]), text)

    def as_reply(self, text: str) -> str:
        return self.tokens.sub(lambda it: it[0] if it[0] in self._reply_markup else disguised(it[0]), text)

    def _hidden_case(self, case: Case) -> Case:
        documents = {"documents": self._hidden(case.kwargs["documents"])} if "documents" in case.kwargs else {}
        return Case(list(map(self._hidden_message, case.messages)), self._hidden(case.tools), case.kwargs | documents)

    def _hidden_message(self, message: Message) -> Message:
        hidden: Message = self._hidden(message)
        if message["role"] == "assistant":
            for field in hidden.keys() & {"content", *REASONING_FIELDS}:
                if hidden[field] != message[field]:
                    hidden[field] = self._hidden_reply(message[field])
        return hidden

    def _hidden_reply(self, value: Any) -> Any:
        if isinstance(value, list):
            return [
                part | {"text": self._hidden_reply(part["text"])} if is_text_part(part) else self._hidden(part)
                for part in value
            ]
        return self._hidden_text(value, self._reply_markup) if isinstance(value, str) else self._hidden(value)

    def _hidden(self, value: Any, holder: Any = None) -> Any:
        """A copy in which nothing can become part of a control token. `holder` is the key that the value is under."""
        if isinstance(value, str):
            return (
                self._hidden_name(value) if holder in ("name", "required") else self._hidden_text(value, self._signals)
            )
        if isinstance(value, dict):
            if holder in _NAMED_THINGS:
                return {self._hidden(key, "name"): self._hidden(item) for key, item in value.items()}
            return {self._hidden(key): self._hidden(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._hidden(item, holder) for item in value]
        return tuple(self._hidden(item, holder) for item in value) if isinstance(value, tuple) else value

    def _hidden_text(self, text: str, kept: set[str]) -> str:
        if not self._risky.search(text):
            return text
        return self._risky.sub(lambda match: match[0] if match[0] in kept else disguised(match[0]), text)

    def _hidden_name(self, name: str) -> str:
        """Templates write names between brackets of their own, so the middle of a token is enough."""
        is_middle = name and name in self._names and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._names)
        return disguised(name) if is_middle else self._hidden_text(name, self._signals)

    def _encode(self, text: str) -> list[int]:
        if _SECRET not in text:
            ids = super()._encode(text)
            # A normalizer can fold a look-alike, such as one with full-width brackets, into the real thing.
            if (text.isascii() and self._keeps_ascii) or self._backend.normalizer is None or self._spells(text, ids):
                return ids
        aliased = revealed(self.tokens.sub(lambda match: _alias(self._ids[match[0]]), text))
        real_ids, ids = self._aliased.real_ids, []
        for id in self._aliased.encode_raw(aliased):
            is_forged = id in self._known_ids and id not in real_ids
            ids += self._by_characters(id) if is_forged else [real_ids.get(id, id)]
        return ids

    @cached_property
    def _keeps_ascii(self) -> bool:
        """Whether the normalizer leaves ASCII as it is, so that it cannot make a token of it."""
        text = "".join(map(chr, range(128)))
        return self._backend.normalizer is not None and self._backend.normalizer.normalize_str(text) == text

    def _spells(self, text: str, ids: list[int]) -> bool:
        spelled = map(self._ids.__getitem__, self.tokens.findall(text))
        return list(filter(self._known_ids.__contains__, ids)) == list(filter(self._known_ids.__contains__, spelled))

    @cached_property
    def _aliased(self) -> Pipeline:
        """Knows the control tokens only by secret names.

        Encoding the pieces between the tokens one by one would get prefix spaces and stripped whitespace wrong.
        """
        return Pipeline(self._backend, {id: _alias(id) for id in self._ids.values()})

    def _by_characters(self, id: int) -> list[int]:
        """Some vocabularies reach a control token by merges as well."""
        ids = [self._backend.model.token_to_id(char) for char in self._backend.id_to_token(id)]
        if any(it is None or it in self._known_ids for it in ids):
            raise RemedyError(f"the vocabulary cannot spell {self.chat.token_text(id)} as plain text")
        return ids


@per_model
def plain_writer(chat: ChatFormat) -> Writer:
    return Writer(chat)


@per_model
def safe_writer(chat: ChatFormat) -> SafeWriter:
    return SafeWriter(chat)


def writer_for(chat: ChatFormat, allow_control_tokens: bool) -> Writer:
    return plain_writer(chat) if allow_control_tokens else safe_writer(chat)


def _alias(id: int) -> str:
    return f"<zq{_SECRET[::-1]}x{id}qz>"


def _any_of_many(texts: Iterable[str]) -> str:
    """A pattern for the longest of the texts, as a trie: a flat list of thousands is tried one by one."""
    branches = []
    ordered = sorted(set(texts))
    for _, group in groupby(filter(None, ordered), key=lambda text: text[0]):
        alike = list(group)
        shared = alike[0][: shared_length(alike[0], alike[-1])]
        rest = f"(?:{_any_of_many(text[len(shared) :] for text in alike)})" if len(alike) > 1 else ""
        branches.append(re.escape(shared) + rest)
    return "|".join([*branches, *[""] * ("" in ordered)]) if ordered else "(?!)"
