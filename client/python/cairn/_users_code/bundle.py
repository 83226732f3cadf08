"""The user's files as one archive, which travels in a live module's checkpoints.

Its folder `code` is the job's code, and `beside` has what that uses from the folder it came from.
"""

import ast
import atexit
import base64
import contextlib
import functools
import io
import os
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .errors import is_own


def watch_reading() -> set[Path]:
    """Gives a set that collects the files which Python opens from now on."""
    opened: set[Path] = set()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            opened.add(Path(arguments[0]))

    sys.addaudithook(note)
    return opened


def _files_in(folder: Path, pattern: str = "*") -> list[Path]:
    return [it for it in folder.rglob(pattern) if it.is_file() and "__pycache__" not in it.parts]


def _imported_names(source: Path) -> Iterator[str]:
    """The names that a file imports, also in code that has not run yet, as for later epochs."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (it.name for it in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
                yield from (f"{node.module}.{it.name}" for it in node.names)


def _sources_of(name: str, folder: Path) -> list[Path]:
    """The files in `folder` for an imported name.

    For a package these are all of its files, since they may import each other by relative names.
    """
    top = folder / name.partition(".")[0]
    if (top / "__init__.py").is_file():
        return _files_in(top, "*.py")
    parts = name.split(".")
    paths = (folder.joinpath(*parts[:count]) for count in range(1, len(parts) + 1))
    return [file for it in paths if (file := it.with_name(it.name + ".py")).is_file()]


def _used_from(folder: Path, sources: Iterable[Path], opened: Iterable[Path]) -> set[Path]:
    loaded = (getattr(it, "__dict__", {}).get("__file__") for it in list(sys.modules.values()))
    # The workspace often lies in that folder too, and the job's own files and inputs in it.
    store = os.environ.get("CAIRN_STORE") or Path.cwd()

    def within(files: Iterable[Path]) -> set[Path]:
        near = (it for it in files if it.is_relative_to(folder) and not it.is_relative_to(store))
        return {it for it in near if is_own(str(it)) and it.is_file() and it.suffix != ".pyc"}

    used = within(Path(it) for it in loaded if isinstance(it, str))
    # Only a module from there can have found data there by way of its own __file__.
    used |= within(opened if used else ())
    waiting = [it for it in {*sources, *used} if it.suffix == ".py"]
    while waiting:
        for name in _imported_names(waiting.pop()):
            new = set(_sources_of(name, folder)) - used
            used |= new
            waiting += new
    return used


def in_bundle(reference: str) -> str:
    """Spells FILE:NAME for the folder that `unpack` gives."""
    return Path(reference).name if Path(reference).is_absolute() else reference


def pack(references: Iterable[tuple[str, str | None]], opened: Iterable[Path]) -> str:
    """The archive in base64. Each reference is a FILE:NAME, with the folder of its imports."""
    files: dict[Path, Path] = {}
    if code := os.environ.get("CAIRN_CODE"):
        files = {"code" / it.relative_to(code): it for it in _files_in(Path(code))}
    folders = set()
    for reference, folder in references:
        folders |= {Path(folder)} if folder else set()
        file = Path(reference.rpartition(":")[0])
        if file.suffix == ".py" and (file.is_absolute() or not code):  # A job that is run by hand.
            files[Path("code", in_bundle(str(file)))] = file
            folders.add(file.absolute().parent)
    for folder_path in sorted(folders):
        for file in _used_from(folder_path, list(files.values()), list(opened)):
            files.setdefault("beside" / file.relative_to(folder_path), file)
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        for name, file in sorted(files.items()):
            writer.writestr(zipfile.ZipInfo(str(name)), file.read_bytes(), zipfile.ZIP_DEFLATED)
    return base64.b64encode(archive.getvalue()).decode()


# A second module of the same code then shares its globals, and so can save and restore them.
@functools.cache
def unpack(text: str) -> Path:
    """Makes the files importable as they were, and gives the folder of the code."""
    # In the job's own folder, where they do not count as files of the user's that may be edited.
    folder = Path(tempfile.mkdtemp(prefix=".code-", dir=".")).absolute()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(base64.b64decode(text))) as archive:
        archive.extractall(folder)
    sys.path[:] = [sys.path[0], str(folder / "code"), *sys.path[1:], str(folder / "beside")]
    return folder / "code"
