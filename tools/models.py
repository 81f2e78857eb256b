#!/usr/bin/env python3
"""Run the models of benches/models at several sizes through every command, beside Storm's fast mode.

    models.py [--storm STORM.py] [--python PATH] [--models a,b] [--sizes 1e3,1e5] [--jobs solve,check] [--cap SECONDS]

Each row is a model at one size. A cell gives ctmc's seconds, for the whole process with default options, and after a
slash Storm's for the same question, without Python's start. Jobs up to `python` start from the model. The later ones
start from its store, whose cost is in `generate`. A format's cell is the export plus reading the file back.

Every route to a number must give overlapping bounds. Storm proves nothing, so its values are only reported where they
stray. The exit status is 1 if ctmc fails, disagrees with itself, or is the slower.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

SIZES = ["1e3", "1e5", "1e6", "1e7"]
# The N that comes nearest to each size. The fleet grows 25-fold with each step, to 4 million states.
MODELS = {
    "backoff": [10, 37, 68, 122],
    "cache": [6, 12, 18, 27],
    "fleet": [2, 3, 4, 4],
    "lattice": [9, 45, 99, 214],
    "reservoir": [1_000, 100_000, 1_000_000, 10_000_000],
    "retrial": [100, 10_000, 100_000, 1_000_000],
    "seirs": [16, 82, 180, 390],
    "spares": [2, 7, 11, 18],
    "storage": [16, 82, 180, 390],
    "toggle": [31, 315, 999, 3161],
}
TIME = 10
LONG_RUN = {"event": 'S=? [ "event" ]', "amount": 'R{"amount"}=? [ S ]'}
AT_TIME = {"event": f'P=? [ F[{TIME},{TIME}] "event" ]', "amount": f'R{{"amount"}}=? [ I={TIME} ]'}
ACCUMULATED = f'R{{"amount"}}=? [ C<={TIME} ]'
REACHED = f'P=? [ F<={TIME} "event" ]'
# Files are asked about this time, so that reading and writing them is what counts.
MOMENT = 0.001
ANNOTATED, BARE = ["umb", "drn", "tra"], ["npz", "mtx", "csv", "aut"]
# Storm's fast mode aims at an absolute error of 1e-6 between iterates.
STORM_STRAYS = 1e-3
# More seconds than Python takes to load Storm.
STORM_STARTS = 0.5
FROM_PYTHON = f"""
import json, sys, ctmc_solver
solution = ctmc_solver.transient(sys.argv[1], {TIME}, constants={{"N": sys.argv[2]}})
assert len(solution.distribution) == solution.states
print(json.dumps({{"states": solution.states, "results": [result._asdict() for result in solution.results]}}))
"""

Output = dict[str, Any]


@dataclass
class Run:
    seconds: float
    output: Output | None = None
    failure: str = ""

    def __str__(self) -> str:
        if self.output is not None:
            return f"{self.seconds:.2g}" if self.seconds < 10 else f"{self.seconds:.0f}"
        return "failed" if self.failure else f">{self.seconds:g}"


def run(command: list[str], cap: float) -> Run:
    started = time.perf_counter()
    try:
        done = subprocess.run(command, check=False, capture_output=True, text=True, timeout=cap)
    except subprocess.TimeoutExpired:
        return Run(cap)
    seconds = time.perf_counter() - started
    if done.returncode != 0:
        return Run(seconds, failure=f"status {done.returncode}: {done.stderr.strip()[-200:]}")
    return Run(seconds, json.loads(done.stdout.splitlines()[-1]))


@dataclass
class Case:
    """One model at one size. Each job runs ctmc once, and Storm where it can answer the same question."""

    model: Path
    size: int
    folder: Path
    args: argparse.Namespace
    sizes: dict[str, int] = field(default_factory=dict)
    generated: Run | None = None
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    storm_runs: dict[tuple[str, ...], Run] = field(default_factory=dict)
    latest: Run | None = None
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def ctmc(self, *words: object) -> Run:
        self.latest = run([self.args.ctmc, *map(str, words), "--json", "-q"], self.args.cap)
        return self.latest

    def on_model(self, command: str, *words: object) -> Run:
        return self.count(self.ctmc(command, self.model, *words, "-c", f"N={self.size}"))

    def count(self, found: Run, keys: tuple[str, ...] = ("states", "transitions")) -> Run:
        """Hold each size that a run gives against those that other routes gave."""
        for key in keys:
            size = found.output and found.output[key]
            if size and self.sizes.setdefault(key, size) != size:
                self.faults.append(f"{size} {key}, after {self.sizes[key]}")
        return found

    def agree(self, found: Run, properties: list[str]) -> Run:
        """Intersect the bounds of each result with those that other routes gave."""
        for name, result in zip(properties, found.output["results"], strict=True) if found.output else ():
            lower, upper = self.bounds.get(name, (result["lower"], result["upper"]))
            self.bounds[name] = lower, upper = max(lower, result["lower"]), min(upper, result["upper"])
            if lower > upper:
                self.faults.append(f"the bounds on {name} do not overlap")
        return found

    def storm(self, *properties: str) -> Run | None:
        if self.args.storm is None or properties in self.storm_runs:
            return self.storm_runs.get(properties)
        # What it cannot build in time, it cannot solve in time, unless a target cuts its search short.
        built = self.storm_runs.get(())
        if built is not None and built.output is None and REACHED not in properties and not self.args.lead:
            return built
        query = [str(self.model), "-c", f"N={self.size}", *(word for name in properties for word in ("-p", name))]
        cap = self.args.cap
        if self.args.lead and self.latest:
            if self.latest.output is None:
                return None
            cap = math.ceil(self.args.lead * self.latest.seconds + STORM_STARTS)
        found = run([self.args.python, str(self.args.storm), "--mode", "fast", *query], cap)
        self.storm_runs[properties] = found
        if found.output is None:
            return found
        found.seconds = found.output["build_seconds"] + found.output["solve_seconds"]
        if REACHED not in properties:
            self.count(found, ("states",))
        for name, value in zip(properties, found.output["values"], strict=True):
            lower, upper = self.bounds.get(name, (value, value))
            if not lower - STORM_STRAYS * max(1, lower) <= value <= upper + STORM_STRAYS * max(1, upper):
                self.remarks.append(f"Storm gives {value:.6g} for {name}, which is {upper:.6g}")
        return found

    def ask(self, properties: list[str], *words: object) -> tuple[Run, Run | None]:
        return self.agree(self.on_model(*map(str, words)), properties), self.storm(*properties)

    def passage(self) -> Run:
        found = self.on_model("transient", "--until", "event", "-t", TIME)
        if found.output is not None:
            found.output["results"] = found.output["results"][:1]
        return self.agree(found, [REACHED])

    def python(self) -> Run:
        found = run([self.args.python, "-c", FROM_PYTHON, str(self.model), str(self.size)], self.args.cap)
        return self.agree(self.count(found, ("states",)), list(AT_TIME.values()))

    @property
    def store(self) -> Path:
        return self.folder / "chain.ctmc"

    def generate(self) -> Run:
        self.generated = self.generated or self.on_model("generate", "-o", self.store)
        return self.generated

    def glance(self, file: Path, measures: list[str], *words: object) -> Run:
        """Ask a file about the first moment."""
        found = self.ctmc("transient", file, "-t", MOMENT, *(f"--measure={name}" for name in measures), *words)
        return self.agree(found, [f"{name} at t={MOMENT}" for name in measures])

    def write(self, option: str, name: str) -> list[Run]:
        found = self.count(self.glance(self.store, ["init", "amount"], option, self.folder / name))
        (self.folder / name).unlink(missing_ok=True)
        return [found]

    def reduce(self) -> list[Run]:
        return [self.ctmc("reduce", self.store, "-o", self.folder / "reduced.ctmc")]

    def compare(self) -> list[Run]:
        # Status 4, a difference, counts as a failure.
        other = self.folder / "reduced.ctmc"
        return [self.ctmc("compare", self.store, other if other.exists() else self.store)]

    def round_trip(self, extension: str) -> list[Run]:
        if f"init at t={MOMENT}" not in self.bounds:
            self.glance(self.store, ["init", "amount"])
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            file = Path(folder) / f"chain.{extension}"
            written = self.ctmc("export", self.store, "-o", file)
            if written.output is None:
                return [written]
            return [written, self.count(self.glance(file, ["init", "amount"] if extension in ANNOTATED else ["init"]))]


# Each gives ctmc's run and Storm's.
FROM_MODEL: dict[str, Callable[[Case], tuple[Run, Run | None]]] = {
    "info": lambda case: (case.on_model("info"), case.storm()),
    "generate": lambda case: (case.generate(), case.storm()),
    "solve": lambda case: case.ask(list(LONG_RUN.values()), "solve", "--steady-state"),
    "transient": lambda case: case.ask(list(AT_TIME.values()), "transient", "-t", TIME),
    "cumulative": lambda case: case.ask([ACCUMULATED], "transient", "-t", TIME, "--cumulative", "-m", "amount"),
    "check": lambda case: case.ask([REACHED], "check", "-p", REACHED),
    "passage": lambda case: (case.passage(), None),
    "python": lambda case: (case.python(), None),
}
FROM_STORE: dict[str, Callable[[Case], list[Run]]] = {
    "reduce": Case.reduce,
    "compare": Case.compare,
    "to-csv": lambda case: case.write("-o", "distribution.csv"),
    "to-npy": lambda case: case.write("-o", "distribution.npy"),
    "report": lambda case: case.write("--report", "report.html"),
    **{extension: partial(Case.round_trip, extension=extension) for extension in ANNOTATED + BARE},
}
USUAL_JOBS = [*(job for job in FROM_MODEL if job != "python"), "reduce", "compare", "to-csv", "report", "umb"]


def cell(case: Case, job: str) -> str:
    if job in FROM_MODEL:
        ours, storm = FROM_MODEL[job](case)
        runs = [ours]
    else:
        runs, storm = FROM_STORE[job](case) if case.generate().output else [], None
    case.faults += [f"{job}: {found.failure}" for found in runs if found.failure]
    if storm is not None and storm.output is not None and runs[0].seconds > storm.seconds:
        case.faults.append(f"{job}: slower than Storm")
    return " + ".join(map(str, runs)) + ("" if storm is None else f" / {storm}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)

    def choose(option: str, known: list[str], default: list[str]) -> None:
        def names(text: str) -> list[str]:
            if unknown := set(text.split(",")) - set(known):
                raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: not among {', '.join(known)}")
            return text.split(",")

        parser.add_argument(option, type=names, default=default, help=f"of {','.join(known)}")

    choose("--models", list(MODELS), list(MODELS))
    choose("--sizes", SIZES, ["1e3", "1e5", "1e7"])
    choose("--jobs", [*FROM_MODEL, *FROM_STORE], USUAL_JOBS)
    parser.add_argument("--ctmc", default="target/release/ctmc")
    parser.add_argument("--storm", type=Path, help="the script that runs Storm, as for race.py")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has stormpy and ctmc_solver")
    parser.add_argument("--cap", type=float, default=60, help="the seconds after which a run is ended")
    parser.add_argument("--lead", type=float, help="end Storm instead once it has taken so many times ctmc's time")
    args = parser.parse_args()

    print(f"| Model | N | States | {' | '.join(args.jobs)} |\n" + "|---" * (3 + len(args.jobs)) + "|", flush=True)
    cases = []
    for name in args.models:
        for size in dict.fromkeys(MODELS[name][SIZES.index(size)] for size in args.sizes):
            with tempfile.TemporaryDirectory() as folder:
                case = Case(Path(__file__).parent.parent / "benches/models" / f"{name}.sm", size, Path(folder), args)
                cells = [cell(case, job) for job in args.jobs]
            states = f"{case.sizes['states']:,}" if "states" in case.sizes else ""
            print(f"| {name} | {size} | {states} | {' | '.join(cells)} |", flush=True)
            cases.append(case)
    for case in cases:
        for line in [*case.remarks, *(f"FAULT: {fault}" for fault in case.faults)]:
            print(f"{case.model.stem} N={case.size}: {line}")
    sys.exit(any(case.faults for case in cases))


if __name__ == "__main__":
    main()
