"""Makes an installation from the build folder; `./dev install` and `./dev package` call it."""

import argparse
import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import libraries

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
FILE_LIST = Path("share/cairn/installed-files.txt")
PUBLIC_HEADERS = [
    "base/status.h",
    "client/experiment/experiment_file.h",
    "client/lib/checkpoints.h",
    "client/lib/client.h",
    "ops/kernels/backend.h",
    "ops/kernels/dump_file.h",
    "ops/kernels/edit_distance.h",
    "ops/kernels/openfst.h",
    "ops/kernels/parallel.h",
    "ops/kernels/staircase.h",
]
SHARED_FOLDERS = ["docs", "examples", "deploy/systemd", "deploy/container", "deploy/kubernetes"]


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def add_binaries(prefix: Path) -> None:
    """Every program in build/bin, every module in build/python, and all that they load."""
    folder = prefix / "lib/cairn"
    programs = sorted(path for path in (BUILD / "bin").iterdir() if os.access(path, os.X_OK))
    modules = sorted([*(BUILD / "python").rglob("*.so"), *(BUILD / "sdk").glob("*.so")])
    for program in programs:
        libraries.set_search_path(
            copy(program, prefix / "bin" / program.name), "$ORIGIN/../lib/cairn"
        )
    for module in modules:
        libraries.set_search_path(copy(module, folder / module.name), "$ORIGIN")
    needed = libraries.needed_by(programs + modules)
    libraries.gather(needed, folder)
    # The op maker links what it compiles with these, and the linker knows only such names.
    for stem in ("libhwy.so", "libstdc++.so"):
        (folder / stem).symlink_to(next(name for name in needed if name.startswith(stem)))
    libraries.write_notices(set(needed.values()), prefix / "share/cairn/licenses")


def add_cmake_package(prefix: Path) -> None:
    headers = prefix / "include/cairn"
    waiting = list(PUBLIC_HEADERS)
    while waiting:
        name = waiting.pop()
        places = (ROOT / name, BUILD / "proto/generated" / name)
        source = next(filter(Path.exists, places), None)
        if source is not None and not (headers / name).exists():
            waiting += re.findall(r'#include "(.*)"', copy(source, headers / name).read_text())
    theirs = libraries.ENVIRONMENT / "include"
    for name in ("absl", "google/protobuf"):
        shutil.copytree(theirs / name, headers / name, ignore=shutil.ignore_patterns("compiler"))
    for header in theirs.glob("utf8_*.h"):
        copy(header, headers / header.name)
    for file in (ROOT / "deploy/package/cairnConfig.cmake", BUILD / "sdk/cairnConfigVersion.cmake"):
        copy(file, prefix / "lib/cmake/cairn" / file.name)


def add_python(prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, str(ROOT)]
        built = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if built.returncode != 0:
            raise OSError(f"the wheel could not be built:\n{built.stdout}{built.stderr}")
        (wheel,) = Path(scratch).glob("*.whl")
        copy(wheel, prefix / "share/cairn" / wheel.name)
        with zipfile.ZipFile(wheel) as archive:
            package = [name for name in archive.namelist() if name.startswith("cairn/")]
            archive.extractall(prefix / "python", package)


def assemble(prefix: Path) -> None:
    add_binaries(prefix)
    add_cmake_package(prefix)
    add_python(prefix)
    litter = shutil.ignore_patterns(".*", "__pycache__", "build")
    for name in SHARED_FOLDERS:
        shutil.copytree(ROOT / name, prefix / "share/cairn" / name, ignore=litter, symlinks=True)
    shutil.copytree(ROOT / "proto/cairn", prefix / "share/cairn/proto/cairn")
    files = [path.relative_to(prefix) for path in prefix.rglob("*") if not path.is_dir()]
    (prefix / FILE_LIST).write_text("".join(f"{file}\n" for file in sorted([*files, FILE_LIST])))


def listed_files(prefix: Path) -> set[Path]:
    file = prefix / FILE_LIST
    return set(map(Path, file.read_text().splitlines())) if file.exists() else set()


def install(prefix: Path) -> None:
    """Replaces files by renaming, which running programs survive, and removes only its own."""
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".cairn-", dir=prefix) as scratch:
        staged = Path(scratch)
        assemble(staged)
        earlier, files = listed_files(prefix), listed_files(staged)
        # Programs go last, when all that they load is there.
        for file in sorted(files, key=lambda file: file.parts[0] == "bin"):
            target = prefix / file
            target.parent.mkdir(parents=True, exist_ok=True)
            beside = target.with_name(f".{target.name}.new")  # PREFIX/bin may be another mount.
            Path(shutil.move(staged / file, beside)).replace(target)
    for file in earlier - files:
        (prefix / file).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.removedirs((prefix / file).parent)
    print(f"Installed in {prefix}; put {prefix / 'bin'} on PATH.")


def package() -> None:
    version = subprocess.check_output([BUILD / "bin/cairn", "--version"], text=True).split()[-1]
    name = f"cairn-{version}-linux-{platform.machine()}"
    folder = BUILD / "dist"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        staged, archive = Path(scratch, name), Path(scratch, f"{name}.tar.gz")
        assemble(staged)
        # A quick level, as there is a gigabyte to compress.
        options = ["--use-compress-program=gzip -3", "--owner=0", "--group=0", "--mode=a+rX,go-w"]
        subprocess.run(["tar", "-cf", archive, *options, "-C", scratch, name], check=True)
        for file in (archive, *staged.glob("share/cairn/*.whl")):
            print(file.replace(folder / file.name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", type=Path, help="without one, it makes the archive")
    prefix = parser.parse_args().prefix
    try:
        install(prefix.expanduser().absolute()) if prefix else package()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"dev: {error}")


if __name__ == "__main__":
    main()
