"""What the helpers raise rather than return wrong ids."""

from titofuzz.errors import TitofuzzError


class RemedyError(TitofuzzError, ValueError):
    """The input is malformed, the template rejects it, or there are no right ids for it."""


class RewriteError(RemedyError):
    """The template rewrites earlier turns, so no single sequence has every reply in the context it was written in."""


class DeclinedError(RemedyError):
    """Nothing can be appended to the sampled ids at this step. The message says why."""
