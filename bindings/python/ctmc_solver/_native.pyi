import os
from collections.abc import Callable
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

__all__ = ["VERSION", "Chain", "Distribution", "Job"]

_Path: TypeAlias = str | os.PathLike[str]
_Values: TypeAlias = NDArray[np.float64]
_Pairs: TypeAlias = list[tuple[str, str]]
_Additions: TypeAlias = tuple[str | _Values | None, list[tuple[str, _Values]], list[tuple[str, _Values]]]
_Indices: TypeAlias = NDArray[np.int32 | np.int64]
_Compressed: TypeAlias = tuple[bool, tuple[_Indices, _Indices], _Values]
_Wanted: TypeAlias = tuple[list[str] | None, bool]
_Row: TypeAlias = tuple[str, float | None, float | tuple[float, float] | bool | None, float, float, list[str] | None]
_Figures: TypeAlias = tuple[str, int, float, float, int]
_Answer: TypeAlias = tuple[int | None, int | None, list[_Row], _Figures, list[Distribution], str | None]

VERSION: str

@final
class Job:
    def __new__(
        cls,
        notice: Callable[[str], object],
        *,
        precision: float | None = None,
        method: str | None = None,
        threads: int | None = None,
        memory: int | str | None = None,
        scratch: _Path | None = None,
        time_limit: float | None = None,
        progress: Callable[[str, float | None], object] | None = None,
    ) -> Job: ...

@final
class Distribution:
    def total_error(self) -> float: ...
    def read(self, variable: str | None, start: int, stop: int) -> _Values: ...

@final
class Chain:
    @staticmethod
    def from_file(job: Job, path: _Path, constants: _Pairs, additions: _Additions) -> Chain: ...
    @staticmethod
    def from_matrix(job: Job, matrix: _Compressed, additions: _Additions) -> Chain: ...
    @staticmethod
    def model_constants(file: _Path, constants: _Pairs) -> _Pairs: ...
    def has_measures(self) -> bool: ...
    def steady_state(self, job: Job, wanted: _Wanted) -> _Answer: ...
    def absorption(self, job: Job, wanted: _Wanted) -> _Answer: ...
    def transient(self, job: Job, times: list[float], cumulative: bool, wanted: _Wanted) -> _Answer: ...
    def passage(self, job: Job, target: str, times: list[float], levels: list[float]) -> _Answer: ...
    def check(self, job: Job, file: _Path | None, selected: list[str], constants: _Pairs) -> _Answer: ...
    def describe(self, job: Job) -> tuple[str, str, list[str], list[str], list[str]]: ...
    def save(self, job: Job, path: _Path) -> None: ...
    def export(self, job: Job, path: _Path) -> None: ...
