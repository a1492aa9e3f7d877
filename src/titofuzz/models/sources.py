"""From what a user types to zoo entries."""

import os
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from titofuzz.data.spec import ModelSpec
from titofuzz.models.gguf_file import first_shard

BUILTIN = "builtin:"
_BUILTIN_FOLDER = Path(__file__).parent / "builtin"
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".gguf")
_MODEL_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "tekken.json")
_OWNER = re.compile(r"\w[\w.-]*")


def builtin_models() -> list[ModelSpec]:
    return [ModelSpec(folder.name, BUILTIN + folder.name) for folder in sorted(_BUILTIN_FOLDER.iterdir())]


def is_template_file(path: Path) -> bool:
    return path.suffix.lower() in _TEMPLATE_SUFFIXES


def local_path(source: str) -> Path | None:
    """None for a hub id. A path that does not exist is still a path if it could not be a hub id."""
    if source.startswith(BUILTIN):
        return _BUILTIN_FOLDER / source.removeprefix(BUILTIN)
    path = Path(os.path.expanduser(source))
    return path.absolute() if path.exists() or not could_be_hub_id(source, Path()) else None


def could_be_hub_id(source: str, base: Path) -> bool:
    """OWNER/NAME, or OWNER/NAME/SUBFOLDER unless OWNER is a folder in `base`: that would be a mistyped path."""
    owner, *rest = source.partition("@")[0].split("/")
    if not _OWNER.fullmatch(owner) or not rest or is_template_file(Path(source)):
        return False
    return len(rest) == 1 or not (base / owner).exists()


def resolve(source: str) -> ModelSpec:
    """The entry for one model."""
    path = local_path(source)
    if source.startswith(BUILTIN):
        return ModelSpec(source.removeprefix(BUILTIN), source)
    if path is not None and (path.exists() or "@" not in source):
        return ModelSpec(path.stem if is_template_file(path) else Path(os.path.realpath(path)).name, str(path))
    location, _, revision = source.partition("@")
    parts = location.rstrip("/").split("/")
    if path is not None:
        return ModelSpec(source, location, revision or None)
    return ModelSpec(source, "/".join(parts[:2]), revision or None, subfolder="/".join(parts[2:]) or None)


def is_collection(source: str) -> bool:
    """Whether it is a folder of models, and not one model."""
    path = local_path(source)
    return path is not None and path.is_dir() and not is_model(path)


def expand(source: str) -> list[ModelSpec]:
    """The entries for a model, or for a folder of models and templates at any depth."""
    path = local_path(source)
    found = _models_under(path) if path and is_collection(source) else []
    return [resolve(str(entry)) for entry in found] or [resolve(source)]


def with_distinct_names(specs: list[ModelSpec]) -> list[ModelSpec]:
    """Drops repeated entries, and names namesakes by as much of their path as tells them apart."""
    specs = list({repr(spec): spec for spec in specs}.values())
    for depth in range(2, max((len(Path(spec.source).parts) for spec in specs), default=0) + 2):
        counts = Counter(spec.name for spec in specs)
        if len(counts) == len(specs):
            break
        specs = [_qualified(spec, depth) if counts[spec.name] > 1 else spec for spec in specs]
    return specs


def _qualified(spec: ModelSpec, depth: int) -> ModelSpec:
    path = Path(spec.source)
    shown = path.with_suffix("") if is_template_file(path) and depth <= len(path.parts) else path
    return replace(spec, name="/".join(shown.parts[-depth:]))


def is_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MODEL_FILES)


def _models_under(folder: Path, depth: int = 4) -> list[Path]:
    found: list[Path] = []
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            found += [entry] if is_model(entry) else _models_under(entry, depth - 1) if depth else []
        elif is_template_file(entry) and (first_shard(entry) == entry or not first_shard(entry).exists()):
            found.append(entry)
    return found
