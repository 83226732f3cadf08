"""Builds cairn on a GPU host with no network, and checks it there.

It needs the working tree, build/gpu-bundle.tar.xz (`deploy/gpu-check --bundle` makes that where
./dev works), CMake, Ninja, g++, nvcc 13, and as $PYTHON or python3 a Python with PyTorch and
pytest. A step that fails does not stop the others.
"""

import argparse
import contextlib
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUNDLE = ROOT / "build/gpu-bundle.tar.xz"
ON_CARDS = ROOT / "tests/e2e/on_cards"
JOBS = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
LINES_SHOWN = 40
# A kernel that hangs must leave time for the other steps.
SECONDS_ON_A_GPU = 180
# Tests of the ops that use the build environment's BLAS, or the stand-in for a GPU.
NEED_THE_MAIN_BUILD = ["use_the_blas", "stand_in", "a_verdict_is_kept"]
ASK_ARCHITECTURES = """
import torch
for card in range(torch.cuda.device_count()):
    print("%d%d" % torch.cuda.get_device_capability(card))
"""


class Host:
    def __init__(self, folder: Path, logs: Path, emulate: bool) -> None:
        self.folder, self.logs, self.emulate = folder, logs, emulate
        self.seconds = None if emulate else SECONDS_ON_A_GPU
        self.environment = os.environ | {"CAIRN_PYTHON": sys.executable, "PYTHONUNBUFFERED": "1"}
        self.environment.pop("CAIRN_PREFIX", None)
        for name, first in {
            "PATH": f"{folder}/bin:{Path(sys.executable).parent}",
            "PYTHONPATH": f"{folder}/python:{ROOT}/tests",
            "LD_LIBRARY_PATH": f"{folder}/lib/runtime",
        }.items():
            self.environment[name] = ":".join(filter(None, [first, os.environ.get(name)]))

    def run(
        self, log: str, command: Sequence[str | Path], seconds: int | None, status: int = 0
    ) -> tuple[bool, list[str]]:
        """Whether it ended with `status`, and what it printed, which is also added to the log."""
        with (self.logs / f"{log}.log").open("a+", errors="replace") as file:
            start = file.tell()
            try:
                process = subprocess.Popen(
                    command,
                    cwd=ROOT,
                    env=self.environment,
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
            except OSError as error:
                return False, [str(error)]
            try:
                process.wait(seconds)
            except subprocess.TimeoutExpired:
                print(f"\nstopped after {seconds} s", file=file)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            file.seek(start)
            return process.wait() == status, file.read().splitlines()

    def show(self, log: str, command: Sequence[str | Path], status: int = 0) -> bool:
        passed, lines = self.run(log, command, self.seconds, status)
        print(*lines[-2 * LINES_SHOWN :], sep="\n")
        return passed

    def unpack(self) -> bool:
        """Also says whether the bundle was made from the sources that are here."""
        stamp, digest = (
            self.folder / "bundle.sha256",
            hashlib.sha256(BUNDLE.read_bytes()).hexdigest(),
        )
        if not stamp.exists() or stamp.read_text() != digest:
            stamp.write_text("")
            for name in ("bin", "lib", "prebuilt", "python", "tests", "CMakeFiles"):
                shutil.rmtree(self.folder / name, ignore_errors=True)
            (self.folder / "CMakeCache.txt").unlink(missing_ok=True)
            with tarfile.open(BUNDLE) as archive:
                archive.extraction_filter = lambda member, _: member  # It is our own.
                archive.extractall(self.folder)
            stamp.write_text(digest)
        changed = [
            name
            for name, known in json.loads(
                (self.folder / "prebuilt/sources.json").read_text()
            ).items()
            if not (ROOT / name).exists()
            or hashlib.sha256((ROOT / name).read_bytes()).hexdigest() != known
        ]
        if changed:
            print(f"{', '.join(changed)} changed after the bundle was made; run --bundle again")
        return not changed

    def build(self) -> bool:
        cards = subprocess.run(
            [sys.executable, "-c", ASK_ARCHITECTURES],
            stdout=subprocess.PIPE,
            text=True,
            check=False,
        ).stdout.split()
        configure = ["cmake", "-S", f"{ROOT}/deploy/standalone", "-B", str(self.folder), "-GNinja"]
        configure += ["-DCAIRN_COMPILE_OPS=ON", f"-DCAIRN_PYTHON={sys.executable}"]
        # Each architecture takes its own time to compile. Without a card, it is that of an H100.
        configure += [f"-DCMAKE_CUDA_ARCHITECTURES={';'.join(sorted(set(cards))) or 90}"]
        passed, lines = self.run("build", configure, None)
        if passed:
            build = ["cmake", "--build", str(self.folder), "--parallel", str(JOBS), "--", "-k", "0"]
            passed, lines = self.run("build", build, None)
            errors = [line for line in lines if "error" in line or "undefined ref" in line]
            lines = errors[:LINES_SHOWN] or lines
        if not passed:
            print(*(line[:300] for line in lines[-LINES_SHOWN:]), sep="\n")
        return passed

    def doctor(self) -> bool:
        return self.show("doctor", ["env", f"CAIRN_HOME={self.folder}/none", "cairn", "doctor"])

    def cards(self) -> bool:
        if self.emulate:  # All that can be checked is that it refuses.
            hidden = ["env", "CUDA_VISIBLE_DEVICES=", "cairn", "doctor", "--gpu"]
            return self.show("cards", hidden, status=1)
        return self.show("cards", ["cairn", "doctor", "--gpu"])

    def training(self) -> bool:
        script = ROOT / "deploy/gpu_check/check_training.py"
        return self.show("training", [sys.executable, script, "cpu" if self.emulate else "gpu"])

    def test(self, log: str, file: Path, selection: str) -> tuple[bool, list[str]]:
        pytest = [sys.executable, "-m", "pytest", str(file), "-pno:cacheprovider", "--tb=short"]
        passed, lines = self.run(log, [*pytest, "-rsfE", "-k", selection], self.seconds)
        # Kernels that did not load would otherwise pass, by being skipped.
        saw_no_gpu = any("SKIPPED" in line and "needs a GPU" in line for line in lines)
        return passed and (self.emulate or not saw_no_gpu), lines

    def test_files(self, log: str, selections: dict[Path, str]) -> bool:
        """A failed kernel spoils the GPU for its whole process, so each file has its own."""

        def test(file: Path) -> tuple[bool, list[str]]:
            return self.test(f"{log}-{file.stem}", file, selections[file])

        with ThreadPoolExecutor(JOBS) as pool:
            results = list(pool.map(test, selections))
        with (self.logs / f"{log}.log").open("w") as whole:
            for file, (passed, lines) in zip(selections, results, strict=True):
                (self.logs / f"{log}-{file.stem}.log").unlink()
                print(f"==== {file.name}", *lines, sep="\n", file=whole)
                shown = lines[-1 if passed else -5 :]
                print(f"{file.name}:", "\n  ".join(line[:200] for line in shown))
        return bool(results) and all(passed for passed, _ in results)

    def driver(self) -> bool:
        return self.test_files("driver", {ON_CARDS / "test_real_driver.py": ""})

    def trainer(self) -> bool:
        selections = {
            ROOT / "tests/e2e/training/test_accelerator.py": "cuda and not really_linked",
            ON_CARDS / "test_layer_kernels.py": "cuda",
            ON_CARDS / "test_recipes.py": "",
        }
        return self.test_files("trainer", selections)

    def ops(self) -> bool:
        left_out = [*NEED_THE_MAIN_BUILD, *([] if self.emulate else ["emulated"])]
        files = sorted((ROOT / "tests/e2e/native_ops").glob("test_*.py"))
        return self.test_files("ops", dict.fromkeys(files, f"not ({' or '.join(left_out)})"))


STEPS: dict[str, Callable[[Host], bool]] = {
    "unpack": Host.unpack,
    "build": Host.build,
    "doctor": Host.doctor,
    "cards": Host.cards,
    "driver": Host.driver,
    "training": Host.training,
    "trainer": Host.trainer,
    "ops": Host.ops,
}


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="deploy/gpu-check", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=ROOT / "build/gpu-check", help="to build in")
    add("--emulate", action="store_true", help="build all the same, and run what needs no GPU")
    add("--only", nargs="+", choices=STEPS, metavar="STEP", help=f"of {', '.join(STEPS)}")
    add("--logs", type=Path, metavar="FOLDER", help="for each step's whole output")
    add("--exec", nargs=argparse.REMAINDER, help="run a command with what was built, and no step")
    arguments = parser.parse_args()
    if arguments.exec is not None and (
        not arguments.exec or arguments.only or arguments.logs or arguments.emulate
    ):
        parser.error("--exec takes a command, and goes with no other option")
    return arguments


