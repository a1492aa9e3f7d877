"""Text to ids, one cached piece at a time."""

import re
from collections.abc import Iterable
from typing import Any

from titofuzz.models.markers import any_of

_MAX_CACHED_IDS = 2_000_000


class Encoder:
    """Cuts text before the template's control tokens and encodes each piece once.

    The tokenizer splits at those tokens itself. A piece keeps its leading token, so that whatever the token does to
    the text after it (`rstrip`, no prefix space) still happens, and the result is exact.
    """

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
