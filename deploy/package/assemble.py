"""Makes an installation from the build folder; `./dev install` and `./dev package` call it."""

import argparse
import contextlib
import dataclasses
import glob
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
import pytorch
import runtime
import standalone
import wheel

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
FILE_LIST = Path("share/cairn/installed-files.txt")
PYTORCH_RECORD = Path("lib/cairn/pytorch.json")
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


@dataclasses.dataclass
class Choices:
    cpu_only: bool
    users_torch: pytorch.PyTorch | None

    @property
    def with_cuda(self) -> bool:
        return not self.cpu_only and (self.users_torch is None or self.users_torch.fits_our_kernels)


def add_pytorch(prefix: Path, choices: Choices) -> tuple[pytorch.PyTorch, list[Path]]:
    """Copies PyTorch into the installation, unless the user's own is to be used.

    Returns PyTorch's record, and the compiled files of a Python that was copied along with it. The
    caller must gather the libraries that those files load.
    """
    repair = ["install", "PREFIX", *(["--cpu"] if choices.cpu_only else [])]
    if torch := choices.users_torch:
        repair += ["--python", torch.python]
        return dataclasses.replace(torch, is_users=True, repair=repair), []
    if choices.cpu_only:
        return dataclasses.replace(runtime.add_libtorch_for_cpus(prefix), repair=repair), []
    torch, compiled = runtime.add_python_with_pytorch(prefix)
    return dataclasses.replace(torch, repair=repair), compiled


def add_binaries(prefix: Path, choices: Choices) -> None:
    """Adds every program in build/bin, the trainer, the C++ libraries, and all that they load."""
    folder = prefix / "lib/cairn"
    folder.mkdir(parents=True)
    if choices.users_torch:
        trainers = standalone.compile_trainer(choices.users_torch, choices.with_cuda)
    else:
        trainers = standalone.trainers_in(BUILD, choices.with_cuda)
    torch, of_python = add_pytorch(prefix, choices)
    (prefix / PYTORCH_RECORD).write_text(torch.to_json())

    programs = sorted(path for path in (BUILD / "bin").iterdir() if os.access(path, os.X_OK))
    for program in programs:
        libraries.set_search_path(
            copy(program, prefix / "bin" / program.name), "$ORIGIN/../lib/cairn"
        )
    libraries.set_search_path(copy(BUILD / standalone.HOOKS, prefix / standalone.HOOKS), "$ORIGIN")
    copy(BUILD / standalone.SHELL_PRELUDE, prefix / standalone.SHELL_PRELUDE)
    sdk = sorted((BUILD / "sdk").glob("*.so"))
    for library in sdk:
        libraries.set_search_path(copy(library, folder / library.name), "$ORIGIN")
    on_pytorch = [*trainers, *standalone.ops_libraries(choices.with_cuda)]
    # An absolute path stays as it is when it is joined to another.
    search = ["$ORIGIN", *(str(Path("$ORIGIN", path)) for path in torch.library_folders)]
    for library in on_pytorch:
        libraries.set_search_path(copy(library, folder / library.name), ":".join(search))

    needed = libraries.needed_by([*programs, *sdk, *on_pytorch, *of_python])
    libraries.gather(needed, folder)
    libraries.add_linker_name(folder)
    interpreter = [Path(sys.executable).resolve()] if of_python else []
    libraries.write_notices({*needed.values(), *interpreter}, prefix / "share/cairn/licenses")


def add_cmake_package(prefix: Path) -> None:
    """Adds the public headers, all that they include, and the files that find_package reads."""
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


def add_python_package(prefix: Path) -> None:
    (prefix / "share/cairn").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(wheel.build(prefix / "share/cairn")) as archive:
        archive.extractall(prefix / "python")


def assemble(prefix: Path, choices: Choices) -> None:
    add_binaries(prefix, choices)
    add_cmake_package(prefix)
    add_python_package(prefix)
    litter = shutil.ignore_patterns(".*", "__pycache__", "build")
    for name in SHARED_FOLDERS:
        shutil.copytree(ROOT / name, prefix / "share/cairn" / name, ignore=litter, symlinks=True)
    shutil.copytree(ROOT / "proto/cairn", prefix / "share/cairn/proto/cairn")
    files = [path.relative_to(prefix) for path in prefix.rglob("*") if not path.is_dir()]
    (prefix / FILE_LIST).write_text("".join(f"{file}\n" for file in sorted([*files, FILE_LIST])))


