"""The token-level half of a model."""

import re
from functools import cached_property
from typing import Any

from titofuzz.errors import LoadError
from titofuzz.models.encoder import Encoder
from titofuzz.models.markers import any_of

_BRACKETED = re.compile(r"<[^<>\s]+>|\[[^\[\]<>\s]+\]")
"""Most control tokens look like this, and a pattern that lists thousands of them is slow to compile."""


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

    def decode_as_configured(self, ids: list[int]) -> str:
        """As `tokenizer.decode` does it, which may clean up spaces."""
        return str(self.tokenizer.decode(ids)) if self.tokenizer.clean_up_tokenization_spaces else self.decode(ids)

    def id_of(self, token: str | int) -> int:
        found = self._backend.token_to_id(token) if isinstance(token, str) else token
        if found is None or not 0 <= found < 2**32 or self._backend.id_to_token(found) is None:
            raise LoadError(f"the stop token {token!r} is not in the vocabulary")
        return int(found)

    def token_text(self, id: int) -> str:
        """One token as people read it. A fragment of a character keeps its name in the vocabulary."""
        if id not in self._texts:
            name = self._backend.id_to_token(id) if 0 <= id < 2**32 else None
            text = f"<unknown id {id}>" if name is None else name if id in self.added_tokens else self.decode([id])
            # A SentencePiece decoder drops the space at the very start.
            dropped_space = name and name.startswith("▁") and name.count("▁") > text.count(" ") + text.count("▁")
            self._texts[id] = str(name) if "\ufffd" in text else " " + text if dropped_space else text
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
