"""What must hold. Each folder or module is a family; importing it registers its properties."""

from titofuzz.properties import format, injectivity, mask, parity, prefix, requests, round_trip, tito
from titofuzz.properties.registry import Property, register_property, select_properties
from titofuzz.properties.trial import Scope, Trial
from titofuzz.properties.violation import HELD, Fault, Violation

__all__ = [
    "HELD",
    "Fault",
    "Property",
    "Scope",
    "Trial",
    "Violation",
    "format",
    "injectivity",
    "mask",
    "parity",
    "prefix",
    "register_property",
    "requests",
    "round_trip",
    "select_properties",
    "tito",
]
