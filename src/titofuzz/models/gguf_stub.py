"""Writes the smallest model that llama.cpp will serve: a vocabulary, a template and a few zeros for weights."""

from pathlib import Path
from typing import Any

from titofuzz.models.gguf_file import GgufFile

NO_TOKEN = "<titofuzz-no-token>"
"""llama.cpp insists on a BOS and an EOS. This stands for one that the model lacks."""

_WIDTH = 8
_NORMS = ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
_MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")


def write_stub(path: Path, templates: str | dict[str, str], tokenizer: Any, export: GgufFile | None) -> None:
    """The vocabulary is that of `export`. Without one it is bytes, with the tokenizer's BOS and EOS."""
    import gguf
    import numpy

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(256)
    writer.add_embedding_length(_WIDTH)
    writer.add_feed_forward_length(_WIDTH)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    size = _copy_vocabulary(writer, export) if export and export.has_vocabulary else _add_bytes(writer, tokenizer)
    named = templates if isinstance(templates, dict) else {"default": templates}
    writer.add_chat_template([{"name": name, "template": source} for name, source in named.items()])
    shapes: dict[str, tuple[int, ...]] = {"token_embd": (size, _WIDTH)}
    shapes |= dict.fromkeys(_NORMS, (_WIDTH,)) | {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in _MATRICES}
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", numpy.zeros(shape, numpy.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _copy_vocabulary(writer: Any, export: GgufFile) -> int:
    from gguf import GGUFValueType

    for name, value in export.metadata.items():
        # llama.cpp reads from the model's name which control tokens swallow the whitespace beside them.
        if (name.startswith("tokenizer.ggml.") or name == "general.name") and value != []:
            kind, item_kind = export.types[name]
            writer.add_key_value(
                name, value, GGUFValueType(kind), None if item_kind is None else GGUFValueType(item_kind)
            )
    return len(export.setting("tokens"))


def _add_bytes(writer: Any, tokenizer: Any) -> int:
    from gguf import TokenType

    bos, eos = tokenizer.bos_token or NO_TOKEN, tokenizer.eos_token or NO_TOKEN
    controls = list(dict.fromkeys([bos, eos]))
    tokens = ["<titofuzz-unknown>", *controls, *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([TokenType.UNKNOWN, *[TokenType.CONTROL] * len(controls), *[TokenType.BYTE] * 256])
    writer.add_bos_token_id(tokens.index(bos))
    writer.add_eos_token_id(tokens.index(eos))
    added = tokenizer.encode("a")
    writer.add_add_bos_token(added[:1] == [tokenizer.bos_token_id])
    writer.add_add_eos_token(len(added) > 1 and added[-1] == tokenizer.eos_token_id)
    return len(tokens)
