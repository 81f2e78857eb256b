#!/usr/bin/env python3
"""Race `ctmc reduce` against Storm's sparse bisimulation, building included.

    race_reduce.py MODEL CONSTANTS [PROPERTY] [--ctmc PATH] [--runs N]

Run it with an interpreter that has stormpy. Both tools keep what the property uses. Without one, both keep
every label; ctmc also keeps every reward structure. ctmc's time is that of the whole process, with the store
written. Storm's leaves out Python's start. Each is the shortest of its runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import stormpy


def ours(args: argparse.Namespace) -> tuple[float, int, int]:
    """The seconds, and the states before and after."""
    with tempfile.TemporaryDirectory() as folder:
        command = [args.ctmc, "reduce", args.model, "-c", args.constants, "-o", f"{folder}/small.ctmc", "--json", "-q"]
        started = time.perf_counter()
        run = subprocess.run(command + ["-p", args.property] * bool(args.property), check=True, stdout=subprocess.PIPE)
        seconds = time.perf_counter() - started
    output = json.loads(run.stdout)
    return seconds, output["original_states"], output["states"]


def storm(args: argparse.Namespace) -> tuple[float, int, int]:
    started = time.perf_counter()
    program = stormpy.parse_prism_program(args.model, prism_compatibility=True)
    properties = stormpy.parse_properties(args.property, program) if args.property else []
    program, properties = stormpy.instantiate_constants(program, args.constants, properties)
    chain = stormpy.build_model[float](program, properties)
    reduced = stormpy.transformations.perform_bisimulation(chain, properties)
    return time.perf_counter() - started, chain.nr_states, reduced.nr_states


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("constants")
    parser.add_argument("property", nargs="?")
    parser.add_argument("--ctmc", default="target/release/ctmc")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    mine, theirs = (min(tool(args) for _ in range(args.runs)) for tool in (ours, storm))
    for name, (seconds, before, after) in (("ctmc", mine), ("Storm", theirs)):
        print(f"{name}: {before:,} states to {after:,} in {seconds:.2f} s")
    if mine[1] != theirs[1]:
        sys.exit("the tools built different chains")
    print(f"ctmc is {theirs[0] / mine[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
