"""Installations, used by a stranger who has neither the checkout nor the build environment.

`./dev test install` takes the one that is installed directly. `./dev test package` takes the
archive, the small one for CPUs and one from a fresh clone of the last commit, which costs minutes.
"""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import ROOT, eventually
from installed import check_a_python_model, check_the_speech_example, rival_libraries, run

NOBODY = 65534

# Usage: sh -c HIDE sh FOLDER... -- COMMAND...
HIDE = f"""
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1" || exit; shift; done
shift
exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups /usr/bin/env -i "$@"
"""


@contextlib.contextmanager
def open_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="cairn-", dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


def pytest_generate_tests(metafunc):
    ways = ["direct", "archive", "clone", "small"]
    if metafunc.function is test_its_own_python_captures_and_has_only_what_cairn_needs:
        ways.remove("small")
    metafunc.parametrize("prefix", ways, indirect=True, scope="module")


@pytest.fixture(scope="module")
def prefix(request):
    with open_folder() as folder:
        made = folder / "made"
        if request.param == "direct":
            # As if an earlier version were there, among the user's own files.
            (made / "share/cairn").mkdir(parents=True)
            (made / "share/cairn/installed-files.txt").write_text("share/cairn/outdated\n")
            for name in ("outdated", "mine"):
                (made / "share/cairn" / name).touch()
            run(ROOT / "dev", "install", "made", cwd=folder)
            assert not (made / "share/cairn/outdated").exists()
            assert (made / "share/cairn/mine").exists()
        elif request.param == "archive":
            archive, wheel = run(ROOT / "dev", "package").splitlines()
            assert Path(wheel).name.endswith("_x86_64.whl")
            made.mkdir()
            run("tar", "-xf", archive, "-C", made, "--strip-components=1")
            Path(archive).unlink()
        elif request.param == "small":
            # It takes the place of a whole one that has been used, and installed twice.
            for _ in range(2):
                run(ROOT / "dev", "install", made)
            assert list(made.rglob(".*.new")) == []
            run(made / "lib/cairn/python/bin/python3", "-c", "import cairn.export", env={})
            run(ROOT / "dev", "install", made, "--cpu")
            assert not (made / "lib/cairn/python").exists()
            assert sum(file.lstat().st_size for file in made.rglob("*")) < 1 << 30
        else:
            run("git", "clone", ROOT.as_uri(), folder / "clone")
            run(folder / "clone/dev", "install", made)
            shutil.rmtree(folder / "clone")
        yield made.rename(folder / "moved elsewhere")


class Stranger:
    def __init__(self, folder):
        self.folder = folder

    def command(self, *words):
        isolate = ["unshare", "--mount", "sh", "-c", HIDE, "sh", sys.prefix, ROOT, "--"]
        return list(map(str, [*isolate, *words]))

    def __call__(self, *words):
        return run(*self.command(*words), cwd=self.folder).strip()

    @contextlib.contextmanager
    def running(self, *words):
        with subprocess.Popen(self.command(*words), cwd=self.folder) as process:
            try:
                yield
            finally:
                process.terminate()


@pytest.fixture
def stranger():
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("hiding the checkout and changing the user need root")
    with open_folder() as folder:
        user = Stranger(folder)
        assert user("/bin/sh", "-c", f'id -u; ls "{ROOT}"/* 2>/dev/null | wc -l').split() == [
            str(NOBODY),
            "0",
        ]
        yield user


def need_system(*names):
    for name in names:
        if not shutil.which(name, path="/usr/bin"):
            pytest.skip(f"this machine has no /usr/bin/{name} of its own")


@pytest.fixture
def on_a_cluster(stranger):
    rivals = rival_libraries(stranger.folder / "rivals")
    return lambda *words: stranger(f"LD_LIBRARY_PATH={rivals}", *words)


def test_the_speech_example_runs(prefix, stranger, on_a_cluster):
    check_the_speech_example(on_a_cluster, prefix, stranger.folder)


def test_doctor_shows_cuda_unless_it_is_for_cpus(request, prefix, on_a_cluster):
    said = json.loads(on_a_cluster(prefix / "bin/cairn", "doctor", "--json"))
    assert all(finding["ok"] for finding in said["findings"])
    has_cuda = request.node.callspec.params["prefix"] != "small"
    facts = [said["torch"][name] for name in ("cuda", "nccl", "python")]
    assert list(map(bool, [*facts, said["gpu_architectures"]])) == [has_cuda] * 4


