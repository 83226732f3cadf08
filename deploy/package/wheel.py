"""Makes the wheel: the Python package, its compiled parts, and the libraries that those load.

The wheel is loaded into a process that cairn did not set up. That has the machine's C++ runtime,
which may be older than ours, and perhaps other builds of Protobuf, Abseil and ONNX. So every
library in the wheel gets a name of its own, and so does every symbol in them: the loader shares
some symbols of C++ across the whole process, even between libraries that were loaded privately.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import libraries

ROOT = Path(__file__).resolve().parents[2]
BUILT_PACKAGE = ROOT / "build/python/cairn"
OF_PYTORCH = re.compile(r"lib(torch\w*|c10\w*|gomp|cudart|cublas)\.so.*")
CPP_RUNTIME = {"libstdc++.so.6", "libgcc_s.so.1"}
# Highway's symbols are not renamed, since the op maker links what it compiles with that library,
# and such code knows only the real names.
OF_HIGHWAY = re.compile(r"_Z[A-Z]*3hwy.*")

# setuptools tags a wheel for a platform only if it believes that it compiled something.
SETUP = """
import setuptools

class Compiled(setuptools.Distribution):
    def has_ext_modules(self):
        return True

tags = {"py_limited_api": "cp310", "plat_name": "manylinux_2_34_x86_64"}
setuptools.setup(distclass=Compiled, options={"bdist_wheel": tags})
"""


def _run(*command: str | Path) -> str:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise OSError(f"the wheel could not be built:\n{result.stdout}{result.stderr}")
    return result.stdout


def _private_name(library: str) -> str:
    return "libcairn-" + library.removeprefix("lib")


def _throws_into_pytorch(file: Path) -> bool:
    """Whether its exceptions reach PyTorch. If so, it must use the process's own C++ runtime."""
    return file.name.startswith("libcairn_ops")


def _needs(file: Path) -> list[str]:
    """The libraries that `file` loads and that nobody else brings."""
    names, _ = libraries.dynamic_section(file)
    return [
        name
        for name in names
        if not libraries.OF_THE_MACHINE.fullmatch(name)
        and not OF_PYTORCH.fullmatch(name)
        and not name.startswith("libcairn_")
        and not (name in CPP_RUNTIME and _throws_into_pytorch(file))
    ]


def _copy_needs(modules: list[Path], folder: Path) -> list[Path]:
    """Copies what `modules` load into `folder`, under private names, and returns the copies."""
    folder.mkdir()
    sources: dict[Path, Path] = {}
    waiting = list(modules)
    while waiting:
        for name in _needs(waiting.pop()):
            if (copy := folder / _private_name(name)) not in sources:
                sources[copy] = (libraries.ENVIRONMENT / "lib" / name).resolve()
                waiting.append(shutil.copyfile(sources[copy], copy))
    libraries.write_notices(set(sources.values()), folder / "licenses")
    # The package of the C++ runtime does not keep its terms where the others do.
    terms = libraries.ENVIRONMENT / "share/licenses/libstdc++"
    shutil.copytree(terms, folder / "licenses/libstdcxx", dirs_exist_ok=True)
    return list(sources)


def _defined_symbols(files: list[Path]) -> set[str]:
    listed = _run("nm", "--dynamic", "--defined-only", "--without-symbol-versions", *files)
    # A symbol of type A only names a version, such as GLIBCXX_3.4, and so is left out.
    return set(re.findall(r"^\w+ [^A] (\S+)$", listed, re.MULTILINE))


def _rename_symbols(modules: list[Path], bundled: list[Path], table: Path) -> None:
    modules = [module for module in modules if not _throws_into_pytorch(module)]
    # Of a module's own symbols only those of C++ are renamed. Python finds the C functions by name.
    mangled = {name for name in _defined_symbols(modules) if name.startswith("_Z")}
    names = sorted(it for it in _defined_symbols(bundled) | mangled if not OF_HIGHWAY.fullmatch(it))
    table.write_text("".join(f"{name} {name}.cairn\n" for name in names))
    for file in modules + bundled:
        _run("patchelf", "--rename-dynamic-symbols", table, file)


def _add_compiled_parts(package: Path, scratch: Path) -> None:
    modules = [
        Path(shutil.copy(module, package / module.relative_to(BUILT_PACKAGE)))
        for module in sorted(BUILT_PACKAGE.rglob("*.so"))
    ]
    bundled = _copy_needs(modules, package / "_libraries")
    _run("strip", "--strip-unneeded", *modules, *bundled)
    _rename_symbols(modules, bundled, scratch / "symbols")
    for file in modules + bundled:
        renames = [
            it for name in _needs(file) for it in ("--replace-needed", name, _private_name(name))
        ]
        _run("patchelf", "--set-soname", file.name, *renames, file)
        libraries.set_search_path(file, "$ORIGIN:$ORIGIN/../_libraries")


def build(folder: Path) -> Path:
    """Writes the wheel into `folder`, from what has been built, and returns its path."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        package = project / "client/python/cairn"
        litter = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "client/python/cairn", package, ignore=litter)
        _add_compiled_parts(package, project)
        shutil.copy(ROOT / "pyproject.toml", project)
        (project / "setup.py").write_text(SETUP)
        # Isolated, so that this file and a folder named build cannot stand in for PyPI's packages.
        _run(sys.executable, "-I", "-m", "build", "--wheel", "--no-isolation", project)
        (wheel,) = project.glob("dist/*.whl")
        return Path(shutil.move(wheel, folder / wheel.name))
