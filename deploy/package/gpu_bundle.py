"""Packs all that a GPU host need not compile; `deploy/gpu-check --bundle` runs it.

The bundle unpacks to most of a build folder. The host adds the ops and the trainer, which it
compiles against its own CUDA and PyTorch.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import libraries
import standalone

BUILD = standalone.BUILD
ROOT = BUILD.parent
ARCHIVE = BUILD / "gpu-bundle.tar.xz"
MOST_MEBIBYTES = 30
TEST_TOOLS = {
    "job_file": "tests/bin/job_file",
    "cairn_emulated_ops": "tests/lib/libcairn_emulated_ops.so",
    "cairn_vector_width": "tests/lib/libcairn_vector_width.so",
}


def sources_of_archives() -> dict[str, str]:
    """The digest of each file of the clone that went into the static libraries."""
    folders = [f"/{archive.stem.removeprefix('lib')}.dir/" for archive in standalone.archives()]
    names: set[str] = set()
    is_wanted = False
    # An object's name begins a line, and what it was compiled from follows, indented.
    for line in standalone.ninja_tool("deps"):
        if not line.startswith(" "):
            is_wanted = any(folder in line for folder in folders)
        elif is_wanted:
            names.add(line.strip())
    files = {(BUILD / name).resolve() for name in names}
    return {
        str(file.relative_to(ROOT)): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in sorted(files)
        if file.is_relative_to(ROOT) and not file.is_relative_to(BUILD)
    }


def leave_out_icu(folder: Path) -> None:
    """Replaces the ICU libraries in `folder` with small ones whose functions only abort.

    ICU would take a third of the bundle. SQLite links it for collations and case folding, which
    none of cairn's queries uses.
    """
    listing = ["nm", "--dynamic", "--undefined-only", "-j", str(folder / "libsqlite3.so.0")]
    imported = subprocess.check_output(listing, text=True).split()
    for library in folder.glob("libicu*.so.*"):
        # Each of ICU's names ends in its version.
        names = [name for name in imported if name.endswith(f"_{library.suffix[1:]}")]
        source = "".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in names)
        command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", str(library)]
        subprocess.run(command, input=source, text=True, check=True)


def assemble(folder: Path) -> None:
    standalone.add_prebuilt(folder)
    subprocess.run(["strip", "--strip-unneeded", *folder.glob("prebuilt/lib/*.a")], check=True)
    compiled_there = standalone.ops_libraries(with_cuda=True)
    modules = [file for file in (BUILD / "python").rglob("*.so") if file not in compiled_there]
    files = [*(BUILD / "bin").iterdir(), *modules, *(BUILD / name for name in TEST_TOOLS.values())]
    for file in files:
        name = file.relative_to(BUILD)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["strip", "--strip-unneeded", "-o", folder / name, file], check=True)
        top = "$ORIGIN" + "/.." * len(name.parent.parts)
        libraries.set_search_path(folder / name, f"{top}/lib/cairn:{top}/python/cairn/ops")

    needed = libraries.needed_by([*files, *standalone.trainers_in(BUILD, with_cuda=True)])
    needed = {name: file for name, file in needed.items() if not file.is_relative_to(BUILD)}
    shared = folder / "lib/cairn"
    shared.mkdir(parents=True)
    for name_in_build in (standalone.HOOKS, standalone.SHELL_PRELUDE):
        shutil.copy2(BUILD / name_in_build, shared)
    with tempfile.TemporaryDirectory() as scratch:
        # They are stripped first, because strip damages a library that patchelf has changed.
        stripped = {file: Path(scratch, file.name) for file in needed.values()}
        for file, copy in stripped.items():
            subprocess.run(["strip", "--strip-unneeded", "-o", copy, file], check=True)
        libraries.gather({name: stripped[file] for name, file in needed.items()}, shared)
    libraries.add_linker_name(shared)
    leave_out_icu(shared)
    # For LD_LIBRARY_PATH: the host's Python must start with a C++ runtime that is new enough.
    (folder / "lib/runtime").mkdir()
    for runtime in ("libstdc++.so.6", "libgcc_s.so.1"):
        (folder / "lib/runtime" / runtime).symlink_to(f"../cairn/{runtime}")
    (folder / "prebuilt/sources.json").write_text(json.dumps(sources_of_archives(), indent=1))


def main() -> None:
    subprocess.run([ROOT / "dev", "build", "programs", *TEST_TOOLS], check=True)
    standalone.ninja_tool("cleandead")  # What is no longer built would be packed too.
    with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
        folder, packed = Path(scratch, "bundle"), Path(scratch, ARCHIVE.name)
        assemble(folder)
        compress = "--use-compress-program=xz --x86 --lzma2=preset=6,dict=192MiB,pb=0,lc=4"
        subprocess.run(
            ["tar", "-cf", packed, compress, "--sort=name", "-C", folder, "."], check=True
        )
        mebibytes = packed.stat().st_size / 2**20
        if mebibytes >= MOST_MEBIBYTES:
            sys.exit(
                f"the bundle has grown to {mebibytes:.1f} MiB, and {MOST_MEBIBYTES} are allowed"
            )
        shutil.move(packed, ARCHIVE)
    print(f"Wrote {ARCHIVE} ({mebibytes:.1f} MiB); take it along with the working tree.")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"gpu-check: {error}")
