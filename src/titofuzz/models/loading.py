"""From a zoo entry to a model. Nothing here reads weights or runs a repository's code."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from titofuzz.data.paths import portable_path
from titofuzz.data.spec import ModelSpec
from titofuzz.errors import LimitError, LoadError, first_line
from titofuzz.limits import PATIENCE_SECONDS, TimeIsUp, interrupted_after
from titofuzz.models.files import raise_for_damaged_file, read_json, read_text, refuse_lfs_pointer, template_files
from titofuzz.models.gguf_file import GgufFile, read_gguf, read_gguf_templates
from titofuzz.models.gguf_tokenizer import build_tokenizer, can_build_tokenizer, tokenizer_source
from titofuzz.models.model import Model, Origin
from titofuzz.models.sources import BUILTIN, builtin_models, is_model, is_template_file, local_path, resolve
from titofuzz.models.stand_in import stand_in_markers, stand_in_source, stand_in_tokenizer
from titofuzz.models.template import Template, compile_templates

_PROCESSOR_TEMPLATE = "chat_template.json"


def load_model(
    source: ModelSpec | str | Path,
    on_fetched: Callable[[], None] = lambda: None,
    on_located: Callable[[Path], None] = lambda _: None,
) -> Model:
    """Load a hub id, a folder, a template file or a built-in model into this process.

    A template that runs away raises `LimitError`, but there is no limit on memory.
    `on_fetched` is called when the waiting on disk and network is over, and the template is about to be compiled.
    `on_located` is given the folder of a tokenizer before that is loaded.
    """
    spec = source if isinstance(source, ModelSpec) else resolve(str(source))
    if spec.problem:
        raise LoadError(spec.problem)
    path = local_path(spec.source)
    if path is not None and not path.exists():
        if spec.source.startswith(BUILTIN):
            raise LoadError(f"no such built-in model; there are {', '.join(it.name for it in builtin_models())}")
        raise LoadError(f"no such file or folder: {spec.source}")
    build = _read_bare(spec, path) if path and path.is_file() else _read_folder(spec, path, on_located)
    on_fetched()
    try:
        with interrupted_after(PATIENCE_SECONDS):
            return build()
    except TimeIsUp as passed:
        raise LimitError(f"the template was stopped after {passed} without finishing") from None


def _read_folder(spec: ModelSpec, path: Path | None, on_located: Callable[[Path], None]) -> Callable[[], Model]:
    from titofuzz.models import hub

    root = path or hub.download(spec)
    folder, revision = root / (spec.subfolder or ""), None if path else root.name
    on_located(folder)
    tokenizer, script = _load_tokenizer(spec, root, revision)
    script += _choose_template(tokenizer, spec.template)
    for file in () if spec.template else template_files(folder):
        refuse_lfs_pointer(file)
    origin = Origin(folder, revision, declared_stops=declared_stops_in(folder), script=script)
    # AutoTokenizer does not fetch this file, so a cache that it filled says nothing of where generation stops.
    is_absent = revision and not (folder / hub.GENERATION_CONFIG).exists()
    if is_absent and not hub.is_known_to_lack(spec, root.name, hub.GENERATION_CONFIG):
        origin = replace(origin, stops_unknown=True)
    return lambda: Model(tokenizer, spec, origin, _compiled(tokenizer, _template_name(spec, folder)))


def _template_name(spec: ModelSpec, folder: Path) -> str:
    """Where the template came from."""
    own = [*(file.name for file in template_files(folder)), *(it.name for it in folder.glob(_PROCESSOR_TEMPLATE))]
    return Path(spec.template).name if spec.template else " or ".join(own) or "tokenizer_config.json"


def _compiled(tokenizer: Any, file_name: str) -> dict[str, Template]:
    try:
        return compile_templates(tokenizer.chat_template)
    except LoadError as error:
        raise LoadError(f"{file_name}: {error}" if tokenizer.chat_template is not None else str(error)) from None


def _read_bare(spec: ModelSpec, path: Path) -> Callable[[], Model]:
    if not is_template_file(path):
        raise LoadError(f"{path.name} is not a .jinja or .gguf file; for a tokenizer, give its folder")
    refuse_lfs_pointer(path)
    if path.suffix.lower() == ".gguf" and can_build_tokenizer(file := read_gguf(path)):
        return _read_gguf(spec, file)
    draft = stand_in_tokenizer([])
    script = _choose_template(draft, str(path)) + _choose_template(draft, spec.template)

    def build() -> Model:
        templates = compile_templates(draft.chat_template)
        markers = stand_in_markers(draft, templates, spec.kwargs)
        tokenizer = stand_in_tokenizer(markers)
        tokenizer.chat_template = draft.chat_template
        return Model(tokenizer, spec, Origin(stand_in=True, script=stand_in_source(markers) + script), templates)

    return build


def _read_gguf(spec: ModelSpec, file: GgufFile) -> Callable[[], Model]:
    tokenizer, script = build_tokenizer(file), tokenizer_source(file.path)
    if not (spec.template and Path(spec.template).is_file()):
        tokenizer.chat_template = file.templates
        script += f"tokenizer.chat_template = {tokenizer.chat_template!r}\n"
    script += _choose_template(tokenizer, spec.template)
    return lambda: Model(tokenizer, spec, Origin(declared_stops=file.stop_ids, script=script))


def _load_tokenizer(spec: ModelSpec, root: Path, revision: str | None) -> tuple[Any, str]:
    """The tokenizer, and the source of a script that loads it the same way."""
    import transformers

    folder = root / (spec.subfolder or "")
    if not is_model(folder) and not any(folder.glob("vocab.*")):
        where = f"its subfolder {spec.subfolder}" if spec.subfolder else "it"
        raise LoadError(f"{where} holds no tokenizer files and no .jinja templates")
    place = {key: value for key, value in (("revision", revision), ("subfolder", spec.subfolder)) if value}
    remote_code = "AutoTokenizer" in read_json(folder / "tokenizer_config.json").get("auto_map", ())
    loader = "TokenizersBackend" if remote_code and (folder / "tokenizer.json").exists() else "AutoTokenizer"
    options: dict[str, Any] = place | ({"trust_remote_code": False} if loader == "AutoTokenizer" else {})
    if (folder / "tekken.json").exists():
        options["mistral_format"] = False
    # The name can decide the class, but by name a repository without config.json reads as not yet downloaded.
    location = spec.source if revision and (folder / "config.json").exists() else str(root)
    try:
        tokenizer = getattr(transformers, loader).from_pretrained(location, local_files_only=True, **options)
    except BaseException as error:  # A damaged tokenizer.json can make Rust panic, which is not an Exception.
        if isinstance(error, KeyboardInterrupt | SystemExit):
            raise
        raise_for_damaged_file(folder)
        vocabularies = (
            [] if (folder / "tokenizer.json").exists() else [*folder.glob("*.model*"), *folder.glob("tekken.json")]
        )
        files = vocabularies[0].name if vocabularies else "its tokenizer files"
        raise LoadError(f"transformers cannot load {files}: {type(error).__name__}: {first_line(error)}") from None
    if not getattr(tokenizer, "is_fast", False):
        raise LoadError("it has no tokenizer.json, and transformers cannot convert its tokenizer to one")

    imports, name = [f"from transformers import {loader}"], repr(spec.source) if revision else _path_source(root)
    if spec.source.startswith(BUILTIN):
        imports.insert(0, "from importlib.resources import files\n")
        name = f"files('titofuzz') / 'models/builtin/{root.name}'"
    lines = [f"tokenizer = {loader}.from_pretrained({name}{_keywords(options)})"]
    # Only processors read this file, but it is all that many multimodal models have.
    if tokenizer.chat_template is None and (folder / _PROCESSOR_TEMPLATE).exists():
        tokenizer.chat_template = _template_in_json(folder / _PROCESSOR_TEMPLATE)
        imports += ["from transformers.utils import cached_file"]
        imports.insert(0, "import json\n")
        lines += [
            f"file = cached_file({name}, {_PROCESSOR_TEMPLATE!r}{_keywords(place)})",
            "tokenizer.chat_template = json.load(open(file, 'rb'))['chat_template']",
        ]
    return tokenizer, "\n".join([*imports, "", *lines, ""])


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
    refuse_lfs_pointer(path)
    if reader := {".gguf": read_gguf_templates, ".json": _template_in_json}.get(path.suffix.lower()):
        tokenizer.chat_template = reader(path)
        return f"tokenizer.chat_template = {tokenizer.chat_template!r}\n"
    # In a model's own file, transformers takes a byte-order mark for part of the template. So it has to show.
    path = path.absolute()
    is_own = any(is_model(folder) and path in template_files(folder) for folder in path.parents[:2])
    encoding = "utf-8" if is_own else "utf-8-sig"
    tokenizer.chat_template = read_text(path, encoding)
    return f"tokenizer.chat_template = open({_path_source(path)}, encoding={encoding!r}).read()\n"


def _template_in_json(path: Path) -> str:
    template = read_json(path).get("chat_template")
    if not isinstance(template, str):
        raise LoadError(f'{path.name} should hold the template as a string under "chat_template"')
    return template


def _path_source(path: Path) -> str:
    """Scripts go into bug reports, so they do not spell out where on this machine a file is."""
    portable = portable_path(path)
    return f"__import__('os').path.expanduser({portable!r})" if portable.startswith("~") else repr(portable)


def _keywords(options: dict[str, Any]) -> str:
    return "".join(f", {key}={value!r}" for key, value in options.items())


def declared_stops_in(folder: Path) -> list[int]:
    """`generate` reads generation_config.json, and config.json only where that gives no stop."""
    config = read_json(folder / "config.json")
    for source in (read_json(folder / "generation_config.json"), config, config.get("text_config") or {}):
        declared = source.get("eos_token_id")
        if declared is not None:
            ids = declared if isinstance(declared, list) else [declared]
            if not all(type(id) is int for id in ids):
                raise LoadError(f"eos_token_id should be an id or a list of ids, not {declared!r}")
            return ids
    return []
