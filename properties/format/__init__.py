"""The render is sound in itself."""

# The order here is the order of the matrix.
# isort: off
from titofuzz.properties.format import renders as renders
from titofuzz.properties.format import well_formed as well_formed
from titofuzz.properties.format import deterministic as deterministic
from titofuzz.properties.format import tokenizer_config as tokenizer_config
