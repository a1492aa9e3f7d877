"""Reads `zoo.toml`."""

import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from titofuzz.data.answer import USES_OF
from titofuzz.data.engine_choice import parse_engine
from titofuzz.data.parser_choice import is_parser_file
from titofuzz.data.spec import ModelSpec
from titofuzz.errors import UsageError
from titofuzz.models.sources import BUILTIN, could_be_hub_id, expand, is_template_file, resolve, with_distinct_names

ZOO_FILE = "zoo.toml"
_ENTRY_KEYS = [field.name for field in fields(ModelSpec) if field.name not in ("name", "problem")]
_ENTRY = TypeAdapter(ModelSpec)
_TOP_KEYS = ["models", "defaults", "baseline", "plugins"]


@dataclass(frozen=True)
class Zoo:
    path: Path
    models: list[ModelSpec]
    baseline: Path | None
    plugins: list[str]
    """Modules that register properties."""


def read_zoo(path: Path) -> Zoo:
    """Paths in the file are relative to it. A wrong entry becomes an unchecked model; a wrong file is an error."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
    entries, defaults = table.get("models"), table.get("defaults", {})
    baseline, plugins = table.get("baseline"), table.get("plugins", [])
    problem = _unknown_key(table, _TOP_KEYS)
    if not problem and not (entries and isinstance(entries, dict)):
        problem = 'it lists no models; add a table such as [models.NAME] with source = "…"'
    if not (isinstance(defaults, dict) and isinstance(baseline, str | None) and isinstance(plugins, list)):
        problem = "defaults should be a table, baseline a path and plugins a list of modules"
    if problem or entries is None:
        raise UsageError(f"{path}: {problem}")
    models = [spec for name, entry in entries.items() for spec in _entry(name, entry, defaults, path)]
    baseline_path = path.parent / baseline if baseline else None
    return Zoo(path, with_distinct_names(models), baseline_path, [str(plugin) for plugin in plugins])


def expand_uses(names: Iterable[str]) -> tuple[Any, ...]:
    """`tools` stands for two uses. A name that is no use is left for the caller to refuse."""
    return tuple(dict.fromkeys(use for name in names for use in USES_OF.get(name.lower(), (name,))))


def with_keys(spec: ModelSpec, keys: dict[str, Any]) -> ModelSpec:
    """The entry with these keys set, which are checked as those in a file are."""
    if problem := _unknown_key(keys, _ENTRY_KEYS):
        raise UsageError(problem)
    try:
        return _validated(vars(spec) | keys)
    except ValidationError as error:
        raise UsageError(_complaint(error)) from None


def _validated(keys: dict[str, Any]) -> ModelSpec:
    if isinstance(uses := keys.get("uses"), list | tuple):
        keys = keys | {"uses": list(expand_uses(map(str, uses)))}
    return _ENTRY.validate_python(keys)


def _complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{first['loc'][0]}: {first['msg']}"


def _entry(name: str, entry: Any, defaults: dict[str, Any], path: Path) -> list[ModelSpec]:
    entry = defaults | (entry if isinstance(entry, dict) else {"source": entry})
    problem = _unknown_key(entry, _ENTRY_KEYS)
    if problem and any(isinstance(value, dict) and "source" in value for value in entry.values()):
        problem = 'a name with a dot needs quotes, as in [models."name.1"]'
    if not problem and not str(entry.get("source", "?")).strip():
        problem = "source is empty"
    if not problem:
        try:
            return _located(_validated({**entry, "name": name}), path.parent)
        except ValidationError as error:
            problem = _complaint(error)
        except UsageError as error:
            problem = f"engine: {error}"
    return [ModelSpec(name, str(entry.get("source", "")), problem=f"{path.name}, [models.{name}]: {problem}")]


def _located(spec: ModelSpec, folder: Path) -> list[ModelSpec]:
    def beside(text: str) -> str:
        path = folder / os.path.expanduser(text)
        is_nested = text.count("/") > 1 and not could_be_hub_id(text, folder)
        is_path = path.exists() or text.startswith(".") or is_nested or is_template_file(path)
        return str(path.absolute()) if is_path and not text.startswith(BUILTIN) else text

    if isinstance(spec.engine, str) and (engine := parse_engine(spec.engine)).file:
        spec = replace(spec, engine=f"{engine.name}={beside(engine.file)}")
    if isinstance(spec.parser, str) and is_parser_file(spec.parser):
        spec = replace(spec, parser=str((folder / os.path.expanduser(spec.parser)).absolute()))
    source = beside(spec.source)
    found = [resolve(source)] if spec.subfolder else expand(source)
    return [
        replace(
            spec,
            name=spec.name if len(found) == 1 else each.name,
            source=each.source,
            revision=spec.revision or each.revision,
            subfolder=spec.subfolder or each.subfolder,
            template=spec.template and beside(spec.template),
        )
        for each in found
    ]


def _unknown_key(table: dict[str, Any], known: list[str]) -> str | None:
    for key in table:
        if key not in known:
            close = get_close_matches(key.lower(), known, n=1)
            advice = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
            return f"unknown key {key!r}; {advice}"
    return None
