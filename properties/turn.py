"""TEMPORARY: old homes of names, until their last importer has moved."""

from titofuzz.data.sequences import first_of as first_of
from titofuzz.properties.preconditions import lacks_replies as lacks_replies
from titofuzz.properties.preconditions import lacks_text as lacks_text
from titofuzz.properties.trial import Turn as Turn
