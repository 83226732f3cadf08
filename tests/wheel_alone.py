"""Builds the wheel, and runs it in a Python with a bare environment: no cairn and no compiler."""

import subprocess
import sys
from pathlib import Path

from harness import ROOT

BUILD = "import pathlib, sys, wheel; print(wheel.build(pathlib.Path(sys.argv[1])))"
CHECK_VECTORS = f"""
import runpy
vectors = runpy.run_path({str(ROOT / "tests/e2e/native_ops/vectors.py")!r})
cases = vectors["tensor_cases"]()
assert len(cases) > 20
for op, case in cases:
    vectors["check"](op, case, "cpu")
"""


def output_of(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(folder):
    return Path(output_of(sys.executable, "-c", BUILD, folder, cwd=ROOT / "deploy/package").strip())


class User:
    """Installs `package` into `folder`, and runs `python` with nothing but that."""

    def __init__(self, python, package, folder):
        self.python, self.folder, self.site = python, folder, folder / "site"
        options = ["--no-index", "--no-deps", "--no-build-isolation", "--target", self.site]
        output_of(python, "-I", "-m", "pip", "install", *options, package)

    def __call__(self, *arguments, **variables):
        # A Python from conda-forge brings a new C++ runtime, but others use the machine's old one.
        # Preloading that one tests the harder case.
        usual = {"PYTHONPATH": self.site, "LD_PRELOAD": machines_cpp_runtime(), "PATH": "/nowhere"}
        return output_of(self.python, *arguments, env=usual | variables, cwd=self.folder)


def machines_cpp_runtime():
    known = output_of("/sbin/ldconfig", "--print-cache").splitlines()
    return next(line.split()[-1] for line in known if "libstdc++.so.6 (libc6,x86-64)" in line)
