"""Token in, token out: a rollout trains on exactly the ids that were sampled."""

# The order here is the order of the matrix.
# isort: off
from titofuzz.properties.tito import tool_delta as tool_delta
from titofuzz.properties.tito import rollout as rollout
