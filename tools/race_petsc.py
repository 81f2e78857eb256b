#!/usr/bin/env python3
"""Race ctmc against PETSc on the steady-state cases of a table, for solve time alone.

    race_petsc.py CASES.csv [--ctmc PATH] [--match TEXT] [--ranks N] [--cap RATIO]

It needs petsc4py, mpi4py and SciPy, and their mpirun. Both tools get the same matrix and the same cores, and
must come within 1e-6 of the distribution in total. ctmc has default options, and its time includes the proof.
PETSc tries each pair of a Krylov method and a preconditioner, and the fastest counts. It is stopped at the
first iteration that is close enough to a known answer, and the time to find that out is not counted.
"""

import argparse
import csv
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

ACCURACY = 1e-6
METHODS = ["bcgs", "gmres", "tfqmr"]
PRECONDITIONERS = {
    "ILU(0)": {"pc_type": "bjacobi", "sub_pc_type": "ilu"},
    "backward SOR": {"pc_type": "sor", "pc_sor_local_backward": ""},
    "forward SOR": {"pc_type": "sor", "pc_sor_local_forward": ""},
    "symmetric SOR": {"pc_type": "sor", "pc_sor_local_symmetric": ""},
    "BoomerAMG": {"pc_type": "hypre", "pc_hypre_boomeramg_coarsen_type": "HMIS", "pc_hypre_boomeramg_agg_nl": "2"},
    "overlapping LU": {"pc_type": "asm", "sub_pc_type": "lu"},
}
# A factorisation cannot be stopped, and fills memory on larger chains.
MOST_STATES_FOR_LU = 600_000


def time_petsc(petsc: Any, matrix: Any, answer: Any, options: dict[str, str], cap: float) -> float | None:
    """The seconds to solve the singular system from a uniform start, unless they pass the cap."""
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
    started, seconds = time.perf_counter(), cap

    def stop_when_close(_solver: Any, _iteration: int, _norm: float) -> int:
        nonlocal started, seconds
        paused = time.perf_counter()
        spent = world.bcast(paused - started)
        solver.buildSolution(trial)
        trial.scale(1.0 / (trial.sum() or 1.0))
        trial.axpy(-1.0, answer)
        if trial.norm(petsc.NormType.NORM_1) <= ACCURACY:
            seconds = spent
        started += time.perf_counter() - paused
        return int(seconds < cap or spent >= cap)

    solver.setConvergenceTest(stop_when_close)
    solver.solve(zero, x)
    solver.destroy()
    for name in options:
        del database[name]
    return seconds if seconds < cap else None


def run_rank(folder: Path, cap: float) -> None:
    """Print PETSc's best time and how it got it."""
    from petsc4py import PETSc

    rates = scipy.sparse.load_npz(folder / "chain.npz").tocsr()
    rates = rates - scipy.sparse.diags(rates.diagonal())
    answer = PETSc.Vec().createMPI(rates.shape[0])
    own = slice(*answer.getOwnershipRange())
    answer.array[:] = np.load(folder / "answer.npy")[own]
    rows = (scipy.sparse.diags(np.ravel(rates.sum(axis=1))) - rates.T).tocsr()[own]
    matrix = PETSc.Mat().createAIJ((answer.sizes, answer.sizes), csr=(rows.indptr, rows.indices, rows.data))
    best: dict[str, Any] = {"seconds": cap, "how": None}
    for (name, options), method in itertools.product(PRECONDITIONERS.items(), METHODS):
        if options.get("sub_pc_type") == "lu" and answer.size > MOST_STATES_FOR_LU:
            continue
        if seconds := time_petsc(PETSc, matrix, answer, {"ksp_type": method, **options}, best["seconds"]):
            best = {"seconds": seconds, "how": f"{method}, {name}"}
    if PETSc.COMM_WORLD.rank == 0:
        print(json.dumps(best))


def output_of(*command: object) -> Any:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def race(case: dict[str, str], args: argparse.Namespace, folder: Path) -> float:
    """Print one row, and return the ratio of the times."""
    model = [args.cases.parent / case["input"], "-q", "--json", *(["-c", case["constants"]] * bool(case["constants"]))]
    solve = [args.ctmc, "solve", "--steady-state", *model, "--threads", args.ranks]
    output_of(args.ctmc, "export", *model, "-o", folder / "chain.npz")
    output_of(*solve, "--precision", ACCURACY / 100, "-o", folder / "answer.npy")
    ours = min(output_of(*solve, "-o", folder / "ours.npy")["stats"]["solve_seconds"] for _ in range(3))
    if np.abs(np.load(folder / "ours.npy") - np.load(folder / "answer.npy")).sum() > ACCURACY:
        sys.exit(f"{case['input']}: ctmc disagrees with itself")
    theirs = output_of("mpirun", "-n", args.ranks, sys.executable, __file__, "--rank", folder, args.cap * ours)
    over, how = ("", theirs["how"]) if theirs["how"] else ("over ", "none in that time")
    ratio: float = theirs["seconds"] / ours
    name = f"{Path(case['input']).stem} {case['constants']}".strip()
    print(f"| {name} | {ours:.2f} | {over}{theirs['seconds']:.2f} | {over}{ratio:.1f} | {how} |", flush=True)
    return ratio


def main() -> None:
    if sys.argv[1:2] == ["--rank"]:
        return run_rank(Path(sys.argv[2]), float(sys.argv[3]))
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
    print("| Case | ctmc, s | PETSc, s | Ratio | PETSc's best |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        ratios = [race(case, args, Path(folder)) for case in steady]
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f} times as fast. Least: {min(ratios):.1f} times.")


if __name__ == "__main__":
    main()
