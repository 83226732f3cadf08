"""Gives an installation a PyTorch of its own, taken from the build environment.

PyPI's packages keep their layout, because their libraries find each other by relative paths.
"""

import dataclasses
import importlib.metadata
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import libraries
import pytorch
import tomllib
from packaging.requirements import Requirement

PACKAGES = Path(sysconfig.get_path("purelib"))
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
# These are left out of the standard library's copy. Packages are copied one by one, and the rest
# serves only Python's own build and tests, old tools, and windows on a screen.
NOT_NEEDED = ["site-packages", "config-*", "test", "idlelib", "lib2to3", "*tkinter*", "turtle*"]
LARGE_BYTES = 4 << 20


def place(source: Path | str, target: Path | str) -> None:
    """Copies a file with its time, on which Python's compiled modules depend.

    Nobody edits a large library in place, so on one file system it is shared by a hard link. That
    saves nearly all of the time and the space.
    """
    source, target = Path(source), Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    if ".so" in source.suffixes and source.stat().st_size >= LARGE_BYTES:
        try:
            os.link(source.resolve(), target)
            return
        except OSError:
            pass
    shutil.copy2(source, target)


def required_distributions() -> list[importlib.metadata.Distribution]:
    """All that the Python package needs with every extra, and pip, with which users add more."""
    project = tomllib.loads((pytorch.CLONE / "pyproject.toml").read_text())["project"]
    groups = [["pip"], project["dependencies"], *project["optional-dependencies"].values()]
    waiting = [Requirement(line) for group in groups for line in group]
    found: dict[str, importlib.metadata.Distribution] = {}
    seen: set[tuple[str, str]] = set()
    while waiting:
        wanted = waiting.pop()
        distribution = importlib.metadata.distribution(wanted.name)
        found[distribution.name] = distribution
        for extra in {"", *wanted.extras}:
            if (distribution.name, extra) not in seen:
                seen.add((distribution.name, extra))
                needs = map(Requirement, distribution.requires or [])
                waiting += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return list(found.values())


def _add_interpreter(home: Path) -> list[Path]:
    """Copies Python into `home`.

    Gives its compiled files, whose libraries the caller must put in the folder above `home`.
    """
    program = home / "bin/python3"
    place(Path(sys.executable).resolve(), program)
    libraries.set_search_path(program, "$ORIGIN/../..")
    (home / "bin/python").symlink_to(program.name)
    # Python then takes this for a virtual environment, and so ignores the packages in ~/.local,
    # among which may be another PyTorch.
    (home / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    standard = home / STANDARD_LIBRARY.relative_to(sys.prefix)
    ignore = shutil.ignore_patterns(*NOT_NEEDED)
    shutil.copytree(STANDARD_LIBRARY, standard, ignore=ignore, copy_function=place)
    # torch.compile builds modules for this Python.
    headers = Path(sysconfig.get_path("include"))
    shutil.copytree(headers, home / headers.relative_to(sys.prefix))
    return [program, *standard.glob("lib-dynload/*.so")]


def _moved(torch: pytorch.PyTorch, packages: Path, start: Path) -> pytorch.PyTorch:
    """The record of the copy of `torch` in `packages`, with paths that are relative to `start`.

    It names only those folders and libraries that were copied.
    """

    def new_path(path: str) -> Path:
        return packages / Path(path).relative_to(PACKAGES)

    folders = filter(Path.exists, map(new_path, torch.library_folders))
    sizes = torch.library_sizes.items()
    return dataclasses.replace(
        torch,
        python="",
        clone="",
        folder=str(new_path(torch.folder).relative_to(start)),
        library_folders=[str(folder.relative_to(start)) for folder in folders],
        library_sizes={
            name: size for name, size in sizes if (packages / "torch/lib" / name).exists()
        },
    )


def add_python_with_pytorch(prefix: Path) -> tuple[pytorch.PyTorch, list[Path]]:
    """Copies Python, PyTorch and the other packages that cairn needs into the installation.

    Gives PyTorch's record, and the files for which lib/cairn must hold libraries.
    """
    folder = prefix / "lib/cairn"
    home = folder / "python"
    compiled = _add_interpreter(home)
    packages = home / PACKAGES.relative_to(sys.prefix)
    for distribution in required_distributions():
        for file in distribution.files or []:
            # A path with ".." leads out of site-packages, to a script. Those are left out, since
            # their first line names the build environment's Python.
            source, target = PACKAGES / file, packages / file
            if ".." not in file.parts and source.is_file() and not target.exists():
                place(source, target)
    (packages / "cairn.pth").write_text(os.path.relpath(prefix / "python", packages) + "\n")
    place(PACKAGES / "cxx-runtime.pth", packages / "cxx-runtime.pth")  # See environment.sh.
    record = _moved(pytorch.of_this_python(), packages, folder)
    return dataclasses.replace(record, python="python/bin/python3"), compiled


def add_libtorch_for_cpus(prefix: Path) -> pytorch.PyTorch:
    """Copies only what the trainer loads. PyPI's PyTorch cannot be imported without all of CUDA."""
    folder = prefix / "lib/cairn"
    torch = pytorch.of_this_python()
    available = libraries.of_pytorch()
    wanted = {Path(torch.folder, "version.py")}
    waiting = ["libtorch_cpu.so"]
    while waiting:
        if (file := available.get(waiting.pop())) and file not in wanted:
            wanted.add(file)
            waiting += libraries.dynamic_section(file)[0]
    for distribution in required_distributions():
        files = [PACKAGES / file for file in distribution.files or []]
        if not wanted.isdisjoint(files):  # Its licence is among its metadata.
            wanted |= {file for file in files if ".dist-info/" in str(file) and file.is_file()}
    for file in wanted:
        place(file, folder / "pytorch" / file.relative_to(PACKAGES))
    return _moved(torch, folder / "pytorch", folder)
