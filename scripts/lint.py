"""Runs the project's formatters and linters; `./dev lint` and `./dev format` call it."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CPP_SUFFIXES = (".cc", ".h", ".cu", ".cuh")


def project_files(paths: list[str]) -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    listed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return [name for name in listed.split("\0") if Path(name).is_file()]


def is_shell(name: str) -> bool:
    with open(name, "rb") as file:
        first_line = file.readline(80).rstrip()
    is_script = first_line.startswith(b"#!") and first_line.endswith((b"/sh", b"bash"))
    return is_script or name.endswith((".sh", ".bash"))


def passes(command: list[str], files: list[str]) -> bool:
    return not files or subprocess.run([*command, *files], check=False).returncode == 0


@cache
def file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def analysis_key(entry: dict[str, str]) -> str:
    """Digests all that clang-tidy's verdict on one source depends on, in any clone."""
    arguments = shlex.split(entry["command"])
    output = arguments.index("-o")
    del arguments[output : output + 2]
    rule = subprocess.run(
        [*arguments, "-MM"], cwd=entry["directory"], capture_output=True, text=True, check=False
    ).stdout
    included = shlex.split(rule.replace("\\\n", " "))[1:]
    configurations = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    key = hashlib.sha256(entry["command"].replace(str(ROOT), "").encode())
    for path in [Path(entry["file"]), *map(Path, included), *filter(Path.exists, configurations)]:
        key.update(file_digest(entry["directory"] / path))
    return key.hexdigest()


def is_batch(entry: dict[str, str]) -> bool:
    """Whether it is one of CMake's unity files, which include several sources."""
    return Path(entry["file"]).parent.name == "Unity"


def sources_of(entry: dict[str, str]) -> set[str]:
    if not is_batch(entry):
        return {entry["file"]}
    return set(re.findall(r'#include "(.*)"', Path(entry["file"]).read_text()))


def tidy_one(entry: dict[str, str], verdicts: Path) -> bool:
    clean = verdicts / analysis_key(entry)
    if clean.exists():
        return True
    # g++ searches the environment's headers by itself, so the compile command does not name them.
    headers = f"--extra-arg=-isystem{sys.prefix}/include"
    command = ["clang-tidy", "--quiet", headers, "-p", str(BUILD), entry["file"]]
    if is_batch(entry):
        command.append(f"--header-filter=^({re.escape(str(ROOT))}|\\.\\.)/")
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    clean.touch()
    return True


def tidy(files: list[str]) -> bool:
    verdicts = Path(os.environ.get("CAIRN_LINT_CACHE", BUILD / "lint"))
    verdicts.mkdir(parents=True, exist_ok=True)
    wanted = {str(ROOT / name) for name in files if name.endswith(".cc")}
    compiled = json.loads((BUILD / "compile_commands.json").read_text())
    entries = {entry["file"]: entry for entry in compiled if wanted & sources_of(entry)}
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", len(os.sched_getaffinity(0))))
    with ThreadPoolExecutor(jobs) as pool:
        verdict_per_file = list(pool.map(lambda entry: tidy_one(entry, verdicts), entries.values()))
    return all(verdict_per_file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--format", action="store_true", help="rewrite files instead of checking")
    parser.add_argument("paths", nargs="*", help="files or folders (default: the whole project)")
    options = parser.parse_args()
    paths = [str(Path(path).resolve()) for path in options.paths]
    os.chdir(ROOT)
    files = project_files(paths)
    cpp = [name for name in files if name.endswith(CPP_SUFFIXES)]
    python = [name for name in files if name.endswith(".py")]
    web = [name for name in files if name.endswith((".js", ".css", ".html"))]
    protos = ["proto"] if any(name.endswith(".proto") for name in files) else []
    if options.format:
        results = {
            "clang-format": passes(["clang-format", "-i"], cpp),
            "ruff format": passes(["ruff", "format", "--quiet"], python),
            "buf format": passes(["buf", "format", "--write"], protos),
            "biome format": passes(["biome", "check", "--write", "--linter-enabled=false"], web),
        }
    else:
        results = {
            "clang-format": passes(["clang-format", "--dry-run", "--Werror"], cpp),
            "ruff format": passes(["ruff", "format", "--quiet", "--diff"], python),
            "ruff": passes(["ruff", "check", "--quiet"], python),
            "mypy": passes(["mypy"], [name for name in python if not name.startswith("tests/")]),
            "buf format": passes(["buf", "format", "--diff", "--exit-code"], protos),
            "buf lint": passes(["buf", "lint"], protos),
            "biome": passes(["biome", "check", "--error-on-warnings"], web),
            "shellcheck": passes(["shellcheck", "--external-sources"], [*filter(is_shell, files)]),
            "clang-tidy": tidy(cpp),
        }
    failed = [tool for tool, passed in results.items() if not passed]
    print(f"failed: {', '.join(failed)}" if failed else f"{len(files)} files are in order")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
