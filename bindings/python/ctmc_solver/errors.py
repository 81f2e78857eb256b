"""What can go wrong, beside the `OSError` of a file that cannot be read or written."""

from __future__ import annotations

from .solution import Solution


class Error(Exception):
    """The base of this package's errors."""


class InputError(Error, ValueError):
    """A model, matrix, property or option is wrong."""


class StoreError(Error):
    """A store is damaged."""


class ResourceError(Error, MemoryError):
    """The job needs more memory or disk than it may use."""


class TimeLimitError(Error, TimeoutError):
    """The time limit passed before there were any bounds."""


class UnprovedError(Error, ArithmeticError):
    """The bounds are wider than the precision allows. Those of `best` hold all the same."""

    best: Solution
