"""Maturin's build backend, with the native `ctmc` command added to the wheel.

A Python entry point would add the interpreter's start-up to every run, and its memory to `--memory`.
"""

import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin

DATA = Path(__file__).parent / "data"


@contextmanager
def data_folder(with_command: bool) -> Iterator[None]:
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        if with_command:
            # Naming both packages gives the features that maturin will ask for, so the library is built once.
            build = "cargo build --release -p ctmc -p ctmc-python --bin ctmc --message-format json-render-diagnostics"
            messages = subprocess.run(build.split(), check=True, stdout=subprocess.PIPE).stdout.splitlines()
            (command,) = filter(None, (json.loads(message).get("executable") for message in messages))
            shutil.copy(command, DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)


def hook(name: str, with_command: bool = False) -> Callable[..., Any]:
    maturins: Callable[..., Any] = getattr(maturin, name)
    return data_folder(with_command)(maturins)


build_wheel = hook("build_wheel", with_command=True)
build_editable = hook("build_editable", with_command=True)
build_sdist = hook("build_sdist")
prepare_metadata_for_build_wheel = hook("prepare_metadata_for_build_wheel")
