"""A tokenizer's control tokens: how to keep input from spelling one, and how to encode one as text."""

import re
import secrets
import unicodedata
from functools import cached_property
from typing import Any

from titofuzz.data.case import Case
from titofuzz.format.markers import ABOUT_REASONING, any_of
from titofuzz.models.model import Model
from titofuzz.runtime.errors import RemedyError

BREAK = f"{secrets.randbelow(10**15):015d}".join("79")
"""Put inside a token, it spoils the match. Digits pass unchanged through every escape and change of case."""

_BEFORE, _AFTER = rf"{BREAK}\g<0>", rf"\g<0>{BREAK}"
_HTML_TAG = re.compile(r"</?([a-z][a-z0-9]*)>")
_NAMED_THINGS = ("arguments", "properties")


class Controls:
    def __init__(self, model: Model) -> None:
        self._model, self._backend = model, model.tokenizer.backend_tokenizer
        self.tokens = {id: token for id, token in model.added_tokens.items() if self._is_control(token)}
        self._unknown = model.tokenizer.unk_token_id
        texts = [token.content.strip() for token in self.tokens.values()]
        self._all_texts = "\n".join(texts)
        self._openers = {text[0] for text in texts}
        self._opener, self._closer = any_of(self._openers), any_of(text[-1] for text in texts)

    def _is_control(self, token: Any) -> bool:
        """Words, runs of blanks and HTML tags get added to vocabularies too, and are ordinary text."""
        text, model = token.content, self._model
        if not text.replace("▁", " ").strip():
            return False
        if token.special or text in model.dialect.markers or ABOUT_REASONING.search(text):
            return True
        tag = _HTML_TAG.fullmatch(text)
        is_html = tag and f"<{tag[1]}>" in model.control_ids and f"</{tag[1]}>" in model.control_ids
        return not is_html and not re.fullmatch(r"[\w ▁]+", text)

    def among(self, ids: list[int]) -> list[int]:
        return list(filter(self.tokens.__contains__, ids))

    def stand_whole(self, ids: list[int], text: str) -> bool:
        """Whether the text spells these control tokens, in this order. That is far quicker than encoding it."""
        spelled = [self.tokens[id].content for id in ids]
        return any_of(spelled).findall(text) == spelled

    def spelled_in(self, case: Case) -> bool:
        text = repr((case.messages, case.tools, case.kwargs.get("documents")))
        return any(token.content in text for token in self.tokens.values())

    def broken(self, value: Any, holder: Any = None) -> Any:
        """A copy with a break inside each place that could become a control token. `holder` is the key it is under."""
        if isinstance(value, str):
            return self._broken_name(value) if holder in ("name", "required") else self._broken_text(value)
        if isinstance(value, dict):
            key_of = self._broken_name if holder in _NAMED_THINGS else self._broken_text
            return {key_of(key) if isinstance(key, str) else key: self.broken(it, key) for key, it in value.items()}
        if isinstance(value, list | tuple):
            return [self.broken(item, holder) for item in value]
        return value

    def _broken_text(self, text: str) -> str:
        text = self._closer.sub(_BEFORE, self._opener.sub(_AFTER, text))
        # A normalizer may turn a look-alike, such as a full-width bracket, into the real thing.
        for char in () if text.isascii() or unicodedata.is_normalized("NFKD", text) else set(text):
            if char not in self._openers and not self._openers.isdisjoint(unicodedata.normalize("NFKD", char)):
                text = text.replace(char, char + BREAK)
        return text

    def _broken_name(self, name: str) -> str:
        """Templates write names between brackets of their own, so the middle of a token is enough."""
        is_middle = re.search(rf"(?<!\w){re.escape(name)}(?!\w)", self._all_texts) if name in self._all_texts else None
        return self._broken_text(name) + BREAK if name and is_middle else self._broken_text(name)

    def encode_only(self, own: list[int], text: str) -> list[int]:
        """Encodes a text with breaks in it. The tokens in `own` are control tokens where they stand whole."""
        aliases = {self.tokens[id].content: _alias(id) for id in set(own)}
        text = any_of(aliases).sub(lambda match: aliases[match[0]], text).replace(BREAK, "")
        twin, real_ids = self._twin
        ids: list[int] = []
        for id in twin.encode(text, add_special_tokens=False).ids:
            is_forged = id in self.tokens and id not in real_ids and id != self._unknown
            ids += self._by_characters(id) if is_forged else [real_ids.get(id, id)]
        return ids

    @cached_property
    def _twin(self) -> tuple[Any, dict[int, int]]:
        """The same pipeline with the control tokens under secret names, and the real id of each token added to it.

        Encoding the pieces between the tokens one by one would get prefix spaces and stripped whitespace wrong.
        """
        from tokenizers import AddedToken, Tokenizer

        twin: Any = Tokenizer(self._backend.model)
        added = self._model.added_tokens
        for stage in ("normalizer", "pre_tokenizer"):
            if getattr(self._backend, stage) is not None:
                setattr(twin, stage, getattr(self._backend, stage))
        names = {id: _alias(id) if id in self.tokens else token.content for id, token in added.items()}
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        twin.add_tokens([AddedToken(names[id], **{it: getattr(added[id], it) for it in flags}) for id in added])
        return twin, {twin.token_to_id(name): id for id, name in names.items()}

    def _by_characters(self, id: int) -> list[int]:
        """Some vocabularies reach a control token by merges as well."""
        ids = [self._backend.model.token_to_id(char) for char in self._backend.id_to_token(id)]
        if any(it is None or it in self.tokens for it in ids):
            raise RemedyError(f"the vocabulary cannot spell {self.tokens[id].content} as plain text")
        return ids


def _alias(id: int) -> str:
    return f"<zq{BREAK[::-1]}x{id}qz>"
