"""Chains from matrices and files, and the settings that every call takes."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from .errors import InputError

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path: TypeAlias = str | os.PathLike[str]
Constants: TypeAlias = Mapping[str, float | bool | str]

_log = logging.getLogger("ctmc_solver")


class SparseMatrix(Protocol):
    """Any of SciPy's sparse matrices and arrays."""

    def tocsr(self) -> Any: ...


@dataclass(frozen=True)
class Chain:
    """A chain that `load` has read, to query any number of times."""

    _native: _native.Chain


Source: TypeAlias = Chain | Path | SparseMatrix | ArrayLike


class Options(TypedDict, total=False):
    """The keywords that every function takes."""

    constants: Constants
    """Values for a model's constants."""
    initial: int | str | ArrayLike
    """Where a matrix starts: a state's number or name, or a probability for each. Default: the first state."""
    rewards: Mapping[str, ArrayLike]
    """For a matrix: what each state earns per unit of time."""
    labels: Mapping[str, ArrayLike]
    """For a matrix: a Boolean for each state."""
    precision: float
    """The relative error allowed in each number; for a distribution, the sum of absolute errors. Default 1e-6."""
    method: str
    """As on the command line. Default "auto"."""
    threads: int
    """Default: all cores."""
    memory: int | str
    """A cap in bytes, or like "512M", on what the solver holds. Default: what is free."""
    scratch: Path
    """The folder for temporary files."""
    time_limit: float
    """In seconds."""
    progress: Callable[[str, float | None], object]
    """Hears the stage and the fraction of it that is done, on the calling thread. An exception cancels the job."""


def load(source: Source, **options: Unpack[Options]) -> Chain:
    """Read a chain once, for several analyses.

    `source` is a SciPy sparse or NumPy matrix of rates, with or without a generator's diagonal; the path
    of a model, a net, a matrix file or a store; or "example:NAME".
    """
    return Chain(begin(source, options)[1])


def begin(source: Source, options: Options) -> tuple[_native.Job, _native.Chain]:
    """Split the options between the job and the input, and load that."""
    settings: dict[str, Any] = dict(options)
    constants = pairs(settings.pop("constants", {}))
    initial = settings.pop("initial", None)
    if initial is not None:
        initial = str(initial) if np.ndim(initial) == 0 else _vector(initial)
    rewards, labels = (
        [(name, _vector(values)) for name, values in settings.pop(kind, {}).items()] for kind in ("rewards", "labels")
    )
    job = _native.Job(_log.warning, **settings)
    if isinstance(source, str | os.PathLike):
        return job, _native.Chain.from_file(job, source, constants, (initial, rewards, labels))
    if constants:
        raise InputError("constants can be given only with a model's file")
    if not isinstance(source, Chain):
        return job, _native.Chain.from_matrix(job, _compressed(source), (initial, rewards, labels))
    if initial is not None or rewards or labels:
        raise InputError("the initial state, rewards and labels of a loaded chain are given to `load`")
    return job, source._native


def pairs(constants: Constants) -> list[tuple[str, str]]:
    """Constants in the modelling language's spelling."""
    return [
        (name, str(value).lower() if isinstance(value, bool | np.bool_) else str(value))
        for name, value in constants.items()
    ]


def _vector(values: ArrayLike) -> NDArray[np.float64]:
    vector = np.asarray(values)
    if vector.ndim != 1 or vector.dtype.kind not in "biuf":
        raise InputError(f"a vector of real numbers is needed, not {vector.dtype} of shape {vector.shape}")
    return np.ascontiguousarray(vector, dtype=np.float64)


def _compressed(matrix: Any) -> _native._Compressed:
    if not hasattr(matrix, "tocsr"):
        matrix = np.asarray(matrix)
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"the matrix has shape {matrix.shape}, and must be square")
    if isinstance(matrix, np.ndarray):
        rows, indices = np.nonzero(matrix)
        by_columns, starts, values = False, np.searchsorted(rows, np.arange(len(matrix) + 1)), matrix[rows, indices]
    else:
        by_columns = matrix.format == "csc"
        matrix = matrix if by_columns else matrix.tocsr()
        starts, indices, values = matrix.indptr, matrix.indices, matrix.data
    kind = np.int32 if starts.dtype == indices.dtype == np.int32 else np.int64
    return by_columns, (np.ascontiguousarray(starts, kind), np.ascontiguousarray(indices, kind)), _vector(values)
