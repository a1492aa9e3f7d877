"""A conversation that grows keeps the ids it had."""

# The order here is the order of the matrix.
# isort: off
from titofuzz.properties.prefix import history as history
from titofuzz.properties.prefix import prompt as prompt
