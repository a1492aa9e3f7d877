"""Finds the smallest conversation that breaks a chat template, a tokenizer, or the training code built on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from titofuzz.api import check, violations
    from titofuzz.audit.api import audit
    from titofuzz.audit.viewing import show
    from titofuzz.data.case import Case
    from titofuzz.data.finding import Finding
    from titofuzz.data.report import Report, Result
    from titofuzz.data.spec import ModelSpec
    from titofuzz.errors import TitofuzzError
    from titofuzz.models.loading import load_model
    from titofuzz.models.model import Model
    from titofuzz.properties import HELD, Fault, Trial, Violation, register_property
    from titofuzz.properties.tito.machine import rollout_machine
    from titofuzz.repair.run import training_template
    from titofuzz.runtime.bridging import bridge
    from titofuzz.runtime.encoding import encode
    from titofuzz.runtime.errors import DeclinedError, RemedyError, RewriteError
    from titofuzz.runtime.masking import assistant_mask, turn_samples
    from titofuzz.runtime.parsing import response_template
    from titofuzz.runtime.rollout import Rollout, TrainingSample
    from titofuzz.subjects.fork import Fork

# Imported on first use: pytest loads this package in every project where it is installed.
_HOMES = {
    "api": ["check", "violations"],
    "audit.viewing": ["show"],
    "data.case": ["Case"],
    "data.finding": ["Finding"],
    "data.report": ["Report", "Result"],
    "data.spec": ["ModelSpec"],
    "errors": ["TitofuzzError"],
    "subjects.fork": ["Fork"],
    "models.loading": ["load_model"],
    "models.model": ["Model"],
    "properties": ["HELD", "Fault", "Trial", "Violation", "register_property"],
    "properties.tito.machine": ["rollout_machine"],
    "repair.run": ["training_template"],
    "runtime.bridging": ["bridge"],
    "runtime.encoding": ["encode"],
    "runtime.errors": ["DeclinedError", "RemedyError", "RewriteError"],
    "runtime.rollout": ["Rollout", "TrainingSample"],
    "runtime.masking": ["assistant_mask", "turn_samples"],
    "runtime.parsing": ["response_template"],
}

__all__ = [
    "HELD",
    "Case",
    "DeclinedError",
    "Fault",
    "Finding",
    "Fork",
    "Model",
    "ModelSpec",
    "RemedyError",
    "Report",
    "Result",
    "RewriteError",
    "Rollout",
    "TitofuzzError",
    "TrainingSample",
    "Trial",
    "Violation",
    "assistant_mask",
    "audit",
    "bridge",
    "check",
    "encode",
    "load_model",
    "register_property",
    "response_template",
    "rollout_machine",
    "show",
    "training_template",
    "turn_samples",
    "violations",
]


def __getattr__(name: str) -> Any:
    if name == "audit":  # The package, which can be called.
        return import_module("titofuzz.audit")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"titofuzz.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'titofuzz' has no attribute {name!r}")
