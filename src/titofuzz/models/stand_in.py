"""A vocabulary for a bare template: bytes without merges, plus the template's markers."""

from typing import Any

from titofuzz.format.clues import Clues, merge
from titofuzz.format.markers import any_of, markers_in
from titofuzz.format.probe import Prober, probe
from titofuzz.format.vocabulary import Encoder
from titofuzz.models.renderer import Renderer
from titofuzz.models.template import Template

NAMED_TOKENS = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>", "unk_token": "<unk>"}


def placeholder_tokens(clues: Clues) -> dict[str, str]:
    """Values for variables such as `image_token`, which the template's real tokenizer would define."""
    flags = {name for name in clues.flags if name.startswith(("add", "use"))}
    names = {name for name in clues.variables if name.endswith("_token")} - NAMED_TOKENS.keys() - flags
    return {name: f"<{name}>" for name in sorted(names)}


def stand_in_markers(draft: Any, templates: dict[str, Template], kwargs: dict[str, Any]) -> list[str]:
    """Some markers are put together at run time, so the template is rendered with a draft tokenizer to find them."""
    clues = merge([template.clues for template in templates.values()])
    kwargs = placeholder_tokens(clues) | kwargs
    prober = Prober(Renderer(draft, templates, kwargs, lambda _: []).render, clues)
    return markers_in(probe(prober, fixed_variables=kwargs).dialect.markers)


def stand_in_tokenizer(markers: list[str]) -> Any:
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE({f"<0x{byte:02X}>": byte for byte in range(256)}, [], byte_fallback=True))
    backend.decoder = decoders.ByteFallback()
    backend.add_special_tokens(markers)
    return PreTrainedTokenizerFast(tokenizer_object=backend, **NAMED_TOKENS)


def stand_in_source(markers: list[str]) -> str:
    """The same as `stand_in_tokenizer`, for a script that cannot import titofuzz."""
    named = ", ".join(f"{name}={token!r}" for name, token in NAMED_TOKENS.items())
    return f"""from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

# A stand-in vocabulary: bytes, plus the template's markers.
backend = Tokenizer(models.BPE({{f"<0x{{byte:02X}}>": byte for byte in range(256)}}, [], byte_fallback=True))
backend.decoder = decoders.ByteFallback()
backend.add_special_tokens({markers!r})
tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, {named})
"""


class StandInEncoder(Encoder):
    """A byte's id is its value, so no call into the tokenizer is needed."""

    is_lossless = True

    def __init__(self, backend: Any) -> None:
        self._markers = {token.content: number for number, token in backend.get_added_tokens_decoder().items()}
        super().__init__(backend, self._markers)
        self._marker = any_of(self._markers)
        self._bytes = {byte: bytes([byte]) for byte in range(256)} | {
            id: it.encode() for it, id in self._markers.items()
        }

    def decode(self, ids: list[int]) -> str:
        try:
            return b"".join(map(self._bytes.__getitem__, ids)).decode()
        except (KeyError, UnicodeDecodeError):
            return super().decode(ids)

    def _encode_piece(self, piece: str) -> list[int]:
        ids: list[int] = []
        done = 0
        for match in self._marker.finditer(piece):
            ids += (*piece[done : match.start()].encode(), self._markers[match[0]])
            done = match.end()
        ids += piece[done:].encode()
        return ids
