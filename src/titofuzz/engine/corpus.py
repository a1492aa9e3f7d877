"""Keeps the cases that reached new branches, from one run to the next."""

__lazy_modules__ = ["pydantic"]  # Most runs have no corpus.

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from titofuzz.data.case import Case
from titofuzz.reports.files import write_atomically

_MAX_CASES = 1_000


def read_corpus(folder: str, model: str) -> list[Case]:
    """A corpus is only a cache, so one that is missing or damaged is an empty one."""
    try:
        return TypeAdapter(list[Case]).validate_json(_file(folder, model).read_bytes())
    except (OSError, ValidationError):
        return []


def write_corpus(folder: str, model: str, cases: list[Case]) -> None:
    write_atomically(_file(folder, model), json.dumps([asdict(case) for case in cases[-_MAX_CASES:]]))


def _file(folder: str, model: str) -> Path:
    return Path(folder) / f"{hashlib.sha256(model.encode(errors='surrogatepass')).hexdigest()[:16]}.json"