DESCRIBES_ITSELF = """
import torch  # First, so that sqlite3 must make do with the C++ runtime that is loaded by then.
import importlib.metadata, json, site, sqlite3, ssl, cairn.export, cairn.ops
names = [distribution.name for distribution in importlib.metadata.distributions()]
print(json.dumps([torch.__version__, cairn.__file__, names, site.ENABLE_USER_SITE]))
"""


def test_its_own_python_captures_and_has_only_what_cairn_needs(prefix, stranger, on_a_cluster):
    torch = json.loads(stranger(prefix / "bin/cairn", "doctor", "--json"))["torch"]
    assert Path(torch["python"]).is_relative_to(prefix)
    said = on_a_cluster(torch["python"], "-c", DESCRIBES_ITSELF)
    version, package, names, uses_the_users_packages = json.loads(said)
    assert version.partition("+")[0] == torch["version"].partition("+")[0]
    assert Path(package).is_relative_to(prefix) and not uses_the_users_packages
    assert {"torch", "onnxruntime", "grpcio"} <= set(names)
    assert not {"mypy", "ruff", "pytest", "nvidia-cuda-nvcc"} & set(names)
    assert "No broken requirements" in stranger(torch["python"], "-m", "pip", "check")
    check_a_python_model(on_a_cluster, prefix, stranger.folder)


def test_every_program_is_there_and_loads_only_its_own_libraries(prefix, stranger):
    files = [prefix / "bin" / file.name for file in (ROOT / "build/bin").iterdir()]
    files += prefix.glob("lib/cairn/libcairn_*.so")
    files += prefix.glob("lib/cairn/python/bin/python3")
    loaded = stranger("/usr/bin/ldd", *files)
    assert "not found" not in loaded
    foreign = {
        line.split(".so")[0].strip()
        for line in loaded.splitlines()
        if "=> /" in line and str(prefix) not in line
    }
    assert foreign <= {
        "libc",
        "libm",
        "libmvec",
        "libdl",
        "librt",
        "libpthread",
        "libresolv",
        "libutil",
    }


def test_the_cmake_example_builds_with_the_machines_compiler(prefix, stranger):
    need_system("cmake", "c++", "make")
    cmake = ["PATH=/usr/bin", "cmake"]
    example = prefix / "share/cairn/examples/cmake"
    stranger(*cmake, "-S", example, "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    stranger(*cmake, "--build", "build")
    assert float(stranger("build/ctc_loss")) == pytest.approx(-math.log(3 / 4), abs=1e-5)

    job = {"kind": "command", "with": {"run": "echo 42 > out", "outputs": {"out": "out"}}}
    (stranger.folder / "e.yaml").write_text(json.dumps({"jobs": {"job": job}}))
    cairn = prefix / "bin/cairn"
    with stranger.running(cairn, "server"):
        eventually((stranger.folder / ".cairn/server.json").exists, "the server")
        with stranger.running(cairn, "worker"):
            assert Path(stranger("build/run_experiment", "e.yaml", "job.out")).read_text() == "42\n"


def test_a_built_in_op_compiles_with_the_machines_compiler(prefix, stranger):
    need_system("c++")
    job = {"kind": "compile_native_op", "with": {"native_op": "NativeLstm2"}}
    (stranger.folder / "e.yaml").write_text(json.dumps({"jobs": {"job": job}}))
    stranger("PATH=/usr/bin", f"HOME={stranger.folder}", prefix / "bin/cairn", "run", "e.yaml")
    library = stranger(prefix / "bin/cairn", "path", "job.op")
    assert "not found" not in stranger("/usr/bin/ldd", library)


def test_a_recipe_runs_with_the_machines_python(prefix, stranger):
    need_system("python3")
    shutil.copy(ROOT / "client/cli/starters/recipe.py", stranger.folder)
    stranger("PATH=/usr/bin", prefix / "bin/cairn", "run", "recipe.py")
    assert "is best" in stranger(prefix / "bin/cairn", "get", "summarize.result")