def listed_files(prefix: Path) -> set[Path]:
    """The files that the installation in `prefix` lists as its own, relative to `prefix`."""
    file = prefix / FILE_LIST
    return set(map(Path, file.read_text().splitlines())) if file.exists() else set()


def remove(file: Path) -> None:
    """Removes a file, what Python has compiled from it, and the folders that are then empty."""
    compiled = file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*.pyc")
    for path in [file, *(compiled if file.suffix == ".py" else [])]:
        path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            os.removedirs(path.parent)


def install(prefix: Path, choices: Choices) -> None:
    """Installs into `prefix`, over any earlier installation.

    Each file is replaced by renaming, which running programs survive. The only files that are
    removed are those that the earlier installation listed and this one lacks.
    """
    prefix.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".cairn-", dir=prefix) as scratch:
        staged = Path(scratch)
        assemble(staged, choices)
        earlier, files = listed_files(prefix), listed_files(staged)
        # PyTorch's record is moved in after the trainer, since it says which PyTorch that trainer
        # fits. The programs come last, so that a new one never starts with old libraries.
        for file in sorted(
            files, key=lambda file: (file.parts[0] == "bin", file == PYTORCH_RECORD)
        ):
            target = prefix / file
            target.parent.mkdir(parents=True, exist_ok=True)
            beside = target.with_name(f".{target.name}.new")  # PREFIX/bin may be another mount.
            Path(shutil.move(staged / file, beside)).replace(target)
            beside.unlink(missing_ok=True)  # Renaming does nothing if both are links to one file.
    for file in earlier - files:
        remove(prefix / file)
    print(f"Installed in {prefix}; put {prefix / 'bin'} on PATH.")
    if (torch := choices.users_torch) and not choices.cpu_only and not choices.with_cuda:
        has = f"is for CUDA {torch.cuda}" if torch.cuda else "has no CUDA"
        print(
            f"This trainer uses CPUs only: PyTorch {torch.version} {has}, and cairn's kernels need "
            f"CUDA {pytorch.CUDA_MAJOR}. For GPUs, install such a PyTorch and run this again."
        )


def package(choices: Choices) -> None:
    version = subprocess.check_output([BUILD / "bin/cairn", "--version"], text=True).split()[-1]
    name = f"cairn-{version}-linux-{platform.machine()}{'-cpu' if choices.cpu_only else ''}"
    folder = BUILD / "dist"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        staged, archive = Path(scratch, name), Path(scratch, f"{name}.tar.gz")
        assemble(staged, choices)
        # The quickest level, as there are gigabytes to compress.
        options = ["--use-compress-program=gzip -1", "--owner=0", "--group=0", "--mode=a+rX,go-w"]
        subprocess.run(["tar", "-cf", archive, *options, "-C", scratch, name], check=True)
        for file in (archive, *staged.glob("share/cairn/*.whl")):
            print(file.replace(folder / file.name))


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    installing, packaging = commands.add_parser("install"), commands.add_parser("package")
    installing.add_argument("prefix", type=Path, help="the folder, as in ~/.local")
    installing.add_argument("--python", help="use this Python's PyTorch, and copy none")
    packaging.set_defaults(python=None)
    for command in (installing, packaging):
        command.allow_abbrev = False  # ./dev looks for --python by its whole name.
        command.add_argument("--cpu", action="store_true", help="small, and for CPUs alone")
    return parser.parse_args()


def main() -> None:
    arguments = read_arguments()
    try:
        # A wrong --python is refused before the build, which may take half an hour.
        torch = None if arguments.python is None else pytorch.of(arguments.python)
        choices = Choices(arguments.cpu, torch)
        subprocess.run([ROOT / "dev", "build", "programs", "sdk"], stdout=sys.stderr, check=True)
        # All that is in build/bin gets installed, so drop what is no longer built.
        standalone.ninja_tool("cleandead")
        if arguments.command == "install":
            install(arguments.prefix.expanduser().absolute(), choices)
        else:
            package(choices)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"dev: {error}")


if __name__ == "__main__":
    main()
