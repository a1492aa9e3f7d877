"""How a loop says that it starts a new sample."""


class Fork(list[int]):
    """A prompt that does not continue the ids so far. The loop trains on those apart, and on none of these."""
