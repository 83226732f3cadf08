"""Gathers the shared libraries that programs need into one folder, which may then be moved."""

import json
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytorch

ENVIRONMENT = Path(sys.prefix)

# These belong to the machine: the C library, and the GPU's driver.
OF_THE_MACHINE = re.compile(
    r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|cuda|nvidia-\w+))\.so.*"
)

# Libraries that another opens while it runs, and so does not declare. A key is the start of that
# other library's name.
COMPANIONS = {"libonnxruntime.": ["libonnxruntime_providers_*"]}


def dynamic_section(file: Path) -> tuple[list[str], list[str]]:
    """The names that `file` needs, and the folders in which it looks for them."""
    text = subprocess.check_output(["readelf", "--dynamic", file], text=True, env=_plain_locale())
    search = ":".join(re.findall(r"\(R(?:UN)?PATH\).*?\[(.*)\]", text))
    return re.findall(r"\(NEEDED\).*?\[(.*)\]", text), list(filter(None, search.split(":")))


def _plain_locale() -> dict[str, str]:
    return {"PATH": str(ENVIRONMENT / "bin"), "LC_ALL": "C"}


def set_search_path(file: Path, folder: str) -> None:
    # RPATH goes before LD_LIBRARY_PATH, in which a cluster's modules put their own versions.
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", folder, file], check=True)


@cache
def of_pytorch() -> dict[str, Path]:
    """The libraries that come with PyTorch, by name. OpenMP is left out, as ours is newer."""
    folders = map(Path, pytorch.of_this_python().library_folders)
    files = [file for folder in folders for file in folder.glob("*.so*")]
    return {file.name: file for file in files if not file.name.startswith("libgomp")}


def needed_by(files: list[Path]) -> dict[str, Path]:
    """All that `files` load besides PyTorch, directly or not: the real file for each name."""
    found: dict[str, Path] = {}
    waiting = list(files)
    while waiting:
        file = waiting.pop()
        names, search = dynamic_section(file)
        folders = [Path(folder.replace("$ORIGIN", str(file.parent))) for folder in search]
        for start, patterns in COMPANIONS.items():
            if file.name.startswith(start):
                names += [path.name for pattern in patterns for path in file.parent.glob(pattern)]
        for name in names:
            if name in found or name in of_pytorch() or OF_THE_MACHINE.fullmatch(name):
                continue
            places = [folder / name for folder in (ENVIRONMENT / "lib", *folders)]
            path = next(filter(Path.exists, places), None)
            if path is None:
                raise FileNotFoundError(f"{file} needs {name}, which is not in the environment")
            found[name] = path.resolve()
            waiting.append(found[name])
    return found


def gather(libraries: dict[str, Path], folder: Path) -> None:
    """Copies the libraries into `folder` under the given names, and has them find each other."""
    # Further names of one file become links to its first, or a process would load it twice.
    first_names: dict[Path, str] = {}
    for name, source in sorted(libraries.items()):
        target = folder / name
        if target.exists():
            continue
        if first_names.setdefault(source, name) != name:
            target.symlink_to(first_names[source])
            continue
        shutil.copyfile(source, target)
        target.chmod(0o755)
        names, search = dynamic_section(target)
        relocatable = search and set(search) <= {"$ORIGIN", "$ORIGIN/.", "$ORIGIN/"}
        if not relocatable and any(name in libraries for name in names):
            set_search_path(target, "$ORIGIN")


def add_linker_name(folder: Path) -> None:
    """The op maker links with our C++ runtime, which a linker seeks by this name."""
    (folder / "libstdc++.so").symlink_to("libstdc++.so.6")


def write_notices(files: set[Path], folder: Path) -> None:
    """Lists the packages that `files` come from, and copies their licences."""
    folder.mkdir(parents=True)
    wanted = {
        str(file.relative_to(ENVIRONMENT)) for file in files if file.is_relative_to(ENVIRONMENT)
    }
    lines = ["This installation holds files of these conda-forge packages.", ""]
    for record in sorted((ENVIRONMENT / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if wanted.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package.get('license', 'unknown')}")
        texts = Path(package.get("extracted_package_dir") or "/nowhere") / "info" / "licenses"
        if texts.is_dir():
            shutil.copytree(texts, folder / package["name"])
    (folder / "README.txt").write_text("\n".join(lines) + "\n")
