"""Derives the inverse of a chat template, as a `response_template` that transformers' `parse_response` runs."""

from titofuzz.format.response_template.derivation import Derived, NoParser, derive

__all__ = ["Derived", "NoParser", "derive"]
