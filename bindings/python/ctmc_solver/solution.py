"""What an analysis answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native


class Result(NamedTuple):
    """One result, whose true value lies from `lower` to `upper`.

    A property may also give a Boolean (None if undecided), or a pair for a range over several states.
    `trace` has the states of a CTL property's witness or counterexample.
    """

    name: str
    time: float | None
    value: float | tuple[float, float] | bool | None
    lower: float
    upper: float
    trace: list[str] | None


class Stats(NamedTuple):
    """What an analysis took."""

    method: str
    passes: int
    generate_seconds: float
    solve_seconds: float
    store_bytes: int


@dataclass(frozen=True)
class Solution:
    """The results of an analysis. `solution["name"]` is the first of that name."""

    states: int | None
    transitions: int | None
    results: list[Result]
    stats: Stats
    _distributions: list[_native.Distribution] = field(repr=False)
    _has_columns: bool = field(repr=False)

    def __getitem__(self, name: str) -> Result:
        return self._named(name)[0]

    def values(self, name: str) -> NDArray[np.float64]:
        """A measure's value at each time."""
        return np.array([result.value for result in self._named(name)], dtype=np.float64)

    @cached_property
    def distribution(self) -> NDArray[np.float64]:
        """A value for each state, in the input's order; for a sequence of times, a column for each."""
        return self.read()

    @property
    def total_error(self) -> float:
        """A proved bound on the sum of a distribution's absolute errors."""
        return max(distribution.total_error() for distribution in self._kept())

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[np.float64]:
        """The rows of `distribution` from `start` to before `stop`, without loading the others."""
        columns = [distribution.read(None, *self._span(start, stop)) for distribution in self._kept()]
        return np.array(columns).T if self._has_columns else columns[0]

    def variable(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[np.float64]:
        """A variable's value in those rows. False is 0 and true is 1."""
        return self._kept()[0].read(name, *self._span(start, stop))

    def _span(self, start: int, stop: int | None) -> tuple[int, int]:
        return slice(start, stop).indices(self.states or 0)[:2]

    def _kept(self) -> list[_native.Distribution]:
        if not self._distributions:
            raise ValueError("this analysis gave no distribution")
        return self._distributions

    def _named(self, name: str) -> list[Result]:
        found = [result for result in self.results if result.name == name]
        if not found:
            raise KeyError(name)
        return found
