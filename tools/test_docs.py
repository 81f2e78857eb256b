#!/usr/bin/env python3
"""Run the commands in Markdown pages, and compare what they print with what the page shows.

    test_docs.py CTMC PAGE.md...

Each page runs in an empty folder. In a `console` block, a line after `$ ` is a command, and the lines
below it are its output, in which numbers may differ in their last digits and `...` ends the comparison.
A block that opens with ```LANGUAGE file=NAME is saved under that name.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# Which method `auto` chooses, and how long it takes, vary between machines.
TIMING = re.compile(r", by .* in [\d.]+ m?s$", re.MULTILINE)


def same_word(shown: str, printed: str) -> bool:
    try:
        return math.isclose(float(shown), float(printed), rel_tol=1e-3)
    except ValueError:
        return shown == printed


def matches(shown: str, printed: str) -> bool:
    wanted, found = (TIMING.sub("", text).split() for text in (shown, printed))
    if "..." in wanted:
        wanted, found = wanted[: wanted.index("...")], found[: wanted.index("...")]
    return len(wanted) == len(found) and all(map(same_word, wanted, found))


def failures(page: Path, folder: Path) -> int:
    commands = failed = 0
    for language, name, text in BLOCK.findall(page.read_text()):
        if name:
            (folder / name).write_text(text)
        for entry in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else []:
            command, _, shown = entry.partition("\n")
            run = subprocess.run(["bash", "-ec", command], cwd=folder, capture_output=True, text=True, check=False)
            commands += 1
            if run.returncode or not matches(shown, run.stdout):
                print(f"{page}: exit status {run.returncode} from\n$ {command}\n{run.stdout}{run.stderr}")
                failed += 1
    print(f"{page}: {commands} commands, {failed} failed")
    return failed if commands else 1


def main() -> int:
    command, *pages = sys.argv[1:]
    os.environ["PATH"] = f"{Path(command).resolve().parent}{os.pathsep}{os.environ['PATH']}"
    failed = 0
    for page in pages:
        with tempfile.TemporaryDirectory() as folder:
            failed += failures(Path(page), Path(folder))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
