"""Different conversations give different ids."""

# The order here is the order of the matrix.
# isort: off
from titofuzz.properties.injectivity import unforgeable as unforgeable
from titofuzz.properties.injectivity import lossless as lossless
