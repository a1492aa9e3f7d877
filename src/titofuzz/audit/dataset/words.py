"""Which text a tokenizer is known to give back unchanged. Tokenizing all of a row would be most of its cost."""

import json
import re
import string
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any

from titofuzz.format.chat_format import per_model
from titofuzz.models.model import Model

type Stage = dict[str, Any]

_MAX_WORDS = 100_000
_LONGEST_WORD = 40
_ACROSS_WORDS = "a do not a , a ' a n't a"
"""Cleaning up spaces is the one step of decoding that looks beyond a word."""
_VISIBLE = string.ascii_letters + string.digits + string.punctuation
_INSIDE_ASCII = re.compile(r"(?<=[!-~])[\t\n -~]+(?=[!-~])")


class KnownWords:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._words: set[str] = set()
        is_by_word = model.decode_as_configured(model.encode(_ACROSS_WORDS)).strip() == _ACROSS_WORDS
        self._is_exact = is_by_word and (model.stand_in or not _shares_ids(model))
        self._keeps_ascii = self._is_exact and _spells_by_character(model) and self._come_back(_ascii_proofs(model))

    def knows(self, text: str) -> bool:
        """Whether all its words come back, and none holds a control token."""
        return self._is_exact and not self._changed(self._hollowed(text).split(" "))

    def vouches_for(self, text: str) -> bool:
        """True only if the whole text comes back. It is quick for a text that is mostly ASCII."""
        if not self._keeps_ascii:
            return False
        short, model = self._hollowed(text), self._model
        short = short if short.isascii() else self.abridge(short)
        return model.decode_as_configured(model.encode(short)) == short

    def abridge(self, text: str) -> str:
        """The text without its known words. It survives encoding and decoding exactly if the text does."""
        words = text.split(" ")
        return " ".join([words[0], *self._changed(words[1:-1]), words[-1]]) if words[2:] and self._is_exact else text

    def _hollowed(self, text: str) -> str:
        """Each stretch of ASCII keeps only its ends, which is all that a control token or an accent can act on."""
        if not self._keeps_ascii:
            return text
        if len(parts := self._model.split_at_control_tokens(text)) == 1:
            return _INSIDE_ASCII.sub("a", text)
        parts[::2] = [_INSIDE_ASCII.sub("a", it) for it in parts[::2]]
        return "".join(parts)

    def _changed(self, words: list[str]) -> list[str]:
        """Those that may not come back unchanged. The others are known from now on."""
        if self._words.issuperset(words):
            return []
        if len(self._words) > _MAX_WORDS:
            self._words.clear()
        model, new = self._model, list(filterfalse(self._words.__contains__, words))
        short = [it for it in dict.fromkeys(new) if len(it) <= _LONGEST_WORD and not model.spells_control_token(it)]
        if short and self._come_back(short):
            self._words.update(short)
        return list(filterfalse(self._words.__contains__, new))

    def _come_back(self, words: list[str]) -> bool:
        text = " ".join(["a", *words, "a"])
        return self._model.decode_as_configured(self._model.encode(text)).lstrip(" ") == text


@per_model
def known_words(model: Model) -> KnownWords:
    return KnownWords(model)


def _shares_ids(model: Model) -> bool:
    """Two tokens with one id come back as one of them, so a word may do so after a space and not after a newline."""
    backend = model.tokenizer.backend_tokenizer
    token_of, size = backend.model.id_to_token, backend.get_vocab_size(with_added_tokens=False)
    # Reserved tokens are often renamed in this way, and no word holds one.
    hidden = (token for id, it in model.added_tokens.items() if (token := token_of(id)) not in (None, it.content))
    if any(len(model.split_at_control_tokens(it)) == 1 for it in hidden):
        return True
    has_gaps = None in map(token_of, range(size))
    return has_gaps and len(set(backend.get_vocab(with_added_tokens=False).values())) < size


def _ascii_proofs(model: Model) -> list[str]:
    """Each character, and each added token of whitespace, since no split at control tokens sets those apart."""
    spaces = [it.content.replace("▁", " ") for it in model.added_tokens.values()]
    spaces = [" ", "\t", "\n", *(it for it in spaces if it.isspace())]
    return [_VISIBLE, *_VISIBLE, *(f"a{it}a {it} a\n{it}\na" for it in spaces)]


def _spells_by_character(model: Model) -> bool:
    """Whether ASCII text comes back if each of its characters does. A stage that is not known to be so rules it out."""
    backend = model.tokenizer.backend_tokenizer
    bpe = backend.model
    if model.stand_in or model.tokenizer.clean_up_tokenization_spaces or type(bpe).__name__ != "BPE":
        return False
    if bpe.continuing_subword_prefix or bpe.end_of_word_suffix or backend.decoder is None:
        return False
    return _are_by_character(*map(_stages_of, (backend.normalizer, backend.pre_tokenizer, backend.decoder)))


def _are_by_character(normalizers: list[Stage], splitters: list[Stage], decoders: list[Stage]) -> bool:
    kinds = [it["type"] for it in decoders]
    # Before the tokens are fused it would strip each of them, and after a split each piece would get a space.
    strips_tokens = "Strip" in kinds[: kinds.index("Fuse") if "Fuse" in kinds else None]
    pads_pieces = any(it.get("add_prefix_space") or it["type"] == "Metaspace" for it in splitters[1:])
    return (
        not (strips_tokens or pads_pieces)
        and all(it["type"] in ("NFC", "NFKC", "Prepend") or _respells_space(it) for it in normalizers)
        and all(it["type"] in ("ByteLevel", "Metaspace", "Digits", "Split") for it in splitters)
        and all(it.get("behavior") != "Removed" for it in splitters)
        and all(it["type"] in ("ByteLevel", "ByteFallback", "Fuse", "Strip") or _respells_space(it) for it in decoders)
    )


def _respells_space(stage: Stage) -> bool:
    return stage["type"] == "Replace" and {stage["pattern"].get("String"), stage["content"]} == {" ", "▁"}


def _stages_of(part: Any) -> list[Stage]:
    return [] if part is None else list(_flattened(json.loads(part.__getstate__())))


def _flattened(stage: Stage) -> Iterator[Stage]:
    if stage["type"] != "Sequence":
        yield stage
    for inner in stage.get("normalizers") or stage.get("pretokenizers") or stage.get("decoders") or ():
        yield from _flattened(inner)
