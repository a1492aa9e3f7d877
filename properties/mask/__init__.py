"""Training covers each reply through its stop token, and nothing else."""

# The order here is the order of the matrix.
# isort: off
from titofuzz.properties.mask import loss_mask as loss_mask
from titofuzz.properties.mask import stop_token as stop_token
