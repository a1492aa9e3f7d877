"""The options that name a user's own code. A report records them, but only the user can have them run."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from titofuzz.data.engine_choice import brings_parser, without_credentials
from titofuzz.data.paths import portable_path
from titofuzz.data.spec import ModelSpec
from titofuzz.plugins import import_paths

SUBJECTS = {"bridge": "rollout", "mask": "mask", "parser": "call-roundtrip", "engine": "parity"}
"""Each key of a zoo entry that chooses code under test, with the property that calls it."""


def subjects_of(spec: ModelSpec) -> dict[str, str]:
    """What the entry chooses, as it would be typed."""
    return {key: as_typed(choice) for key in SUBJECTS if (choice := getattr(spec, key, None))}


def is_called_by(property: str, key: str, spec: ModelSpec) -> bool:
    """Whether the property calls what the entry chooses under this key."""
    lends_parser = key == "engine" and brings_parser(spec.engine) and not spec.parser
    return property == SUBJECTS[key] or (lends_parser and property == SUBJECTS["parser"])


def as_typed(choice: Any) -> str:
    if callable(choice):
        return f"{choice.__module__}:{getattr(choice, '__qualname__', type(choice).__name__)}"
    if os.path.isabs(choice):
        return portable_path(choice)
    name, _, file = choice.partition("=")
    return f"{name}={portable_path(file)}" if os.path.isabs(file) else without_credentials(str(choice))


def is_own_code(choice: str) -> bool:
    """MODULE:FUNCTION or a URL, as against the name of something that titofuzz ships."""
    return ":" in choice


def replay_options(spec: ModelSpec, property: str, check: Callable[..., Any]) -> list[str]:
    """What lets `titofuzz replay` run a cell again. `check` is the property's function."""
    functions = [] if check.__module__.startswith("titofuzz.") else [check]
    options = [f"--plugin={it.__module__}" for it in functions]
    for key, choice in subjects_of(spec).items():
        if is_called_by(property, key, spec) and is_own_code(choice):
            options.append(f"--{key}={choice}")
            functions += filter(callable, [getattr(spec, key)])
    folders = (Path(it) for it in import_paths(functions)) if options else ()
    return options + [f"--import-from={portable_path(it)}" for it in folders if it != Path.cwd()]


def has_subject(spec: ModelSpec) -> bool:
    """Whether somebody else's code is under test."""
    return any(getattr(spec, key) for key in SUBJECTS)
