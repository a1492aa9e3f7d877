"""The token-level half of a model."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from titofuzz.data.rendering import Rendered
from titofuzz.data.sequences import shared_length
from titofuzz.errors import LoadError
from titofuzz.format.markers import any_of

_BRACKETED = re.compile(r"<[^<>\s]+>|\[[^\[\]<>\s]+\]")
"""Most control tokens look like this, and a pattern that lists thousands of them is slow to compile."""

_NOT_PLAIN = re.compile("[^a-zA-Z0-9]+")
_LONG_TEXT, _MARGIN = 400, 16

_OWN_LETTER = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
_BYTE_OF_LETTER = {chr(byte): byte for byte in _OWN_LETTER} | {
    chr(256 + number): byte for number, byte in enumerate(it for it in range(256) if it not in _OWN_LETTER)
}
"""A byte-level vocabulary names each byte by a letter: its own if that is visible, or else the next unused one."""


def _spell_fragment(name: str, decoded: str) -> str:
    raw = bytes(_BYTE_OF_LETTER.get(letter, 0) for letter in name)
    if raw.decode(errors="replace") != decoded:  # The vocabulary is not byte-level.
        return name
    text = raw.decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda byte: f"<0x{ord(byte[0]) - 0xDC00:02X}>", text)


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._backend = tokenizer.backend_tokenizer
        self.added_tokens: dict[int, Any] = self._backend.get_added_tokens_decoder()
        self.control_ids = {token.content: id for id, token in self.added_tokens.items() if token.content.strip()}
        self.bos_id: int | None = tokenizer.bos_token_id
        self.eos_id: int | None = tokenizer.eos_token_id
        self.pad_id: int | None = tokenizer.pad_token_id
        self._texts: dict[int, str] = {}
        self._halves: dict[int, tuple[int, int] | None] = {}
        self.encoder: Encoder
        """Set once it is known which control tokens the template writes."""

    def encode(self, text: str) -> list[int]:
        return self.encoder.encode(text)

    def decode(self, ids: list[int]) -> str:
        return self.encoder.decode(ids)

    def read_back(self, rendered: Rendered) -> str:
        """What the ids of a render decode to."""
        return rendered.text if self.encoder.is_lossless else self.decode(rendered.ids)

    def gives_same_ids(self, ours: Rendered, theirs: Rendered) -> bool:
        """Tokenizes only if the texts cannot tell."""
        if ours.encode == theirs.encode and (self.encoder.is_lossless or ours.text == theirs.text):
            return ours.text == theirs.text
        return not self._visibly_differ(ours.text, theirs.text) and ours.ids == theirs.ids

    def _visibly_differ(self, ours: str, theirs: str) -> bool:
        """Whether the stretch in which two long texts part decodes to other letters or digits, and so to other ids.

        Whitespace and marks are left aside, since a tokenizer's treatment of those may depend on what is far off.
        """
        # Other models may give up on a whole word for what stands in another part of it.
        if len(ours) < _LONG_TEXT or type(self._backend.model).__name__ != "BPE":
            return False
        start = shared_length(ours, theirs)
        end = shared_length(ours[start:][::-1], theirs[start:][::-1])
        stretches = [it[max(0, start - _MARGIN) : len(it) - end + _MARGIN] for it in (ours, theirs)]
        return len({_NOT_PLAIN.sub("", self.decode(self.encode(it))) for it in stretches}) > 1

    def decode_as_configured(self, ids: list[int]) -> str:
        """As `tokenizer.decode` does it, which may clean up spaces."""
        return str(self.tokenizer.decode(ids)) if self.tokenizer.clean_up_tokenization_spaces else self.decode(ids)

    def id_of(self, token: str | int) -> int:
        found = self._backend.token_to_id(token) if isinstance(token, str) else token
        if found is None or not 0 <= found < 2**32 or self._backend.id_to_token(found) is None:
            raise LoadError(f"the stop token {token!r} is not in the vocabulary")
        return int(found)

    def token_text(self, id: int) -> str:
        """One token as people read it. The bytes of a character that it holds only part of are written `<0xE2>`."""
        if id not in self._texts:
            name = self._backend.id_to_token(id) if 0 <= id < 2**32 else None
            text = f"<unknown id {id}>" if name is None else name if id in self.added_tokens else self.decode([id])
            # A SentencePiece decoder drops the space at the very start.
            dropped_space = name and name.startswith("▁") and name.count("▁") > text.count(" ") + text.count("▁")
            self._texts[id] = (
                _spell_fragment(str(name), text) if "\ufffd" in text else " " + text if dropped_space else text
            )
        return self._texts[id]

    def is_filler(self, id: int) -> bool:
        """A control token or whitespace."""
        return id in self.added_tokens or not self.token_text(id).strip()

    def halves_of(self, id: int) -> tuple[int, int] | None:
        """Two tokens that spell the same as this one."""
        if id not in self._halves:
            name = "" if id in self.added_tokens else self._backend.id_to_token(id)
            splits = (tuple(map(self._backend.token_to_id, (name[:at], name[at:]))) for at in range(1, len(name)))
            pairs = ((left, right) for left, right in splits if left is not None and right is not None)
            self._halves[id] = next((it for it in pairs if self.decode([id, *it]) == self.decode([id, id])), None)
        return self._halves[id]

    def spells_control_token(self, text: str) -> bool:
        return bool(self._unusual_controls.search(text)) or any(
            it in self.control_ids for it in _BRACKETED.findall(text)
        )

    def split_at_control_tokens(self, text: str) -> list[str]:
        """Splits at whatever looks like one too, which spares a pattern of thousands of tokens."""
        return self._any_control.split(text)

    @cached_property
    def _unusual_controls(self) -> re.Pattern[str]:
        return any_of(
            token
            for token in self.control_ids
            if not _BRACKETED.fullmatch(token) and not token.isspace() and token.strip("▁")
        )

    @cached_property
    def _any_control(self) -> re.Pattern[str]:
        return re.compile(f"({_BRACKETED.pattern}|{self._unusual_controls.pattern})")

    @cached_property
    def adds_bos(self) -> bool:
        """Whether calling the tokenizer with its defaults puts BOS in front."""
        return self.bos_id is not None and self.tokenizer.encode("a")[:1] == [self.bos_id]


_MAX_CACHED_IDS = 2_000_000


class Encoder:
    """Cuts text before the template's control tokens and encodes each piece once.

    The tokenizer splits at those tokens itself. A piece keeps its leading token, so that whatever the token does to
    the text after it (`rstrip`, no prefix space) still happens, and the result is exact.
    """

    is_lossless = False
    """Decoding is known to give every text back."""

    def __init__(self, backend: Any, frequent_tokens: Iterable[str]) -> None:
        self._backend = backend
        self._cuts = re.compile(f"({any_of(_safe_cuts(backend, set(frequent_tokens))).pattern})")
        self._pieces: dict[str, list[int]] = {}
        self._size = 0

    def encode(self, text: str) -> list[int]:
        parts, pieces = self._cuts.split(text), self._pieces
        ids: list[int] = []
        for piece in (parts[0], *map(str.__add__, parts[1::2], parts[2::2])):
            known = pieces.get(piece)
            ids += self._learn(piece) if known is None else known
        return ids

    def decode(self, ids: list[int]) -> str:
        return str(self._backend.decode(ids, skip_special_tokens=False))

    def _encode_piece(self, piece: str) -> list[int]:
        # `apply_chat_template` leaves its truncation and padding switched on in the shared backend.
        if self._backend.truncation:
            self._backend.no_truncation()
        if self._backend.padding:
            self._backend.no_padding()
        ids: list[int] = self._backend.encode_batch_fast([piece], add_special_tokens=False)[0].ids
        return ids

    def _learn(self, piece: str) -> list[int]:
        if self._size > _MAX_CACHED_IDS:
            self._pieces.clear()
            self._size = 0
        ids = self._pieces[piece] = self._encode_piece(piece)
        self._size += len(ids) + 16
        return ids


def _safe_cuts(backend: Any, wanted: set[str]) -> list[str]:
    """The wanted tokens whose match depends on nothing to their left."""
    added = list(backend.get_added_tokens_decoder().values())
    if any(token.single_word for token in added):
        return []
    candidates = [
        token.content
        for token in added
        if token.content in wanted and not (token.lstrip or token.content[0].isspace())
        if not token.normalized or _leaves_text_alone(backend.normalizer)
    ]
    openers = {content[0] for content in candidates}
    tails = {t.content[at:] for t in added for at in range(1, len(t.content)) if t.content[at] in openers}
    return [cut for cut in candidates if not any(tail.startswith(cut) or cut.startswith(tail) for tail in tails)]


def _leaves_text_alone(normalizer: Any) -> bool:
    return normalizer is None or (type(normalizer).__name__ == "Sequence" and len(normalizer) == 0)
