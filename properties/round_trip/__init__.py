"""What goes into the ids comes back out."""

# The order here is the order of the matrix.
# isort: off
from titofuzz.properties.round_trip import text as text
from titofuzz.properties.round_trip import messages as messages
from titofuzz.properties.round_trip import calls as calls
from titofuzz.properties.round_trip import samples as samples
