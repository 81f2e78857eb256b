"""The questions that can be asked about a chain."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from .chain import Options, Path, Source, begin, pairs
from .errors import UnprovedError
from .solution import Result, Solution, Stats

if TYPE_CHECKING:
    from typing_extensions import Unpack

Names = str | Iterable[str]


class Description(NamedTuple):
    """A chain's sizes and names."""

    states: int
    transitions: int
    variables: list[str]
    labels: list[str]
    rewards: list[str]


def steady_state(
    source: Source, *, measures: Names | None = None, distribution: bool = True, **options: Unpack[Options]
) -> Solution:
    """The long-run distribution, probability of each label, and rate of each reward.

    `measures` names labels, rewards or expressions to report, in place of all labels and rewards.
    """
    job, chain = begin(source, options)
    return _solution(chain.steady_state(job, _wanted(chain, measures, distribution)))


def absorption(
    source: Source, *, measures: Names | None = None, distribution: bool = True, **options: Unpack[Options]
) -> Solution:
    """The expected time until a closed class is entered, each measure until then, and each class's probability.

    The distribution is the expected time in each state.
    """
    job, chain = begin(source, options)
    return _solution(chain.absorption(job, _wanted(chain, measures, distribution)))


def transient(
    source: Source,
    times: ArrayLike,
    *,
    cumulative: bool = False,
    measures: Names | None = None,
    distribution: bool = True,
    **options: Unpack[Options],
) -> Solution:
    """The distribution and the measures at a time or at several, or accumulated up to them."""
    job, chain = begin(source, options)
    answer = chain.transient(job, _numbers(times), cumulative, _wanted(chain, measures, distribution))
    return _solution(answer, has_columns=np.ndim(times) > 0)


def passage(
    source: Source,
    target: str,
    times: ArrayLike = (),
    *,
    quantiles: ArrayLike = (0.5, 0.9, 0.99),
    **options: Unpack[Options],
) -> Solution:
    """The time until `target`, a label or a condition, first holds.

    The results are its probability by each time, named as the target; "eventually"; "mean"; and "quantile 0.5" etc.
    """
    job, chain = begin(source, options)
    return _solution(chain.passage(job, target, _numbers(times), _numbers(quantiles)))


def check(source: Source, properties: Names = (), *, file: Path | None = None, **options: Unpack[Options]) -> Solution:
    """Check formulas in PRISM's syntax, the properties of `file`, or those of it that `properties` names."""
    constants = pairs(options.get("constants", {}))
    if file is not None:
        options["constants"] = dict(_native.Chain.model_constants(file, constants))
    job, chain = begin(source, options)
    return _solution(chain.check(job, file, _names(properties), constants))


def info(source: Source, **options: Unpack[Options]) -> Description:
    """Count the states and transitions, for a model without writing its matrix."""
    job, chain = begin(source, options)
    states, transitions, variables, labels, rewards = chain.describe(job)
    return Description(int(states), int(transitions), variables, labels, rewards)


def generate(source: Source, path: Path, **options: Unpack[Options]) -> None:
    """Write the chain as a store, to build once and query often."""
    job, chain = begin(source, options)
    chain.save(job, path)


def export(source: Source, path: Path, **options: Unpack[Options]) -> None:
    """Write the chain in the format that the extension names."""
    job, chain = begin(source, options)
    chain.export(job, path)


def _names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _numbers(numbers: ArrayLike) -> list[float]:
    return [float(number) for number in np.ravel(numbers)]


def _wanted(chain: _native.Chain, measures: Names | None, distribution: bool) -> _native._Wanted:
    if measures is not None:
        return _names(measures), distribution
    # Beside a distribution, the mean number of the state is no use.
    return ([] if distribution and not chain.has_measures() else None), distribution


def _solution(answer: _native._Answer, has_columns: bool = False) -> Solution:
    states, transitions, rows, figures, distributions, shortfall = answer
    results = [Result(*row) for row in rows]
    solution = Solution(states, transitions, results, Stats(*figures), distributions, has_columns)
    if shortfall is None:
        return solution
    error = UnprovedError(f"the precision was not proved: {shortfall}")
    error.best = solution
    raise error
