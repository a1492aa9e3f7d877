"""Finds the smallest conversation that breaks a chat template, a tokenizer, or the training code built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from titofuzz.api import check, violations
    from titofuzz.data.case import Case
    from titofuzz.data.finding import Finding
    from titofuzz.data.report import Report, Result
    from titofuzz.data.spec import ModelSpec
    from titofuzz.errors import TitofuzzError
    from titofuzz.models.loading import load_model
    from titofuzz.models.model import Model
    from titofuzz.properties import HELD, Fault, Trial, Violation, register_property

# Imported on first use: pytest loads this package in every project where it is installed.
_HOMES = {
    "api": ["check", "violations"],
    "data.case": ["Case"],
    "data.finding": ["Finding"],
    "data.report": ["Report", "Result"],
    "data.spec": ["ModelSpec"],
    "errors": ["TitofuzzError"],
    "models.loading": ["load_model"],
    "models.model": ["Model"],
    "properties": ["HELD", "Fault", "Trial", "Violation", "register_property"],
}

__all__ = [
    "HELD",
    "Case",
    "Fault",
    "Finding",
    "Model",
    "ModelSpec",
    "Report",
    "Result",
    "TitofuzzError",
    "Trial",
    "Violation",
    "check",
    "load_model",
    "register_property",
    "violations",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"titofuzz.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'titofuzz' has no attribute {name!r}")
