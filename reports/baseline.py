"""The baseline file."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from titofuzz.data.baseline import FORMAT, Baseline
from titofuzz.errors import UsageError
from titofuzz.reports.files import write_atomically
from titofuzz.reports.json_report import read_stored

DEFAULT_BASELINE = Path("titofuzz-baseline.json")
_ON_ONE_LINE = ("case", "twin")


def existing_baseline(path: Path) -> Path:
    """For a path that was typed, where a slip should not pass for an empty baseline."""
    if not path.exists():
        raise UsageError(f"there is no baseline {path}; `titofuzz baseline REPORT --baseline {path}` makes one")
    return path


def read_baseline(path: Path) -> Baseline:
    """A file that is not there yet knows nothing."""
    return read_stored(path, Baseline, "baseline", FORMAT) if path.exists() else Baseline(FORMAT, {}, {})


def write_baseline(baseline: Baseline, path: Path) -> None:
    """Sorted, and in ASCII so that a reviewer sees invisible characters. Cases keep their key order, which matters."""
    content = asdict(baseline)
    content["versions"], content["models"] = (dict(sorted(content[key].items())) for key in ("versions", "models"))
    for model in content["models"].values():
        model["checked"].sort()
        model["findings"].sort(key=lambda finding: finding["id"])
    write_atomically(path, _layout(content) + "\n")


def _layout(value: Any, indent: str = "") -> str:
    """As `json.dumps(indent=2)`, but a conversation or a list of names takes one line and not forty."""
    inner = indent + "  "
    if value and isinstance(value, dict):
        members = (
            f"{inner}{json.dumps(key)}: "
            + (json.dumps(it) if key in _ON_ONE_LINE and "kind" in value else _layout(it, inner))
            for key, it in value.items()
        )
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    if value and isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _layout(it, inner) for it in value) + f"\n{indent}]"
    return json.dumps(value)
