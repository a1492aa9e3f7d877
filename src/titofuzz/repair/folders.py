"""The folder that `fix` writes: made and tested in a scratch place, and then moved to where it was asked for."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from titofuzz.errors import LoadError, UsageError
from titofuzz.models.files import read_json
from titofuzz.models.hub import TOKENIZER_FILE
from titofuzz.repair.config import DROP, TOKENIZER_CONFIG, as_json, put
from titofuzz.reports.files import check_writable, replacing, write_atomically

RESPONSE_TEMPLATE = "response_template.json"
_MANIFEST = ".titofuzz-fix.json"
"""What an earlier run wrote, with hashes. Only those files may be replaced."""
_CODE = ("tokenization_*.py", "configuration_*.py", "*processing_*.py", "*.tiktoken")


def template_file(name: str) -> str:
    return "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"


def stage(folder: Path, origin: Path | None, templates: Mapping[str, str]) -> None:
    """The files of a model but its weights, with these templates. For a bare template there is no `origin`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if origin:
        for path in {*_model_files(origin), *(it for pattern in _CODE for it in origin.glob(pattern))}:
            if "chat_template" not in path.relative_to(origin).as_posix() and path.name != RESPONSE_TEMPLATE:
                shutil.copyfile(path, folder / path.name)
        put(folder / TOKENIZER_CONFIG, ("chat_template",), DROP)
        put(folder / "processor_config.json", ("chat_template",), DROP)
    for name, text in templates.items():
        if PurePosixPath(name).name != name or "\\" in name:
            raise LoadError(f"the template's name {name!r} cannot be a file's name")
        write_atomically(folder / template_file(name), text)


def add_parser(folder: Path, template: dict[str, Any], has_tokenizer: bool) -> None:
    """Transformers reads it from the tokenizer's config. The file of its own is for `--parser` and other tools."""
    write_atomically(folder / RESPONSE_TEMPLATE, as_json(template))
    if has_tokenizer:
        put(folder / TOKENIZER_CONFIG, ("response_template",), template)


def target_of(out: Path, name: str) -> Path:
    """For one of several models."""
    parts = [part for part in PurePosixPath(name).parts if part not in ("/", "..")]
    return out.joinpath(*(parts[:-1] if len(parts) > 1 and parts[-1] == "chat_template" else parts))


def check_target(target: Path, inputs: Iterable[Path]) -> None:
    """Refuses a folder in which writing would touch an input, or replace a file that `fix` did not write."""
    real = Path(os.path.realpath(target))
    for path in (Path(os.path.realpath(it)) for it in inputs):
        if real.is_relative_to(path) or path in (Path(os.path.realpath(it)) for it in _model_files(target)):
            raise UsageError(f"cannot write to {target}: that would change the input {path}; choose another folder")
    if target.exists() and not target.is_dir():
        raise UsageError(f"cannot write to {target}: it is a file, and the output is a folder")
    _refuse_foreign(target, _model_files(target))
    check_writable([target / _MANIFEST])


def publish(staged: Path, target: Path) -> None:
    files = {it.relative_to(staged).as_posix(): it for it in sorted(staged.rglob("*")) if it.is_file()}
    hashes = {name: _digest(path) for name, path in files.items()}
    _refuse_foreign(target, [*_model_files(target), *(target / name for name in files)])
    stale = [path for path in _model_files(target) if path.relative_to(target).as_posix() not in files]
    # Both versions of each file are listed while they are swapped, so that a run that is cut short can be repeated.
    earlier = _written(target)
    both = {name: [*earlier.get(name, []), *[hashes.get(name)] * (name in hashes)] for name in {*earlier, *hashes}}
    write_atomically(target / _MANIFEST, as_json(both))
    for name, path in files.items():
        with path.open("rb") as source, replacing(target / name) as file:
            shutil.copyfileobj(source, file)
    for path in stale:
        path.unlink()
    write_atomically(target / _MANIFEST, as_json({name: [digest] for name, digest in hashes.items()}))


def _model_files(folder: Path) -> list[Path]:
    paths = [*folder.glob("*"), *folder.glob("additional_chat_templates/*")]
    names = ((path, path.relative_to(folder).as_posix()) for path in sorted(paths))
    return [path for path, name in names if TOKENIZER_FILE.fullmatch(name) or name == RESPONSE_TEMPLATE]


def _refuse_foreign(target: Path, paths: Iterable[Path]) -> None:
    written = _written(target)
    for path in filter(os.path.lexists, paths):
        name = path.relative_to(target).as_posix()
        if path.is_symlink() or not path.is_file() or _digest(path) not in written.get(name, ()):
            how = "has been changed since `fix` wrote it" if name in written else "was not written by `fix`"
            raise UsageError(f"will not replace {path}, which {how}; move it, or choose another folder")


def _written(target: Path) -> dict[str, list[str]]:
    return {name: hashes for name, hashes in read_json(target / _MANIFEST).items() if isinstance(hashes, list)}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
