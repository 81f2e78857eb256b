#!/usr/bin/env python3
"""Times local proofs of mutual exclusion beside the exact check: split_invariants.py [CTMC]."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def lock(modules: int, slots: int) -> str:
    """Modules that share a lock. Each remembers which of some slots it last got, in rotation."""
    lines = ["ctmc", f"global owner : [0..{modules}];", f"global next : [0..{slots - 1}];"]
    for i in range(1, modules + 1):
        lines += [
            f"module m{i}",
            f"  s{i} : [0..2];",
            f"  slot{i} : [0..{slots}] init {slots};",
            f"  [] s{i}=0 -> (s{i}'=1);",
            f"  [] s{i}=1 & owner=0 & slot{i}<{slots} -> (s{i}'=2) & (owner'={i});",
            f"  [] s{i}=1 & slot{i}={slots} -> (slot{i}'=next) & (next'=mod(next+1, {slots}));",
            f"  [] s{i}=2 -> (s{i}'=0) & (owner'=0);",
            "endmodule",
        ]
    inside = " + ".join(f"(s{i}=2 ? 1 : 0)" for i in range(1, modules + 1))
    return "\n".join([*lines, f'label "safe" = {inside} <= 1;'])


def measure(ctmc: str, model: Path, formula: str, threads: int) -> str:
    command = [ctmc, "check", str(model), "-p", formula, "--threads", str(threads), "--json"]
    start = time.perf_counter()
    answer = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    seconds = time.perf_counter() - start
    return f"{answer['results'][0]['value']} by {answer['stats']['method']} on {threads}: {seconds:.2f} s"


def main() -> None:
    ctmc = sys.argv[1] if len(sys.argv) > 1 else "target/release/ctmc"
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "lock.sm"
        for modules, slots, with_exact in [(200, 1, False), (12, 4, True), (200, 6, False)]:
            model.write_text(lock(modules, slots))
            print(f"{modules} modules, {slots} slots")
            for threads in (1, 2):
                print(" ", measure(ctmc, model, 'A [ G "safe" ]', threads))
            if with_exact:
                # The same question in a form that is not tried locally.
                print(" ", measure(ctmc, model, 'filter(forall, "safe")', 1))


if __name__ == "__main__":
    main()
