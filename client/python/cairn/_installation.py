"""Finds the programs of cairn, and the compiled parts of a package that came without them."""

import os
import shutil
import sys
from pathlib import Path

_REMEDY = (
    "unpack cairn's archive or run `./dev install PREFIX` in a clone, and then put PREFIX/bin on "
    "PATH or set CAIRN_PREFIX to PREFIX"
)


def _prefixes() -> list[Path]:
    if chosen := os.environ.get("CAIRN_PREFIX"):
        return [Path(chosen)]
    on_path = shutil.which("cairn")
    return [*([Path(on_path).resolve().parent.parent] if on_path else []), Path(sys.prefix)]


def program() -> Path:
    """The `cairn` program. Raises FileNotFoundError."""
    candidates = [prefix / "bin" / "cairn" for prefix in _prefixes()]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    where = "at" if os.environ.get("CAIRN_PREFIX") else "on PATH or at"
    raise FileNotFoundError(f"the program `cairn` is not {where} {candidates[-1]}; {_REMEDY}")


def native_part(pattern: str, beside: Path) -> Path:
    """The shared library that matches `pattern`. The wheel has it `beside` its user."""
    folders = [beside, *(prefix / "python" / "cairn" / beside.name for prefix in _prefixes())]
    for folder in folders:
        for found in sorted(folder.glob(pattern)):
            return found
    raise ImportError(
        f"cairn.{beside.name} needs the compiled library {pattern}, which is not in "
        f"{' or '.join(map(str, folders))}; {_REMEDY}, or install PREFIX/share/cairn/*.whl"
    )
