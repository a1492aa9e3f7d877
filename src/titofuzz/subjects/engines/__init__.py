"""Serving engines: from the value of `--engine` to something that builds prompts, and a script can build again."""

# Most runs have no server to talk to.
__lazy_modules__ = ["titofuzz.subjects.engines.llama_cpp", "titofuzz.subjects.engines.vllm"]

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from titofuzz.data.engine_choice import (
    LLAMA_CPP,
    MISTRAL_COMMON,
    VLLM,
    EngineChoice,
    brings_parser,
    parse_engine,
    without_credentials,
)
from titofuzz.data.paths import portable_path
from titofuzz.format.chat_format import per_model
from titofuzz.models.gguf_file import read_gguf
from titofuzz.models.gguf_tokenizer import splits_as_exported
from titofuzz.models.model import Model
from titofuzz.subjects.engines.function import FunctionEngine
from titofuzz.subjects.engines.llama_cpp import OwnLlamaCpp, RemoteLlamaCpp
from titofuzz.subjects.engines.mistral_common import MistralCommon
from titofuzz.subjects.engines.protocol import Engine, EngineError, Prompt, Request
from titofuzz.subjects.engines.vllm import Vllm
from titofuzz.subjects.subjects import Subject, own_function

__all__ = [
    "Engine",
    "EngineError",
    "Prompt",
    "Request",
    "Served",
    "connect",
    "disconnect",
    "disconnecting",
    "served",
    "served_parser",
]

_open: dict[tuple[object, ...], tuple[Engine, Any]] = {}
"""At most one. The tokenizer is held so that its id stays its own."""


def connect(
    choice: str | Callable[..., Any],
    tokenizer: Any,
    *,
    compare_ids: bool = True,
    gguf: str | None = None,
    folder: str | None = None,
) -> Engine:
    """The engine for this tokenizer. It is reused until another is asked for, or `disconnect` is called.

    `gguf` is a file whose vocabulary llama.cpp should use, and `folder` is where the model's files are.
    """
    if callable(choice):
        return FunctionEngine(getattr(choice, "__name__", "the function"), choice, tokenizer)
    name, url, named = parse_engine(choice)
    file, export, home = (Path(it).expanduser().resolve() if it else None for it in (named, gguf, folder))
    key = (name, without_credentials(url), file, id(tokenizer))
    if key not in _open:
        disconnect()
        engine: Engine
        if name == MISTRAL_COMMON:
            engine = MistralCommon(tokenizer, file, home)
        elif url:
            engine = Vllm(url, tokenizer) if name == VLLM else RemoteLlamaCpp(url, compare_ids)
        else:
            engine = OwnLlamaCpp(tokenizer, file or export, bool(file), compare_ids)
        _open[key] = engine, tokenizer
    return _open[key][0]


def disconnect() -> None:
    while _open:
        _open.popitem()[1][0].close()


@contextmanager
def disconnecting() -> Iterator[None]:
    try:
        yield
    finally:
        disconnect()


@dataclass(frozen=True)
class Served:
    """A model's engine."""

    engine: Engine
    source: str
    """Python that defines it as `engine`, given `tokenizer`. Empty if there is no way to."""
    is_own_code: bool = False


@per_model
def served(model: Model) -> Served:
    choice, opening = model.spec.engine, f"from {__name__} import connect\n\n"
    assert choice
    if callable(choice) or parse_engine(choice).is_function:
        own = own_function(model, choice, "engine")
        source = own.source and f"{own.source}{opening}engine = connect(engine, tokenizer)\n"
        return Served(FunctionEngine(own.name, own.function, own.tokenizer), source, is_own_code=True)
    parsed = parse_engine(choice)
    if model.stand_in and parsed.name in (VLLM, MISTRAL_COMMON):
        raise EngineError(f"{parsed.name} gives ids, so it needs a real tokenizer: name the model, and add --template")
    options = _options(model, parsed)
    shown = f"{parsed.name}={portable_path(Path(parsed.file).expanduser())}" if parsed.file else choice
    words = [repr(without_credentials(shown)), "tokenizer", *(f"{key}={value!r}" for key, value in options.items())]
    return Served(connect(choice, model.tokenizer, **options), f"{opening}engine = connect({', '.join(words)})\n")


def served_parser(model: Model) -> Subject | None:
    """The parsers of the model's engine, if it lets them be called."""
    if model.stand_in or not brings_parser(model.spec.engine):
        return None
    engine, source = served(model).engine, served(model).source
    if not (isinstance(engine, Vllm) and engine.parses_calls()):
        return None
    return Subject(f"{engine.name}'s parser", engine.parse, model, f"{source}parser = engine.parse\n", "engine")


def _options(model: Model, choice: EngineChoice) -> dict[str, Any]:
    """The keywords of `connect` that this model needs."""
    if choice.name != LLAMA_CPP:
        folder = choice.name == MISTRAL_COMMON and not choice.file and model.origin.folder
        return {"folder": portable_path(folder)} if folder else {}
    template, source = (
        Path(it).expanduser() if it and it.lower().endswith(".gguf") else None
        for it in (model.spec.template, model.spec.source)
    )
    options: dict[str, Any] = {}
    # Where the tokenizer is a stand-in or a guess, a difference in ids would be ours.
    if model.stand_in or (source and not splits_as_exported(read_gguf(source))):
        options["compare_ids"] = False
    if not (choice.url or choice.file) and (export := template or source):
        options["gguf"] = portable_path(export)
    return options
