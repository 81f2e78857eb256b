#!/usr/bin/env python3
"""Race ctmc against Storm's fast mode on a table of cases, and check every answer.

    race.py CASES.csv STORM.py [--ctmc PATH] [--python PATH] [--match TEXT] [--runs N]

The table has the columns input, constants, property, expected and accuracy. STORM.py runs Storm
and prints JSON with values and build_seconds. ctmc runs with default options, from the model file
to proved bounds. Storm's time is what it reports for building and solving, without Python's start.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Run:
    output: dict[str, Any]
    seconds: float
    peak_mib: float


def measure(command: list[str]) -> Run:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"failed: {' '.join(command)}")
    return Run(json.loads(printed.splitlines()[-1]), time.perf_counter() - started, usage.ru_maxrss / 1024)


def race(case: dict[str, str], model: Path, args: argparse.Namespace) -> tuple[float, float]:
    """Print one row, and return the ratios of time and of memory."""
    query = [str(model), "-p", case["property"], *(["-c", case["constants"]] if case["constants"] else [])]
    ours = min(
        (measure([args.ctmc, "check", "--json", "-q", *query]) for _ in range(args.runs)), key=lambda run: run.seconds
    )
    storm = measure([args.python, str(args.storm), "--mode", "fast", *query])

    expected, (result,) = float(case["expected"]), ours.output["results"]
    slack = float(case["accuracy"]) * abs(expected)
    if not result["lower"] - slack <= expected <= result["upper"] + slack:
        sys.exit(f"{model.name}: the bounds {result} miss {expected}")
    built, storm_built = ours.output["stats"]["generate_seconds"], storm.output["build_seconds"]
    storm_seconds = storm_built + storm.output["solve_seconds"]
    cells = [
        f"{model.stem} {case['constants']} `{case['property']}`",
        f"{ours.seconds:.2f}",
        f"{storm_seconds:.1f}",
        f"{storm_seconds / ours.seconds:.0f}",
        f"{storm_built / built:.0f}",
        f"{ours.peak_mib:.0f}",
        f"{storm.peak_mib:.0f}",
        f"{abs(storm.output['values'][0] / expected - 1):.0e}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return storm_seconds / ours.seconds, storm.peak_mib / ours.peak_mib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("storm", type=Path)
    parser.add_argument("--ctmc", default="target/release/ctmc")
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has stormpy")
    parser.add_argument("--match", default="", help="only the cases whose input contains this")
    parser.add_argument("--runs", type=int, default=3, help="ctmc's time is the shortest of so many")
    args = parser.parse_args()

    with args.cases.open(newline="") as table:
        cases = [case for case in csv.DictReader(table) if args.match in case["input"]]
    print("| Case | ctmc, s | Storm, s | Ratio | Ratio of generation | ctmc, MiB | Storm, MiB | Storm's error |")
    print("|---" * 8 + "|")
    speeds, memories = zip(*(race(case, args.cases.parent / case["input"], args) for case in cases), strict=True)
    speed, memory = statistics.geometric_mean(speeds), statistics.geometric_mean(memories)
    print(
        f"\nGeometric means: {speed:.1f} times as fast, in 1/{memory:.1f} of the memory. Least: {min(speeds):.1f} times."
    )


if __name__ == "__main__":
    main()
