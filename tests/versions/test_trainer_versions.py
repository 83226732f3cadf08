"""The trainer on other versions of PyTorch: `./dev install --python`, and deploy/gpu-check."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import ROOT
from installed import check_a_python_model, check_the_speech_example, rival_libraries, run

WHERE = "import torch; print(torch.__version__, torch.__path__[0])"
VECTORS = """
from native_ops import vectors
cases = list(vectors.tensor_cases())
for op, case in cases:
    vectors.check(op, case, "cpu")
print(len(cases))
"""

# The trainer does not depend on Python's version, so each PyTorch is tried once.
OLDEST, NEWEST = "python3.12-torch2.11", "python3.14-torch2.16"


def under(*names):
    """Runs a test in each of these environments of conftest.py."""
    return pytest.mark.parametrize("other_python", names, indirect=True, scope="session")


class UsersEnvironment:
    """A virtual environment whose files are links to another's, so that a test can replace them."""

    def __init__(self, original, folder):
        run(original, "-m", "venv", "--without-pip", folder)
        self.python = folder / "bin/python"
        self.version, torch = run(original, "-I", "-c", WHERE).split()
        (packages,) = folder.glob("lib/python*/site-packages")
        shutil.copytree(Path(torch).parent, packages, dirs_exist_ok=True, copy_function=os.link)
        self.torch = packages / "torch"


@pytest.fixture(scope="module")
def installation(other_python):
    # Beside the original, as hard links need one file system. A fixed name lets ccache work.
    folder = Path(f"{other_python.parents[1]}-linked")
    shutil.rmtree(folder, ignore_errors=True)
    try:
        environment = UsersEnvironment(other_python, folder / "env")
        run(ROOT / "dev", "install", folder / "made", "--python", environment.python)
        yield (folder / "made").rename(folder / "moved elsewhere"), environment
    finally:
        shutil.rmtree(folder)


@pytest.fixture
def call(tmp_path):
    variables = {"LD_LIBRARY_PATH": str(rival_libraries(tmp_path / "rivals"))}
    return lambda *words: run(*words, cwd=tmp_path, env=variables)


@under(OLDEST, NEWEST)
def test_it_uses_that_pytorch_and_holds_none(installation, call):
    prefix, environment = installation
    said = json.loads(call(prefix / "bin/cairn", "doctor", "--json"))["torch"]
    assert said["version"].partition("+")[0] == environment.version.partition("+")[0]
    assert said["python"] == str(environment.python)
    assert said["cuda"].startswith("13.") and said["nccl"]
    assert [*prefix.rglob("libtorch*"), *prefix.rglob("libcudart*")] == []


@under(OLDEST, NEWEST)
def test_the_speech_example_runs(installation, call, tmp_path):
    check_the_speech_example(call, installation[0], tmp_path)


@under(OLDEST, NEWEST)
def test_a_python_model_trains(installation, tmp_path):
    check_a_python_model(
        lambda *words: run(*words, cwd=tmp_path, env={}), installation[0], tmp_path
    )


@under(OLDEST, NEWEST)
def test_the_op_vectors_pass(installation):
    prefix, environment = installation
    variables = {"PYTHONPATH": f"{prefix / 'python'}:{ROOT / 'tests/e2e'}"}
    assert int(run(environment.python, "-c", VECTORS, env=variables)) > 20


@under(OLDEST, NEWEST)
def test_an_upgrade_is_noticed(installation, tmp_path):
    prefix, environment = installation
    aside = environment.torch.rename(environment.torch.with_name("aside"))
    try:
        # The build environment's is a real PyTorch of another version.
        version, folder = run("python", "-c", WHERE).split()
        environment.torch.symlink_to(folder)
        with pytest.raises(AssertionError) as failure:
            check_the_speech_example(lambda *w: run(*w, cwd=tmp_path, env={}), prefix, tmp_path)
    finally:
        environment.torch.unlink()
        aside.rename(environment.torch)
    assert f"has been replaced by {version}" in str(failure.value)
    remedy = [ROOT / "dev", "install", prefix, "--python", environment.python]
    assert shlex.join(map(str, remedy)) in str(failure.value)


@under(OLDEST, NEWEST)
def test_another_cuda_gives_a_trainer_for_cpus_and_says_so(installation, call, tmp_path):
    _, environment = installation
    file = environment.torch / "version.py"
    original = file.rename(file.with_name("original"))
    try:
        file.write_text(original.read_text() + "cuda = '12.8'\n")
        said = run(ROOT / "dev", "install", tmp_path / "made", "--python", environment.python)
        assert "uses CPUs only" in said and "is for CUDA 12.8" in said
        described = json.loads(call(tmp_path / "made/bin/cairn", "doctor", "--json"))
        assert (described["torch"]["nccl"], described["gpu_architectures"]) == ("", [])
    finally:
        original.replace(file)
        shutil.rmtree(tmp_path / "made", ignore_errors=True)


@under(OLDEST)
def test_gpu_check_builds_and_runs(other_python):
    """With the machine's own compilers, as on a GPU host."""
    path = "/usr/local/cuda/bin:/usr/bin:/bin"
    for name in ("g++", "cmake", "ninja", "nvcc"):
        if not shutil.which(name, path=path):
            pytest.skip(f"this machine has no {name} of its own")
    run(ROOT / "deploy/gpu-check", "--bundle")
    assert (ROOT / "build/gpu-bundle.tar.xz").stat().st_size < 30 << 20
    variables = {"PATH": path, "PYTHON": str(other_python), "HOME": os.environ["HOME"]}
    assert "FAILED" not in run(ROOT / "deploy/gpu-check", "--emulate", env=variables)
    doctor = [ROOT / "deploy/gpu-check", "--exec", "cairn", "doctor", "--json"]
    said = json.loads(subprocess.run(doctor, env=variables, stdout=subprocess.PIPE).stdout)["torch"]
    assert said["version"].startswith("2.11") and said["cuda"] and said["nccl"]
