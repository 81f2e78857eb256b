#!/usr/bin/env python3
"""Race ctmc against PETSc on the steady-state cases of a table, for solve time alone.

    race_petsc.py CASES.csv [--ctmc PATH] [--match TEXT] [--ranks N] [--cap RATIO]

It needs petsc4py, mpi4py and SciPy, and their mpirun. Both tools get the same matrix and the same cores.
ctmc has default options, so it proves a total error of 1e-6, and its time includes the proof. Its true error is
far smaller. PETSc is timed to each of the two errors, with the fastest pair of a Krylov method and a
preconditioner. It is stopped at the first iteration that is close enough to a known answer, and the time to
find that out is not counted.
"""

import argparse
import csv
import itertools
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

PROVED = 1e-6
# The precision of the known answer, and so the smallest error that can be told.
KNOWN = 1e-10
METHODS = ["bcgs", "gmres", "tfqmr"]
PRECONDITIONERS = {
    "ILU(0)": {"pc_type": "bjacobi", "sub_pc_type": "ilu"},
    "backward SOR": {"pc_type": "sor", "pc_sor_local_backward": ""},
    "forward SOR": {"pc_type": "sor", "pc_sor_local_forward": ""},
    "symmetric SOR": {"pc_type": "sor", "pc_sor_local_symmetric": ""},
    "BoomerAMG": {"pc_type": "hypre", "pc_hypre_boomeramg_coarsen_type": "HMIS", "pc_hypre_boomeramg_agg_nl": "2"},
}
# Its set-up cannot be stopped, and on larger chains takes far longer than the others' whole solve.
MOST_STATES_FOR_AMG = 600_000

Times = dict[float, float]


def time_petsc(petsc: Any, matrix: Any, answer: Any, options: dict[str, str], caps: dict[float, float]) -> Times:
    """The seconds to each error in `caps`, on the singular system from a uniform start, if they are below its cap."""
    world, database = matrix.comm.tompi4py(), petsc.Options()
    for name, value in options.items():
        database[name] = value or None
    solver = petsc.KSP().create()
    solver.setOperators(matrix)
    solver.setFromOptions()
    solver.setInitialGuessNonzero(True)
    solver.setTolerances(max_it=1 << 30)
    zero, x, trial = answer.duplicate(), answer.duplicate(), answer.duplicate()
    zero.set(0.0)
    x.set(1.0 / answer.size)
    world.barrier()
    started = time.perf_counter()
    times: Times = {}

    def stop_when_close(_solver: Any, _iteration: int, _norm: float) -> int:
        nonlocal started
        paused = time.perf_counter()
        spent = world.bcast(paused - started)
        solver.buildSolution(trial)
        trial.scale(1.0 / (trial.sum() or 1.0))
        trial.axpy(-1.0, answer)
        error = trial.norm(petsc.NormType.NORM_1)
        pending = [goal for goal, cap in caps.items() if goal not in times and spent < cap]
        times.update({goal: spent for goal in pending if error <= goal})
        started += time.perf_counter() - paused
        # A method that has lost the first race is not waited for in the second.
        return int(min(caps) not in pending or min(caps) in times or (spent > 2 * caps[PROVED] and error > PROVED))

    solver.setConvergenceTest(stop_when_close)
    solver.solve(zero, x)
    solver.destroy()
    for name in options:
        del database[name]
    return times


def run_rank(folder: Path, cap: float, reached: float) -> None:
    """Print PETSc's best time to each error, and how it got it."""
    from petsc4py import PETSc

    rates = scipy.sparse.load_npz(folder / "chain.npz").tocsr()
    rates = rates - scipy.sparse.diags(rates.diagonal())
    answer = PETSc.Vec().createMPI(rates.shape[0])
    own = slice(*answer.getOwnershipRange())
    answer.array[:] = np.load(folder / "answer.npy")[own]
    rows = (scipy.sparse.diags(np.ravel(rates.sum(axis=1))) - rates.T).tocsr()[own]
    matrix = PETSc.Mat().createAIJ((answer.sizes, answer.sizes), csr=(rows.indptr, rows.indices, rows.data))
    best = {PROVED: (cap, ""), reached: (cap, "")}
    for (name, options), method in itertools.product(PRECONDITIONERS.items(), METHODS):
        if name == "BoomerAMG" and answer.size > MOST_STATES_FOR_AMG:
            continue
        caps = {goal: seconds for goal, (seconds, _) in best.items()}
        times = time_petsc(PETSc, matrix, answer, {"ksp_type": method, **options}, caps)
        best.update({goal: (seconds, f"{method}, {name}") for goal, seconds in times.items()})
    if PETSc.COMM_WORLD.rank == 0:
        print(json.dumps([best[reached], best[PROVED]]))


def output_of(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def race(case: dict[str, str], args: argparse.Namespace, folder: Path) -> list[float]:
    """Print one row, and return the ratio of the times for each error."""
    model = [args.cases.parent / case["input"], "-q", "--json", *(["-c", case["constants"]] * bool(case["constants"]))]
    solve = [args.ctmc, "solve", "--steady-state", *model, "-m", "1", "--threads", args.ranks]
    output_of(args.ctmc, "export", *model, "-o", folder / "chain.npz")
    output_of(*solve, "--precision", KNOWN, "-o", folder / "answer.npy")
    ours = min(output_of(*solve, "-o", folder / "ours.npy")["stats"]["solve_seconds"] for _ in range(3))
    reached = max(KNOWN, np.abs(np.load(folder / "ours.npy") - np.load(folder / "answer.npy")).sum())
    if reached > PROVED + KNOWN:
        sys.exit(f"{case['input']}: ctmc disagrees with itself")
    ranks = ["mpirun", "-n", args.ranks, sys.executable, __file__, "--rank"]
    theirs = output_of(*ranks, folder, args.cap * ours, reached)
    cells = [f"{Path(case['input']).stem} {case['constants']}".strip(), f"{ours:.2f}", f"1e{math.log10(reached):.0f}"]
    for seconds, how in theirs:
        cells += [f"{seconds:.2f} ({how})", f"{seconds / ours:.1f}"] if how else ["none", f"over {args.cap:g}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return [seconds / ours for seconds, _ in theirs]


def main() -> None:
    if sys.argv[1:2] == ["--rank"]:
        return run_rank(Path(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--ctmc", default="target/release/ctmc")
    parser.add_argument("--match", default="", help="only the cases whose input contains this")
    parser.add_argument("--ranks", type=int, default=2, help="PETSc's ranks, and ctmc's threads")
    parser.add_argument("--cap", type=float, default=8, help="PETSc is given so many times ctmc's time")
    args = parser.parse_args()

    with args.cases.open(newline="") as table:
        cases = [case for case in csv.DictReader(table) if args.match in case["input"]]
    steady = [case for case in cases if case["property"].startswith("S") or case["property"].endswith("[ S ]")]
    print(
        "| Case | ctmc, s | Its error | PETSc to that error, s | Ratio | PETSc to 1e-6, s | Ratio |\n"
        + "|---" * 7
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        ratios = [race(case, args, Path(folder)) for case in steady]
    same, rough = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"\nGeometric means: {same:.1f} times as fast at the same error, and {rough:.1f} times against 1e-6.")


if __name__ == "__main__":
    main()
