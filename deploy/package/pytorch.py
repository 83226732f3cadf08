"""Describes the PyTorch of a Python, for building the trainer and for noticing a later change.

As a script it prints the record of the Python that runs it, which may be any from 3.7 on. It does
not import PyTorch. storage/files/pytorch.cc reads the record as lib/cairn/pytorch.json.
"""

from __future__ import annotations

import importlib.util
import json
import re
import runpy
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

OLDEST = (2, 11)
CUDA_MAJOR = "13"
# The trainer is linked to these.
LINKED = ["libc10.so", "libtorch_cpu.so", "libc10_cuda.so", "libtorch_cuda.so"]
CLONE = Path(__file__).resolve().parents[2]


@dataclass
class PyTorch:
    """The record of one PyTorch. A relative path in it starts at the folder of the record."""

    version: str
    cuda: str  # Empty if it has none.
    python: str
    folder: str
    library_folders: list[str]
    # The text of torch/version.py and the sizes of LINKED show whether PyTorch has been replaced.
    version_file: str
    library_sizes: dict[str, int]
    is_users: bool = False  # Whether it is the user's own, from `--python`.
    clone: str = str(CLONE)  # Empty for a copy, which may go to other machines.
    # The arguments of ./dev that mend a changed PyTorch. The word PREFIX means the installation.
    repair: list[str] = field(default_factory=lambda: ["build"])
    format: int = 1

    @property
    def fits_our_kernels(self) -> bool:
        return self.cuda.partition(".")[0] == CUDA_MAJOR

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"


def of_this_python() -> PyTorch:
    """Describes this Python's PyTorch. Exits with a message if it has none that cairn can use."""
    need = f"cairn needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later"
    pip = f"{sys.executable} -m pip install --upgrade torch"
    found = importlib.util.find_spec("torch")
    if found is None or found.origin is None:
        sys.exit(f"{sys.executable} has no PyTorch, and {need}; `{pip}` installs it")
    folder = Path(found.origin).absolute().parent
    stated = runpy.run_path(str(folder / "version.py"))
    version = stated["__version__"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        sys.exit(f"{sys.executable} has PyTorch {version}, but {need}; `{pip}` upgrades it")
    # conda-forge's has its headers elsewhere, and shares Protobuf and OpenMP with its environment.
    if not (folder / "include/torch/csrc/api/include").is_dir():
        sys.exit(
            f"the PyTorch in {folder} is not packaged as pip's, which cairn needs; use an "
            "environment in which pip installed it, or leave out --python"
        )
    libraries = [folder / "lib" / name for name in LINKED]
    return PyTorch(
        version=version,
        cuda=stated.get("cuda") or "",
        python=sys.executable,
        folder=str(folder),
        # cu13 sorts ahead of the folders of CUDA 12, which another package may have brought.
        library_folders=list(
            map(str, [folder / "lib", *sorted(folder.parent.glob("nvidia/*/lib"))])
        ),
        version_file=(folder / "version.py").read_text(),
        library_sizes={path.name: path.stat().st_size for path in libraries if path.exists()},
    )


def of(python: str) -> PyTorch:
    """Describes that Python's PyTorch. Raises OSError, with what the user should do."""
    asked = subprocess.run([python, __file__], capture_output=True, text=True, check=False)
    if asked.returncode != 0:
        raise OSError(asked.stderr.strip() or f"{python} is not a working Python")
    try:
        return PyTorch(**json.loads(asked.stdout))
    except ValueError:
        raise OSError(f"{python} is not a Python, or prints text when it starts") from None


if __name__ == "__main__":
    sys.stdout.write(of_this_python().to_json())
