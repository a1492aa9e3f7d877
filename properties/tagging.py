"""TEMPORARY: until its last importer has moved."""

from titofuzz.format.marks import MARK

TAG = MARK
