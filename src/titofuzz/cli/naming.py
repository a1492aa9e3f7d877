"""From the names on a command line to zoo entries."""

import os
from dataclasses import replace
from pathlib import Path

from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.models.sources import builtin_models, expand, local_path
from titofuzz.models.zoo import ZOO_FILE, read_zoo


def may_name_entry(name: str) -> bool:
    """A bare word that is no file."""
    return not Path(name).exists() and not set(name) & set("/:")


def one_model(name: str, template: str | None = None) -> ModelSpec:
    entries = []
    if may_name_entry(name):
        entries = [*(read_zoo(Path(ZOO_FILE)).models if Path(ZOO_FILE).exists() else ()), *builtin_models()]
    specs = [it for it in entries if it.name == name][:1] or expand(name)
    if len(specs) > 1:
        raise UsageError(f"{name} holds {len(specs)} models or templates; name one of them")
    return with_template(specs[0], template)


def with_template(spec: ModelSpec, template: str | None) -> ModelSpec:
    """The path is made absolute, so that a report can be replayed from any folder."""
    if not template:
        return spec
    path = Path(os.path.expanduser(template))
    return replace(spec, template=str(path.absolute()) if path.is_file() else template)


def files_of(*specs: ModelSpec | None) -> list[Path]:
    """What no output may replace."""
    files: list[Path] = []
    for spec in filter(None, specs):
        if source := local_path(spec.source):
            files += [source, *source.glob("*.jinja"), *source.glob("tokenizer*"), *source.glob("*config.json")]
        files += [Path(spec.template)] if spec.template else []
    return files
