#!/usr/bin/env python3
"""Time ctmc through each interface, and race its Python module against SciPy.

Run it from the checkout after `pip install . scipy`, `cargo build --release --examples` and
`tools/test_c.sh`. A peer gets the loosest tolerance that brings its distribution within 1e-6 of a
proved one, in the sum of absolute errors, and only that last run is timed. Times are the best of several.
With --as-accurate, the peer must instead come as close as ctmc's answer turns out to be.
"""

import argparse
import math
import multiprocessing
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial, reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph, linalg

import ctmc_solver

ACCURACY = 1e-6
FINEST = 1e-11  # No peer is asked for more, since the reference itself is rounded.
BUILT = Path("target/release")
Vector = NDArray[np.float64]
Attempt = Callable[[], Vector]


def queue(states: int, rng: np.random.Generator) -> Any:
    """Births and deaths, a little more of the latter."""
    births = rng.uniform(1, 2, states - 1)
    return sparse.diags_array([births, births * (1 + 5 / states)], offsets=[1, -1])


def tandem(states: int, rng: np.random.Generator) -> Any:
    """Two queues in a row."""
    side = round(math.sqrt(states))
    up, down, stay = (sparse.eye_array(side, k=k) for k in (1, -1, 0))
    return sparse.kron(up, stay) + rng.uniform(1.2, 1.4) * sparse.kron(down, up) + 1.5 * sparse.kron(stay, down)


def machines(states: int, rng: np.random.Generator) -> Any:
    """Rooms of nine machines, each room with one repairer."""
    rooms = round(math.log10(states))
    failures = (rng.uniform(0.05, 0.2) * np.arange(9, 0, -1) for _ in range(rooms))
    return reduce(sparse.kronsum, (sparse.diags_array([rates, np.ones(9)], offsets=[1, -1]) for rates in failures))


def searched(states: int, rng: np.random.Generator) -> Any:
    """Four queues in a row, numbered as a breadth-first search finds their states."""
    side = round(states**0.25)
    up, down, stay = (sparse.eye_array(side, k=k) for k in (1, -1, 0))
    moves = ([down if at == stage - 1 else up if at == stage else stay for at in range(4)] for stage in range(5))
    rates = reduce(add, (rng.uniform(1, 2) * reduce(partial(sparse.kron, format="csr"), move) for move in moves))
    order = csgraph.breadth_first_order(rates, 0, return_predecessors=False)
    return rates[order][:, order]


def unstructured(states: int, rng: np.random.Generator) -> Any:
    """A ring with five random jumps from each state, at rates that span three decades."""
    sources = np.repeat(np.arange(states), 6)
    jumps = np.column_stack([np.ones(states, int), rng.integers(1, states, (states, 5))]).ravel()
    return sparse.coo_array((10 ** rng.uniform(-1.5, 1.5, sources.size), (sources, (sources + jumps) % states)))


FAMILIES = {family.__name__: family for family in (queue, tandem, machines, searched, unstructured)}


def by_elimination(generator: Any) -> Vector:
    system = generator.T.tocsc()
    unscaled = np.append(1, linalg.spsolve(system[1:, 1:], -system[1:, [0]].toarray().ravel()))
    return np.asarray(unscaled / unscaled.sum())


def by_krylov(method: Any, generator: Any, tolerance: float) -> Vector:
    """Corrects the uniform distribution, with the diagonal as preconditioner."""
    system, uniform = generator.T, np.full(generator.shape[0], 1 / generator.shape[0])
    scaling = sparse.diags_array(1 / generator.diagonal())
    unscaled = uniform + method(system, -(system @ uniform), rtol=tolerance, M=scaling)[0]
    return np.asarray(unscaled / unscaled.sum())


def best_time(job: Callable[[], object], budget: float = 0.15) -> float:
    best, deadline = math.inf, time.perf_counter() + budget
    while (started := time.perf_counter()) < deadline:
        job()
        best = min(best, time.perf_counter() - started)
    return best


