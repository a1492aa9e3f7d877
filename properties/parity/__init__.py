"""A serving engine builds the prompt that the model was trained on."""

from titofuzz.properties.parity import check

__all__ = ["check"]
