"""A transformers tokenizer for a GGUF file's vocabulary. transformers can load one too, but only with torch."""

import json
from pathlib import Path
from typing import Any

from titofuzz.data.paths import portable_path
from titofuzz.errors import LoadError, first_line
from titofuzz.models.gguf_file import GgufFile, read_gguf

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_BYTE_LEVEL, _SENTENCEPIECE = "gpt2", "llama"
"""Values of `tokenizer.ggml.model`, which name algorithms and not models."""
_SPACE = "▁"


def load_gguf_tokenizer(path: str | Path, like: Any = None) -> Any:
    """For the scripts of findings. It has no template yet."""
    return build_tokenizer(read_gguf(Path(path).expanduser()), like)


def tokenizer_source(path: Path, like: str = "") -> str:
    """Python that defines `tokenizer`. `like` is the name of a variable."""
    arguments = repr(portable_path(path)) + f", like={like}" * bool(like)
    return f"from {__name__} import load_gguf_tokenizer\n\ntokenizer = load_gguf_tokenizer({arguments})\n"


def can_build_tokenizer(file: GgufFile) -> bool:
    return file.has_vocabulary and (file.setting("model") == _SENTENCEPIECE or bool(file.setting("merges")))


def splits_as_exported(file: GgufFile) -> bool:
    """A byte-level vocabulary only names its rule for splitting words, and transformers knows some of the names."""
    return file.setting("model") != _BYTE_LEVEL or _split_pattern(file) is not None


def build_tokenizer(file: GgufFile, like: Any = None) -> Any:
    """What a GGUF file does not spell out (normalizing, splitting into words, and perhaps merges) comes from `like`."""
    from transformers import PreTrainedTokenizerFast

    try:
        backend = _backend(file, like)
    except Exception as error:  # tokenizers raises nothing more exact.
        raise LoadError(f"the vocabulary of {file.path.name} does not load: {first_line(error)}") from None
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    # Given to the constructor, these would become control tokens, whatever type the file gives them.
    for name in file.named_ids.keys() & {"bos", "eos", "unk", "pad"}:
        setattr(tokenizer, f"{name}_token", backend.id_to_token(file.named_ids[name]))
    tokenizer.backend_tokenizer.post_processor = _post_processor(file)
    return tokenizer


def adds_bos(file: GgufFile) -> bool:
    """Without the flag, llama.cpp adds BOS for a SentencePiece vocabulary."""
    return "bos" in file.named_ids and bool(file.setting("add_bos_token", file.setting("model") == _SENTENCEPIECE))


def _backend(file: GgufFile, like: Any) -> Any:
    from tokenizers import AddedToken, Tokenizer, models

    is_byte_level = file.setting("model") == _BYTE_LEVEL
    tokens: list[str] = file.setting("tokens")
    types: list[int] = file.setting("token_type") or [1] * len(tokens)
    if not is_byte_level:  # Exports write the spaces in user-defined tokens as real ones.
        tokens = [it.replace(" ", _SPACE) if not it.strip(" ") else it for it in tokens]
    vocabulary = {token: id for id, token in enumerate(tokens)}
    original = json.loads(like.backend_tokenizer.to_str())["model"] if like else {}
    unknown = tokens[file.named_ids["unk"]] if "unk" in file.named_ids and not is_byte_level else None
    backend = Tokenizer(
        models.BPE(
            vocabulary,
            _merges(file, vocabulary, original),
            unk_token=unknown,
            byte_fallback=not is_byte_level,
            ignore_merges=bool(original.get("ignore_merges")),
        )
    )
    for part, value in _pipeline(file, like).items():
        if value is not None:
            setattr(backend, part, value)
    known = {it.content: it for it in like.backend_tokenizer.get_added_tokens_decoder().values()} if like else {}
    backend.add_tokens(
        [
            known.get(token) or AddedToken(token, normalized=False, special=kind != _USER_DEFINED)
            for token, kind in zip(tokens, types, strict=True)
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED) and (token in known or token.strip(_SPACE))
        ]
    )
    return backend


def _merges(file: GgufFile, vocabulary: dict[str, int], original: dict[str, Any]) -> list[Any]:
    from transformers.tokenization_utils_base import generate_merges

    if listed := file.setting("merges"):
        return [tuple(merge.split(" ", 1)) for merge in listed]
    if original.get("merges"):
        pairs = map(tuple, original["merges"])
        return [pair for pair in pairs if all(it in vocabulary for it in (*pair, "".join(pair)))]
    scores = file.setting("scores") or [0.0] * len(file.setting("tokens"))
    return list(generate_merges(vocabulary, {token: scores[id] for token, id in vocabulary.items()}))


def _pipeline(file: GgufFile, like: Any) -> dict[str, Any]:
    from tokenizers import Regex, decoders, normalizers, pre_tokenizers

    if like:
        return {part: getattr(like.backend_tokenizer, part) for part in ("normalizer", "pre_tokenizer", "decoder")}
    if file.setting("model") == _BYTE_LEVEL:
        pattern = _split_pattern(file)
        split = [pre_tokenizers.Split(Regex(pattern), behavior="isolated")] if pattern else []
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not pattern)
        return {"pre_tokenizer": pre_tokenizers.Sequence([*split, to_bytes]), "decoder": decoders.ByteLevel()}
    # llama.cpp puts this space before every stretch of text, so also after each control token.
    has_prefix = bool(file.setting("add_space_prefix", file.setting("model") == _SENTENCEPIECE))
    encoding = [normalizers.Prepend(_SPACE)] * has_prefix + [normalizers.Replace(" ", _SPACE)]
    decoding = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    decoding += [decoders.Strip(" ", left=1)] * has_prefix
    return {"normalizer": normalizers.Sequence(encoding), "decoder": decoders.Sequence(decoding)}


def _split_pattern(file: GgufFile) -> str | None:
    """Empty for the rule that `ByteLevel` has built in, and None for one that is not known."""
    try:
        from transformers.integrations.gguf.gguf_tokenizer_mapping import GGUF_PRE_TOKENIZER_SPLITS as patterns
    except ImportError:  # Earlier releases have no such table.
        patterns = {}
    pattern: str | None = ({"gpt-2": ""} | patterns).get(str(file.setting("pre")))
    return pattern


def _post_processor(file: GgufFile) -> Any:
    from tokenizers import processors

    ends = {"bos": adds_bos(file), "eos": "eos" in file.named_ids and bool(file.setting("add_eos_token"))}
    added = [(name, file.named_ids[name]) for name, is_added in ends.items() if is_added]
    single = ["bos"] * ends["bos"] + ["$A"] + ["eos"] * ends["eos"]
    return processors.TemplateProcessing(single=single, special_tokens=added)