def main() -> int:
    arguments = read_arguments()
    folder = arguments.folder.resolve()
    host = Host(folder, (arguments.logs or folder / "logs").resolve(), arguments.emulate)
    is_ours = (folder / "bundle.sha256").exists()
    if arguments.exec:
        if not is_ours:
            sys.exit(f"gpu-check: nothing was built in {folder}; run deploy/gpu-check first")
        os.execvpe("env", ["env", "--", *arguments.exec], host.environment)
    if not BUNDLE.exists():
        sys.exit(f"gpu-check: there is no {BUNDLE}; `deploy/gpu-check --bundle` makes it")
    if not is_ours and folder.exists() and any(folder.iterdir()):
        sys.exit(f"gpu-check: {folder} holds other files; remove it, or name a new folder")
    for each in (folder, host.logs):
        each.mkdir(parents=True, exist_ok=True)

    verdicts = []
    # Whatever is asked for, it must be done with the bundle that is here now.
    for name in (name for name in STEPS if name in ["unpack", *(arguments.only or STEPS)]):
        print(f"== {name}", flush=True)
        (host.logs / f"{name}.log").unlink(missing_ok=True)
        start = time.monotonic()
        passed = STEPS[name](host)
        verdicts.append(
            f"{'ok' if passed else 'FAILED':7}{name} ({time.monotonic() - start:.0f} s)"
        )
        print(verdicts[-1], flush=True)
    print(f"== summary; the logs are in {host.logs}", *verdicts, sep="\n")
    if host.emulate:
        print("Emulated: nothing ran on a GPU.")
    return int(any(verdict.startswith("FAILED") for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
