"""Installations, used by a stranger who has neither the checkout nor the build environment.

`./dev test install` takes the one that is installed directly. `./dev test package` takes the
archive, the small one for CPUs and one from a fresh clone of the last commit, which costs minutes.
"""

import json
import math
import shutil
from pathlib import Path

import pytest
from harness import ROOT, eventually
from installed import check_a_python_model, check_the_speech_example, rival_libraries


def pytest_generate_tests(metafunc):
    ways = ["direct", "archive", "clone", "small"]
    if metafunc.function is test_its_own_python_captures_and_has_only_what_cairn_needs:
        ways.remove("small")
    metafunc.parametrize("prefix", ways, indirect=True, scope="session")


def need_system(*names):
    for name in names:
        if not shutil.which(name, path="/usr/bin"):
            pytest.skip(f"this machine has no /usr/bin/{name} of its own")


@pytest.fixture
def on_a_cluster(stranger):
    """Runs commands as the stranger, with libraries on LD_LIBRARY_PATH that must not be loaded."""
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
