"""Errors that reach users as one line, without a traceback."""


class TitofuzzError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class UsageError(TitofuzzError):
    """A bad option or input file."""


class LoadError(TitofuzzError):
    """One model cannot be loaded. The others still run."""


class UnreachableError(LoadError):
    """The hub did not hand the model over."""


class WithheldError(UnreachableError):
    """The hub denies access, or this machine is offline. An optional model is skipped for these reasons alone."""


class LimitError(TitofuzzError):
    """A template or an input went past a stated limit."""


def first_line(error: BaseException, width: int = 300) -> str:
    """A library's message, cut to what fits in a one-line reason."""
    lines = str(error).strip().splitlines()
    return lines[0][:width] if lines else type(error).__name__
