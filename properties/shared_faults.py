"""Faults that properties of several families report."""

from titofuzz.properties.violation import Fault

MARKUP = Fault(
    "reasoning-markup",
    "reasoning markup in a text is interpreted, not kept",
    severity="note",
    excuse="the same text without the markup comes through",
)
NORMALIZED = Fault("normalized", "text is put into Unicode normal form C", layer="tokenizer", severity="note")
