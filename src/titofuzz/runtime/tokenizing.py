"""Turns text into a tokenizer's exact ids, faster than it does, and without touching it."""

import os
import re
import threading
from collections.abc import Mapping
from contextvars import ContextVar
from functools import cached_property
from importlib import import_module
from itertools import chain
from typing import Any, cast

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_PROOF = (
    "It's 12345 o'clock,  isn't it?\n\n  def f(x): return {'a': [1.5, -2]} # <b> </b> a\tb \r\n"
    "Straße e\u0301 \u0301x \u00a0 ﬁn ½ 漢字 かな слово كلمة 👩‍🔬 . . . ''' \"a\" (b) A B 1 2 3 \x04 end "
)
# Each shortcut takes a while to set up, which a program that encodes little should not wait for.
_CHARACTERS_BEFORE_WORDS = 2_000
_CHARACTERS_BEFORE_FASTOKENS = 200_000
_LONG_TEXT = 500
_TEXTS_COMPARED = 200
_MAX_WORDS = 200_000
_LONGEST_WORD = 64

may_load_fastokens = ContextVar("may_load_fastokens", default=os.environ.get("TITOFUZZ_FASTOKENS") != "0")
"""Loading takes seconds, which must not be charged to a function whose calls have a time limit."""


class Pipeline:
    """The tokenizer's own model and stages, without the truncation, padding and splitting that other calls set on it.

    `names` gives added tokens other spellings. The model is shared, so a copy costs next to nothing.
    """

    def __init__(self, backend: Any, names: Mapping[int, str] | None = None) -> None:
        from tokenizers import AddedToken, Tokenizer

        added = dict(sorted(backend.get_added_tokens_decoder().items()))
        spellings = {id: token.content for id, token in added.items()} | dict(names or {})
        self.copy = cast(Any, Tokenizer(backend.model))
        for stage in ("normalizer", "pre_tokenizer", "decoder"):
            if getattr(backend, stage) is not None:
                setattr(self.copy, stage, getattr(backend, stage))
        self.copy.add_tokens(
            [AddedToken(spellings[id], **{flag: getattr(it, flag) for flag in _FLAGS}) for id, it in added.items()]
        )
        self.real_ids: dict[int, int] = {self.copy.token_to_id(it): id for id, it in spellings.items()}
        """For each added token of the copy, its id in the tokenizer."""
        self._is_renumbered = any(own != real for own, real in self.real_ids.items())

    def encode_raw(self, text: str) -> list[int]:
        # This method skips the offsets. A batch of one stays in the calling thread.
        ids: list[int] = self.copy.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def encode(self, text: str) -> list[int]:
        ids = self.encode_raw(text)
        return [self.real_ids.get(id, id) for id in ids] if self._is_renumbered else ids

    def proofs(self) -> list[str]:
        """Texts on which a shortcut has to agree with the tokenizer. They hold each kind of added token."""
        added = self.copy.get_added_tokens_decoder().values()
        kinds = {tuple(getattr(token, flag) for flag in _FLAGS): token.content for token in added}
        return [_PROOF * 3, *(f"{token}a b {token} c{token}\n d {token}" for token in kinds.values())]


class QuickEncoder:
    """Takes the fastest way that is known to be exact for this tokenizer."""

    def __init__(self, backend: Any) -> None:
        self._pipeline = Pipeline(backend)
        self._words, self._fastokens = Words(self._pipeline), Fastokens(self._pipeline)
        self._characters = self._in_long_texts = 0

    def encode(self, text: str) -> list[int]:
        self._characters += len(text)
        self._in_long_texts += len(text) if len(text) >= _LONG_TEXT else 0
        if self._characters < _CHARACTERS_BEFORE_WORDS:
            return self._pipeline.encode(text)
        ids = self._fastokens.encode(text) if self._in_long_texts > _CHARACTERS_BEFORE_FASTOKENS else None
        return self._words.encode(text) if ids is None else ids


