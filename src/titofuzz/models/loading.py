"""From a zoo entry to a model. Nothing here reads weights or runs a repository's code."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from titofuzz.data.spec import ModelSpec
from titofuzz.errors import LoadError, first_line
from titofuzz.models.gguf_file import read_gguf_templates
from titofuzz.models.hub import download
from titofuzz.models.model import Model, Origin
from titofuzz.models.sources import BUILTIN, builtin_models, is_template_file, local_path, resolve
from titofuzz.models.stand_in import stand_in_markers, stand_in_source, stand_in_tokenizer
from titofuzz.models.template import compile_templates


def load_model(source: ModelSpec | str | Path, on_fetched: Callable[[], None] = lambda: None) -> Model:
    """Load a hub id, a folder, a template file or a built-in model into this process, with no time or memory limit.

    `on_fetched` is called when the waiting on disk and network is over, and the template is about to be compiled.
    """
    spec = source if isinstance(source, ModelSpec) else resolve(str(source))
    if spec.problem:
        raise LoadError(spec.problem)
    path = local_path(spec.source)
    if path is not None and not path.exists():
        if spec.source.startswith(BUILTIN):
            raise LoadError(f"no such built-in model; there are {', '.join(it.name for it in builtin_models())}")
        raise LoadError(f"no such file or folder: {spec.source}")
    if path is not None and path.is_file():
        return _load_bare(spec, path, on_fetched)
    folder = path or download(spec.source, spec.revision)
    revision = None if path else folder.name
    tokenizer, script = _load_tokenizer(str(path or spec.source), revision, folder)
    script += _choose_template(tokenizer, spec.template)
    origin = Origin(folder, revision, declared_stops=declared_stops_in(folder), script=script)
    on_fetched()
    return Model(tokenizer, spec, origin)


def _load_bare(spec: ModelSpec, path: Path, on_fetched: Callable[[], None]) -> Model:
    if not is_template_file(path):
        raise LoadError(f"{path.name} is not a .jinja or .gguf file; for a tokenizer, give its folder")
    draft = stand_in_tokenizer([])
    script = _choose_template(draft, str(path)) + _choose_template(draft, spec.template)
    on_fetched()
    templates = compile_templates(draft.chat_template)
    markers = stand_in_markers(draft, templates, spec.kwargs)
    tokenizer = stand_in_tokenizer(markers)
    tokenizer.chat_template = draft.chat_template
    return Model(tokenizer, spec, Origin(stand_in=True, script=stand_in_source(markers) + script), templates)


def _load_tokenizer(name: str, revision: str | None, folder: Path) -> tuple[Any, str]:
    """The tokenizer, and the source of a script that loads it the same way."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    if not any(folder.glob("tokenizer*")) and not any(folder.glob("vocab.*")):
        raise LoadError("it holds no tokenizer files and no .jinja templates")
    options: dict[str, Any] = {"revision": revision} if revision else {}
    loader = AutoTokenizer
    remote_code = "AutoTokenizer" in _read_json(folder / "tokenizer_config.json").get("auto_map", ())
    if remote_code and (folder / "tokenizer.json").exists():
        loader = PreTrainedTokenizerFast
    else:
        options["trust_remote_code"] = False
    if (folder / "tekken.json").exists():
        options["mistral_format"] = False
    # The name can decide the class, but by name a repository without config.json reads as not yet downloaded.
    location = name if (folder / "config.json").exists() else str(folder)
    try:
        tokenizer = loader.from_pretrained(location, local_files_only=True, **options)
    except BaseException as error:  # A damaged tokenizer.json can make Rust panic, which is not an Exception.
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise
        _read_json(folder / "tokenizer.json")
        raise LoadError(f"its tokenizer files do not load: {type(error).__name__}: {first_line(error)}") from None
    if not getattr(tokenizer, "is_fast", False):
        raise LoadError("it has no tokenizer.json, and transformers cannot convert its tokenizer to one")
    class_name = "AutoTokenizer" if loader is AutoTokenizer else "PreTrainedTokenizerFast"
    arguments = ", ".join([repr(name), *(f"{key}={value!r}" for key, value in options.items())])
    return (
        tokenizer,
        f"from transformers import {class_name}\n\ntokenizer = {class_name}.from_pretrained({arguments})\n",
    )


def _choose_template(tokenizer: Any, choice: str | None) -> str:
    """Sets the tokenizer's template, and returns the line of a script that does the same."""
    if choice is None:
        return ""
    named = tokenizer.chat_template if isinstance(tokenizer.chat_template, dict) else {}
    path = Path(choice)
    if choice in named:
        tokenizer.chat_template = named[choice]
        return f"tokenizer.chat_template = tokenizer.chat_template[{choice!r}]\n"
    if not path.is_file():
        names = f"; the model's named templates are {', '.join(sorted(named))}" if named else ""
        raise LoadError(f"no such template file: {choice}{names}")
    if path.suffix.lower() == ".gguf":
        tokenizer.chat_template = read_gguf_templates(path)
        return f"tokenizer.chat_template = {tokenizer.chat_template!r}\n"
    tokenizer.chat_template = _read_text(path)
    return f"tokenizer.chat_template = open({str(path.resolve())!r}, encoding='utf-8-sig').read()\n"


def declared_stops_in(folder: Path) -> list[int]:
    """`generate` reads generation_config.json, and config.json only where that gives no stop."""
    config = _read_json(folder / "config.json")
    for source in (_read_json(folder / "generation_config.json"), config, config.get("text_config") or {}):
        declared = source.get("eos_token_id")
        if declared is not None:
            ids = declared if isinstance(declared, list) else [declared]
            if not all(type(id) is int for id in ids):
                raise LoadError(f"eos_token_id should be an id or a list of ids, not {declared!r}")
            return ids
    return []


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LoadError(f"{path.name} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise LoadError(f"cannot read {path.name}: {error.strerror}") from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(_read_text(path)) if path.exists() else {}
    except ValueError as error:
        raise LoadError(f"{path.name} is damaged: {error}") from None
    if not isinstance(content, dict):
        raise LoadError(f"{path.name} is damaged: it should hold a JSON object")
    return content
