"""Prepares a build folder for deploy/standalone, and compiles the trainer for a user's PyTorch."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import libraries
import pytorch

BUILD = pytorch.CLONE / "build"
# What a worker puts into its jobs.
HOOKS = "lib/cairn/libcairn_hooks.so"
SHELL_PRELUDE = "lib/cairn/strict.sh"
TRAINERS = ["libcairn_trainer.so", "libcairn_trainer_cuda.so"]
# The trainer's sources include headers from these folders of the build environment.
HEADER_FOLDERS = ["absl", "nlohmann", "onnxruntime"]


def ninja_tool(*arguments: str) -> list[str]:
    return subprocess.check_output(["ninja", "-C", BUILD, "-t", *arguments], text=True).splitlines()


def trainers_in(build: Path, with_cuda: bool) -> list[Path]:
    return [build / "lib/cairn" / name for name in TRAINERS[: 2 if with_cuda else 1]]


def ops_libraries(with_cuda: bool) -> list[Path]:
    names = ["libcairn_ops.so", "libcairn_ops_cuda.so"][: 2 if with_cuda else 1]
    return [BUILD / "python/cairn/ops" / name for name in names]


def archives() -> set[Path]:
    """The static libraries that the main build links into the trainer."""
    inputs = ninja_tool("query", *(f"lib/cairn/{name}" for name in TRAINERS))
    # Ninja lists the libraries of a link as implicit inputs, each on a line "| PATH".
    words = map(str.split, inputs)
    return {BUILD / w[1] for w in words if w[0] == "|" and w[1].endswith(".a")}


def add_prebuilt(folder: Path) -> None:
    """Copies what the main build has made into `folder`.

    Files keep their times, so that a later build there compiles only what has changed.
    """
    shutil.rmtree(folder / "prebuilt", ignore_errors=True)
    (folder / "prebuilt/lib").mkdir(parents=True)
    for archive in archives():
        shutil.copy2(archive, folder / "prebuilt/lib")
    for name in HEADER_FOLDERS:
        shutil.copytree(
            libraries.ENVIRONMENT / "include" / name, folder / "prebuilt/include" / name
        )


def compile_trainer(torch: pytorch.PyTorch, with_cuda: bool) -> list[Path]:
    """Compiles the trainer for that PyTorch, and gives its libraries."""
    # Each PyTorch gets a build folder of its own. Ninja could not notice a change by itself, since
    # it goes by the times of headers, which say nothing after pip has replaced them.
    key = repr((sys.prefix, torch.folder, torch.version_file, torch.library_sizes, with_cuda))
    folder = BUILD / "trainers" / hashlib.sha256(key.encode()).hexdigest()[:12]
    add_prebuilt(folder)
    shutil.rmtree(folder / "lib/cairn", ignore_errors=True)
    (folder / "lib/cairn").mkdir(parents=True)
    needed = libraries.needed_by(trainers_in(BUILD, with_cuda))
    needed |= {file.name: file for file in ops_libraries(with_cuda)}
    for name, file in needed.items():
        if name not in TRAINERS:
            (folder / "lib/cairn" / name).symlink_to(file)
    settings = {
        "CAIRN_PYTHON": torch.python,
        "CAIRN_CUDA": "ON" if with_cuda else "OFF",
        "CMAKE_CXX_COMPILER": libraries.ENVIRONMENT / "bin/g++",
    }
    if with_cuda:
        packages = Path(pytorch.of_this_python().folder).parent
        settings["CMAKE_CUDA_COMPILER"] = packages / "nvidia/cu13/bin/nvcc"
    configure = ["cmake", "-S", str(pytorch.CLONE / "deploy/standalone"), "-B", str(folder)]
    configure += ["-GNinja", "--log-level=WARNING"]
    configure += [f"-D{name}={value}" for name, value in settings.items()]
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
    for command in (configure, ["cmake", "--build", str(folder), "--parallel", jobs]):
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
            raise OSError(
                f"the trainer does not compile with PyTorch {torch.version} of {torch.python}, as "
                "shown above; leave out --python to install with the PyTorch that cairn brings"
            )
    return trainers_in(folder, with_cuda)