def peer_time(attempts: list[Attempt], truth: Vector, accuracy: float, limit: float) -> float:
    """The time of the first attempt that is accurate; infinite if none is, or if one takes longer than `limit`."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def run(attempt: Attempt) -> None:
        started = time.perf_counter()
        accurate = np.abs(attempt() - truth).sum() <= accuracy
        seconds = time.perf_counter() - started
        sender.send(math.inf if not accurate else seconds if seconds > 0.15 else min(seconds, best_time(attempt)))

    for attempt in attempts:
        child = multiprocessing.get_context("fork").Process(target=run, args=[attempt])
        child.start()
        seconds = float(receiver.recv()) if receiver.poll(limit) else None
        child.kill()
        child.join()
        if seconds != math.inf:
            return seconds or math.inf
    return math.inf


def report(title: str, ours: float, peers: dict[str, float], limit: float) -> None:
    name = min(peers, key=peers.__getitem__)
    seconds, sign = (limit, ">") if peers[name] == math.inf else (peers[name], "")
    peer = f"{'all' if sign else name} {sign}{1e3 * seconds:.2f} ms"
    print(f"{title:38}{1e3 * ours:10.2f} ms   {peer:28}{sign}{seconds / ours:.1f}x", flush=True)


def patience(peers: dict[str, float], limit: float) -> float:
    """A peer that is slower than another need not finish."""
    return min([limit, *(0.3 + seconds for seconds in peers.values())])


def race_steady_state(title: str, generator: Any, limit: float, as_accurate: bool) -> None:
    ours = best_time(lambda: ctmc_solver.steady_state(generator).distribution)
    try:
        truth = ctmc_solver.steady_state(generator, precision=ACCURACY / (1000 if as_accurate else 30)).distribution
    except ctmc_solver.UnprovedError as error:
        truth = error.best.distribution
    reached = np.abs(ctmc_solver.steady_state(generator).distribution - truth).sum() if as_accurate else ACCURACY
    accuracy = max(reached, FINEST)
    peers: dict[str, float] = {}
    for method in (linalg.bicgstab, linalg.gmres):
        attempts: list[Attempt] = [partial(by_krylov, method, generator, 10.0**-digits) for digits in range(5, 15)]
        peers[method.__name__] = peer_time(attempts, truth, accuracy, patience(peers, limit))
    peers["spsolve"] = peer_time([partial(by_elimination, generator)], truth, accuracy, patience(peers, limit))
    report(f"{title}, steady state", ours, peers, limit)


def race_transient(title: str, generator: Any, limit: float, _as_accurate: bool) -> None:
    horizon, start = 20.0, np.eye(1, generator.shape[0])[0]
    ours = best_time(lambda: ctmc_solver.transient(generator, horizon).distribution)
    truth = ctmc_solver.transient(generator, horizon, precision=ACCURACY / 30).distribution
    theirs = peer_time([lambda: linalg.expm_multiply(generator.T * horizon, start)], truth, ACCURACY, limit)
    report(f"{title}, transient", ours, {"expm_multiply": theirs}, limit)


RACES = {"steady-state": race_steady_state, "transient": race_transient}


def small_chains() -> None:
    for language, program in (("Rust", "examples/small_chain"), ("C", "c-small-chain")):
        print(f"10 states from {language}: {float(subprocess.check_output(BUILT / program))} microseconds")
    with tempfile.TemporaryDirectory() as folder:
        matrix = f"{folder}/queue.mtx"
        subprocess.check_output([BUILT / "ctmc", "export", "example:queue", "-o", matrix])
        for kind, source in (("model", "example:queue"), ("matrix file", matrix)):
            seconds = best_time(partial(subprocess.check_output, [BUILT / "ctmc", "solve", source]))
            print(f"10 states from the command, as a {kind}: {1e3 * seconds:.1f} ms", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--states", nargs="+", type=int, default=[10**power for power in range(2, 7)])
    parser.add_argument("--analyses", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--limit", type=float, default=60, help="seconds after which a peer is stopped")
    parser.add_argument("--as-accurate", action="store_true")
    parser.add_argument("--only-python", action="store_true")
    arguments = parser.parse_args()
    if not arguments.only_python:
        small_chains()
    for family in arguments.families:
        for states in arguments.states:
            rates = FAMILIES[family](states, np.random.default_rng(states)).tocsr()
            generator = (rates - sparse.diags_array(rates.sum(axis=1))).tocsr()
            for analysis in arguments.analyses:
                RACES[analysis](f"{family} {generator.shape[0]}", generator, arguments.limit, arguments.as_accurate)


if __name__ == "__main__":
    main()
