"""Installations, used by a stranger who has neither the checkout nor the build environment.

`./dev test install` takes the one that is installed directly. `./dev test package` takes the
archive and one from a fresh clone of the last commit, which costs several minutes.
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

NOBODY = 65534
DIGITS = ["zero", "one", "two"]

# Usage: sh -c HIDE sh FOLDER... -- COMMAND...
HIDE = f"""
while [ "$1" != -- ]; do [ ! -d "$1" ] || mount -t tmpfs none "$1" || exit; shift; done
shift
exec setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups /usr/bin/env -i "$@"
"""


def run(*words, **options):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@contextlib.contextmanager
def open_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="cairn-", dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@pytest.fixture(scope="module", params=["direct", "archive", "clone"])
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
            assert Path(wheel).name.endswith("-py3-none-any.whl")
            made.mkdir()
            run("tar", "-xf", archive, "-C", made, "--strip-components=1")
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


def test_the_speech_example_runs(prefix, stranger):
    recordings = stranger.folder / "recordings"
    recordings.mkdir()
    for digit, word in enumerate(DIGITS):
        for index in (0, 5, 10, 11):
            run("flite", "-t", word, "-o", recordings / f"{digit}_flite_{index}.wav")
    cairn, example = prefix / "bin/cairn", prefix / "share/cairn/examples/fsdd/experiment.yaml"
    stranger(cairn, "run", example, "--cpus=2", f"--set=inputs.recordings.path={recordings}")
    assert json.loads(stranger(cairn, "get", "test_score.word_errors"))["length"] == len(DIGITS)
    assert set(json.loads(stranger(cairn, "status", "--summary", "--json"))["counts"]) == {"done"}
    stranger(cairn, "doctor")


def test_everything_that_was_built_is_there_and_loads_only_its_own_libraries(prefix, stranger):
    built = [*(ROOT / "build/bin").iterdir(), *(ROOT / "build/python").rglob("*.so")]
    files = [
        prefix / ("lib/cairn" if file.suffix == ".so" else "bin") / file.name for file in built
    ]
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


USES_THE_COMPILED_PARTS = """
import importlib, torch
for name in ("cairn.ops", "cairn.export._native"):
    try:
        importlib.import_module(name)
    except ImportError as error:
        print(error)
import os
os.environ["PATH"] = {folder!r}
import cairn.export, cairn.ops
model = cairn.export.to_onnx(torch.nn.ReLU(), (torch.ones(2),))
print(cairn.__file__, [node.op_type for node in model.graph.node], open("/proc/self/maps").read())
"""


def test_the_wheel_finds_the_compiled_parts_or_says_what_is_missing(prefix, tmp_path):
    (wheel,) = prefix.glob("share/cairn/*.whl")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps"]
    run(*pip, "--target", tmp_path, wheel)
    script = USES_THE_COMPILED_PARTS.format(folder=str(prefix / "bin"))
    said = run(sys.executable, "-c", script, env={}, cwd=tmp_path)
    assert f"{tmp_path}/cairn/__init__.py ['Relu']" in said
    for name in ("libcairn_ops.so", "_cairn_export"):
        assert f"needs the compiled library {name}" in said
        assert f"{prefix}/lib/cairn/{name}" in said
