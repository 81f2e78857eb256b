"""Solves continuous-time Markov chains, with bounds that are proved.

>>> import ctmc_solver
>>> ctmc_solver.steady_state([[-1, 1], [3, -3]]).distribution.round(6)
array([0.75, 0.25])

Every function takes the keywords of `Options`. Notices go to the logger "ctmc_solver".
"""

from ._native import VERSION as __version__
from .analyses import Description, absorption, check, export, generate, info, passage, steady_state, transient
from .chain import Chain, Options, load
from .errors import Error, InputError, ResourceError, StoreError, TimeLimitError, UnprovedError
from .solution import Result, Solution, Stats

__all__ = [
    "Chain",
    "Description",
    "Error",
    "InputError",
    "Options",
    "ResourceError",
    "Result",
    "Solution",
    "Stats",
    "StoreError",
    "TimeLimitError",
    "UnprovedError",
    "__version__",
    "absorption",
    "check",
    "export",
    "generate",
    "info",
    "load",
    "passage",
    "steady_state",
    "transient",
]
