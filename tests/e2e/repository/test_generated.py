"""What is derived from the sources: the kinds' methods and reference, the messages, the wheel."""

import os
import shutil
import subprocess
import sys
import zipfile

from harness import ROOT


def test_generated_files_are_up_to_date():
    check = [sys.executable, ROOT / "scripts/generate.py", "--check"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_type_checker_accepts_a_recipe_and_finds_its_mistakes(tmp_path):
    good = [
        "from pathlib import Path",
        "import cairn",
        "e = cairn.Experiment()",
        "f = e.features(corpus=Path('c'), needs={'mem': '1G'})",
        "t = e.train(train=f.features, model={'layers': [{'type': 'lstm', 'units': 8}]})",
        "e.recognize(checkpoint=t.checkpoints[1], features=f.features, at={'epoch': 1})",
    ]
    bad = [
        "e.features(corpus='text')",
        "e.features(corpus=Path('c'), num_mel=3)",
        "e.features(corpus=Path('c'), normalize='all')",
        "e.features(corpus=Path('c'), num_mels=f.features)",
        "e.features(corpus=Path('c'), needs={'memory': '1G'})",
        "e.train(train=f.features, model={'layers': [{'type': 'lstm'}]})",
        "e.recognize(checkpoint=t.checkpoints, features=f.features)",
        "t.chekpoint",
    ]
    (tmp_path / "recipe.py").write_text("\n".join(good + bad))
    result = subprocess.run(
        ["mypy", "--strict", "--follow-imports=silent", "recipe.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    faulted = {int(line.split(":")[1]) for line in result.stdout.splitlines() if ": error" in line}
    assert faulted == set(range(len(good) + 1, len(good + bad) + 1)), result.stdout


def test_pip_installs_a_working_client_from_a_git_url(cairn, tmp_path):
    def run(*command, **options):
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    # A repository of the working tree's files, so that what is not committed yet is tested too.
    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(ROOT / "client/python", clone / "client/python")
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=t", "-c", "user.email=t@localhost", "commit", "-mt", cwd=clone)
    env = {name: value for name, value in cairn.env.items() if name != "PYTHONPATH"}
    pip, offline = [sys.executable, "-m", "pip"], ["--no-index", "--no-deps"]
    run(
        *pip,
        "wheel",
        *offline,
        "--no-build-isolation",
        f"git+file://{clone}",
        cwd=tmp_path,
        env=env,
    )
    [wheel] = tmp_path.glob("*.whl")
    assert wheel.name == f"cairn-{cairn('--version').stdout.split()[-1]}-py3-none-any.whl"
    sources = {str(p.relative_to(clone / "client/python")) for p in clone.glob("*/*/cairn/**/*.py")}
    assert sources | {"cairn/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())
    run(*pip, "install", *offline, "--target", site, wheel, env=env)

    env["PYTHONPATH"] = str(site)
    starter = ROOT / "client/cli/starters/recipe.py"
    assert "the rate 0.1 is best" in run(sys.executable, starter, env=env)
    lost = subprocess.run(
        [sys.executable, starter], env=env | {"PATH": os.defpath}, capture_output=True, text=True
    )
    assert "the program `cairn` is not on PATH" in lost.stderr