class Words:
    """Encodes each word once. BPE cannot merge across a space that no token has inside it, so text can be cut there.

    Every id still comes from the real tokenizer.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._known: dict[str, list[int]] = {}

    def encode(self, text: str) -> list[int]:
        return self._pipeline.encode(text) if self._space is None else self._joined(self._space.split(text))

    def _joined(self, words: list[str]) -> list[int]:
        """Each word but the first lost the space before it to the split."""
        if len(self._known) > _MAX_WORDS:
            self._known = {}  # Other threads keep the dict that they are reading.
        known, first, rest = self._known, words[0], words[1:]
        # A set would lose the order, and the last word has to stay last: it may end in what joins the next.
        new = [word for word in dict.fromkeys(reversed(rest)) if word not in known][::-1]
        separator, separator_id = self._separator
        encoded = [*self._pipeline.encode(f" {separator} ".join([first, *new])), separator_id]
        if encoded.count(separator_id) != len(new) + 1:
            return self._pipeline.encode(" ".join(words))
        end = encoded.index(separator_id)
        ids, learned = encoded[:end], {}
        for word in new:
            start, end = end + 1, encoded.index(separator_id, end + 1)
            learned[word] = encoded[start:end]
            if len(word) <= _LONGEST_WORD:
                known[word] = learned[word]
        ids += chain.from_iterable(map(learned.get, rest, map(known.get, rest)))  # type: ignore[arg-type]
        return ids

    @cached_property
    def _space(self) -> re.Pattern[str] | None:
        """A space that cannot join the character before it. None if the pipeline does not allow such cuts."""
        tokenizer = self._pipeline.copy
        model = tokenizer.model
        if type(model).__name__ != "BPE" or model.dropout or (model.ignore_merges and not tokenizer.pre_tokenizer):
            return None
        vocabulary = tokenizer.get_vocab(with_added_tokens=False)
        joining = self._joining_characters(vocabulary)
        # New words are encoded in one text, parted by a rare word that is one token. Late merges are the rarest.
        short = sorted(filter(re.compile("[Ġ▁ ][a-z]{2,4}").fullmatch, vocabulary), key=vocabulary.get, reverse=True)
        usable = (it for it in short if self._pipeline.encode(f"a {it[1:]}")[1:] == [vocabulary[it]])
        if (name := next((it for it in usable if it[-1] not in joining), None)) is None:
            return None
        self._separator = name[1:], vocabulary[name]
        letters = "!-~" if "\ufffd" in joining else r"!-~\w"  # It stands for a byte of any character beyond ASCII.
        space = re.compile(rf" (?<=[{letters}] )(?<![{re.escape(''.join(joining))}] )")
        is_exact = all(self._joined(space.split(it)) == self._pipeline.encode(it) for it in self._pipeline.proofs())
        return space if is_exact else None

    def _joining_characters(self, vocabulary: dict[str, int]) -> set[str]:
        """Those that some token has before a space, and those that end an added token, which may strip the space."""
        tokenizer, inner_space = self._pipeline.copy, re.compile("[^Ġ▁ ][Ġ▁ ]")
        texts = [tokenizer.decode([vocabulary[name]], False) for name in filter(inner_space.search, vocabulary)]
        texts += [f"{token.content} " for token in tokenizer.get_added_tokens_decoder().values()]
        return {" ", *re.findall("(.)(?=[ ▁])", "\n".join(texts))}


class Fastokens:
    """The `fastokens` library, where it is installed. It is a second implementation, so it is watched.

    The first texts, and each text with a character that is new to it, are encoded both ways. One difference retires it.
    """

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._lock = pipeline, threading.Lock()
        self._library: Any = None
        self._process: int | None = None
        self._compared = 0
        self._met: set[str] = set()

    def encode(self, text: str) -> list[int] | None:
        """None where it cannot be used."""
        # Another thread that comes by during the seconds of loading goes on without it.
        if self._process is None and may_load_fastokens.get() and self._lock.acquire(blocking=False):
            self._library, self._process = self._loaded(), os.getpid()
        library = self._library
        if library is None or self._process != os.getpid():  # Its threads do not survive a fork.
            return None
        try:
            ids: list[int] = library.encode(text).ids
        except ValueError:
            return None
        if self._compared > _TEXTS_COMPARED and (text.isascii() or self._met.issuperset(text)):
            return ids
        if ids != self._pipeline.encode(text):
            self._library = None
            return None
        self._compared += 1
        self._met.update(text)
        return ids

    def _loaded(self) -> Any:
        try:
            library = import_module("fastokens").Tokenizer.from_json_str(self._pipeline.copy.to_str())
            proofs = [*self._pipeline.proofs(), "a".join(map(chr, range(128))), " ".join(map(chr, range(128)))]
            return library if all(library.encode(it).ids == self._pipeline.encode(it) for it in proofs) else None
        except (ImportError, ValueError):  # It takes only some kinds of model and stage.
            return None
