"""Encodes with a private copy of a tokenizer's pipeline, and each word only once."""

import re
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_MAX_WORDS = 200_000
_LONGEST_WORD = 64
_CHARACTERS_BEFORE_CACHING = 2_000
_PROOF = (
    "It's 12345 o'clock,  isn't it?\n\n  def f(x): return {'a': [1.5, -2]} # <b> </b> a\tb \r\n"
    "Straße e\u0301 \u0301x \u00a0 ﬁn ½ 漢字 かな слово كلمة 👩‍🔬 . . . ''' \"a\" (b) A B 1 2 3 \x04 end "
)


class Pipeline:
    """The tokenizer's own model and stages, without the truncation, padding and splitting that other calls set on it.

    `names` gives added tokens other spellings. The model is shared, so a copy costs next to nothing.
    """

    def __init__(self, backend: Any, names: Mapping[int, str] | None = None) -> None:
        from tokenizers import AddedToken, Tokenizer

        added = dict(sorted(backend.get_added_tokens_decoder().items()))
        spellings = {id: token.content for id, token in added.items()} | dict(names or {})
        self._copy: Any = Tokenizer(backend.model)
        for stage in ("normalizer", "pre_tokenizer"):
            if getattr(backend, stage) is not None:
                setattr(self._copy, stage, getattr(backend, stage))
        self._copy.add_tokens(
            [AddedToken(spellings[id], **{flag: getattr(it, flag) for flag in _FLAGS}) for id, it in added.items()]
        )
        self.real_ids: dict[int, int] = {self._copy.token_to_id(it): id for id, it in spellings.items()}
        """For each added token of the copy, its id in the tokenizer."""
        self._is_renumbered = any(own != real for own, real in self.real_ids.items())

    def encode_raw(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._copy.encode_batch_fast(texts, add_special_tokens=False)]

    def encode(self, texts: list[str]) -> list[list[int]]:
        encoded = self.encode_raw(texts)
        return [[self.real_ids.get(id, id) for id in ids] for ids in encoded] if self._is_renumbered else encoded


class Words:
    """BPE cannot merge across a space that no token of the vocabulary has inside it, so text can be cut there.

    Every id still comes from the real tokenizer. Looking a word up is about ten times as fast as encoding it.
    """

    def __init__(self, backend: Any) -> None:
        self._backend, self._encode = backend, Pipeline(backend).encode
        self._known: dict[str, list[int]] = {}
        self._characters = 0
        self._lead = len(self._encode(["a"])[0])

    def encode(self, text: str) -> list[int]:
        # Reading the vocabulary takes a moment, which a program that encodes one short chat should not wait for.
        self._characters += len(text)
        if self._characters < _CHARACTERS_BEFORE_CACHING or self._split is None:
            return self._encode([text])[0]
        return self._joined(self._split(text))

    def _joined(self, words: list[str]) -> list[int]:
        """Each word but the first lost the space before it to the split."""
        if len(self._known) > _MAX_WORDS:
            self._known = {}  # Other threads keep the dict that they are reading.
        known, first, rest = self._known, words[0], words[1:]
        new = list(set(rest).difference(known))
        # After a letter, a word gets no prefix space and is not stripped, just as in the middle of a text.
        ids, *encoded = self._encode([first, *(f"a {word}" for word in new)])
        learned = {word: it[self._lead :] for word, it in zip(new, encoded, strict=True)}
        known.update((word, it) for word, it in learned.items() if len(word) <= _LONGEST_WORD)
        ids += chain.from_iterable(map(learned.get, rest, map(known.get, rest)))  # type: ignore[arg-type]
        return ids

    @cached_property
    def _split(self) -> Callable[[str], list[str]] | None:
        """Splits at each space that cannot join the character before it. None if the pipeline does not allow that."""
        model = self._backend.model
        if type(model).__name__ != "BPE" or model.dropout or (model.ignore_merges and not self._backend.pre_tokenizer):
            return None
        joining = self._joining_characters()
        letters = "!-~" if "\ufffd" in joining else r"!-~\w"  # It stands for a byte of any character beyond ASCII.
        split = re.compile(rf" (?<=[{letters}] )(?<![{re.escape(''.join(joining))}] )").split
        added = list(self._backend.get_added_tokens_decoder().values())
        kinds = {tuple(getattr(token, flag) for flag in _FLAGS): token.content for token in added}
        proofs = [_PROOF * 3, *(f"{token}a b {token} c{token} d {token}" for token in kinds.values())]
        is_exact = "a" not in joining and [self._joined(split(it)) for it in proofs] == self._encode(proofs)
        return split if is_exact else None

    def _joining_characters(self) -> set[str]:
        """Those that some token has before a space, and those that end an added token, which may strip the space."""
        backend, inner_space = self._backend, re.compile("[^Ġ▁ ][Ġ▁ ]")
        vocabulary = backend.get_vocab(with_added_tokens=False)
        texts = [backend.decode([vocabulary[name]], False) for name in filter(inner_space.search, vocabulary)]
        texts += [f"{token.content} " for token in backend.get_added_tokens_decoder().values()]
        return {" ", *re.findall("(.)(?=[ ▁])", "\n".join(texts))}
