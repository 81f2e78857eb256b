#!/usr/bin/env python3
"""Check that ctmc and Storm read each other's files alike (pip install stormpy==2.0.0 scipy).

For a model, ctmc's proved bounds on every label and reward structure are the reference. Storm must
get the same from ctmc's UMB and DRN exports, ctmc from what Storm then writes back, and SciPy must
load the Matrix Market and npz exports as one generator.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import scipy.io
import scipy.sparse
import stormpy

# Deadlocks, a self-loop, a negative variable, and a start that is not the first state.
AWKWARD = """ctmc
module m
  level : [-2..3] init 1;
  lit : bool;
  [up] level > -2 & level < 3 -> 1/3 : (level' = level + 1);
  [] level > -2 & level < 3 -> 0.7 : (level' = level - 1) + 0.1 : (lit' = !lit);
  [wait] level = 0 -> 2 : true;
endmodule
label "Top" = level = 3;
rewards "Cost" lit : 1.5; [wait] true : 2; [up] lit : 3; endrewards
rewards "height" true : level + 2; endrewards
"""
# Storm's own precision, with room for the ten digits that it writes to DRN.
TOLERANCE = 2e-6


class Solver:
    def __init__(self, program: str) -> None:
        self.program = program

    def run(self, *arguments: str | Path) -> Any:
        command = [self.program, *map(str, arguments), "--json", "--quiet"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def values(self, source: list[str], formulas: list[str]) -> list[float]:
        options = [part for formula in formulas for part in ("-p", formula)]
        return [result["value"] for result in self.run("check", *source, *options, "--precision", "1e-9")["results"]]


def questions(chain: Any) -> list[str]:
    labels = [name for name in sorted(chain.labeling.get_labels()) if not chain.labeling.get_states(name).empty()]
    formulas = [f'{operator} "{label}" ]' for label in labels for operator in ("P=? [ F[2,2]", "P=? [ F<=3")]
    # Not `I=t`: stormpy 2.0.0 disagrees on it with both ctmc and SciPy, even from the model itself.
    return formulas + [f'R{{"{name}"}}=? [ C<={time} ]' for name in sorted(chain.reward_models) for time in (0.5, 5)]


def storm_values(chain: Any, formulas: list[str]) -> list[float]:
    properties = map(stormpy.parse_property, formulas)
    results = (stormpy.model_checking(chain, it, only_initial_states=True) for it in properties)
    return [float(result.get_value(chain.initial_states[0])) for result in results]


def differences(what: str, formulas: list[str], found: list[float], expected: list[float]) -> Iterator[str]:
    for formula, value, reference in zip(formulas, found, expected, strict=True):
        if not abs(value - reference) <= TOLERANCE * max(abs(reference), 1):
            yield f"{what}: {formula} is {value}, and should be {reference}"


def faults(solver: Solver, source: list[str], folder: Path) -> Iterator[str]:
    formats = {
        "umb": (stormpy.build_model_from_umb, stormpy.io.export_to_umb),
        "drn": (stormpy.build_model_from_drn, stormpy.io.export_to_drn),
    }
    names = {result["name"] for result in solver.run("transient", "-t", "1", *source)["results"]}
    for extension, (load, save) in formats.items():
        ours, theirs = folder / f"ours.{extension}", folder / f"theirs.{extension}"
        states = solver.run("export", *source, "-o", ours)["states"]
        chain = load(str(ours))
        if chain.nr_states != states or not names <= {*chain.labeling.get_labels(), *chain.reward_models}:
            yield f"Storm misses states, labels or rewards in our {extension}"
        formulas = questions(chain)
        expected = solver.values(source, formulas)
        yield from differences(f"Storm on our {extension}", formulas, storm_values(chain, formulas), expected)
        save(chain, str(theirs))
        yield from differences(f"Storm's {extension}", formulas, solver.values([str(theirs)], formulas), expected)

    for extension in ("mtx", "npz"):
        solver.run("export", *source, "-o", folder / f"ours.{extension}")
    text, binary = scipy.io.mmread(folder / "ours.mtx").tocsr(), scipy.sparse.load_npz(folder / "ours.npz")
    if (text != binary).nnz or abs(binary.sum(axis=1)).max() > 1e-14 * abs(binary).max():
        yield "SciPy does not load our mtx and npz as one generator"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ctmc", help="the program to check")
    parser.add_argument("model", nargs=argparse.REMAINDER, help="a model and its options; by default a few examples")
    arguments = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        awkward = Path(scratch, "awkward.sm")
        awkward.write_text(AWKWARD)
        examples = [[str(awkward)], ["example:queue"], ["example:repair"], ["example:line"]]
        for source in [arguments.model] if arguments.model else examples:
            found = list(faults(Solver(arguments.ctmc), source, Path(scratch)))
            print(f"{source[0]}: {'; '.join(found) or 'agreed'}")
            failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
