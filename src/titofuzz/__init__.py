"""Finds the smallest conversation that breaks a chat template, a tokenizer, or the training code built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from titofuzz.api import check, violations
    from titofuzz.audit.viewing import show
    from titofuzz.data.case import Case
    from titofuzz.data.finding import Finding
    from titofuzz.data.report import Report, Result
    from titofuzz.data.spec import ModelSpec
    from titofuzz.errors import TitofuzzError
    from titofuzz.loops.fork import Fork
    from titofuzz.models.loading import load_model
    from titofuzz.models.model import Model
    from titofuzz.properties import HELD, Fault, Trial, Violation, register_property
    from titofuzz.properties.tito.machine import rollout_machine
    from titofuzz.remedies.bridging import bridge
    from titofuzz.remedies.encoding import encode
    from titofuzz.remedies.errors import RemedyError, RewriteError
    from titofuzz.remedies.masking import assistant_mask, turn_samples

# Imported on first use: pytest loads this package in every project where it is installed.
_HOMES = {
    "api": ["check", "violations"],
    "audit.viewing": ["show"],
    "data.case": ["Case"],
    "data.finding": ["Finding"],
    "data.report": ["Report", "Result"],
    "data.spec": ["ModelSpec"],
    "errors": ["TitofuzzError"],
    "loops.fork": ["Fork"],
    "models.loading": ["load_model"],
    "models.model": ["Model"],
    "properties": ["HELD", "Fault", "Trial", "Violation", "register_property"],
    "properties.tito.machine": ["rollout_machine"],
    "remedies.bridging": ["bridge"],
    "remedies.encoding": ["encode"],
    "remedies.errors": ["RemedyError", "RewriteError"],
    "remedies.masking": ["assistant_mask", "turn_samples"],
}

__all__ = [
    "HELD",
    "Case",
    "Fault",
    "Finding",
    "Fork",
    "Model",
    "ModelSpec",
    "RemedyError",
    "Report",
    "Result",
    "RewriteError",
    "TitofuzzError",
    "Trial",
    "Violation",
    "assistant_mask",
    "bridge",
    "check",
    "encode",
    "load_model",
    "register_property",
    "rollout_machine",
    "show",
    "turn_samples",
    "violations",
]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"titofuzz.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'titofuzz' has no attribute {name!r}")
