"""What `./dev install` refuses, before it builds or writes anything."""

import os
import subprocess
import sys

import pytest
from harness import ROOT


def refusal(tmp_path, *words, **options):
    command = [ROOT / "dev", *words]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    assert not (tmp_path / "prefix").exists()
    return result.stderr


@pytest.fixture
def bare_python(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    return tmp_path / "env/bin/python"


def test_a_python_without_pytorch_is_found_on_the_users_path(tmp_path, bare_python):
    variables = os.environ | {"PATH": f"{bare_python.parent}:{os.environ['PATH']}"}
    said = refusal(tmp_path, "install", "prefix", "--python=python", env=variables)
    assert f"{bare_python} has no PyTorch" in said


@pytest.mark.parametrize(
    ("version", "complaint"),
    [
        ("2.10.0+cu130", "has PyTorch 2.10.0+cu130, but cairn needs PyTorch 2.11 or later"),
        ("2.9.1", "has PyTorch 2.9.1, but"),
        ("2.13.0", "is not packaged as pip's"),
    ],
)
def test_a_pytorch_that_is_old_or_has_no_headers(tmp_path, bare_python, version, complaint):
    (packages,) = (tmp_path / "env").glob("lib/python*/site-packages")
    (packages / "torch").mkdir()
    (packages / "torch/__init__.py").touch()
    (packages / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = None\n")
    said = refusal(tmp_path, "install", "prefix", "--python", "env/bin/python")
    assert complaint in said


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["install"], "needs a folder"),
        (["install", "prefix", "--python", "absent"], "there is no program 'absent'"),
        (["install", "prefix", "--python", "/bin/true"], "is not a Python"),
        (["install", "prefix", "--python"], "expected one argument"),
        (["install", "prefix", "--gpu"], "--gpu"),
        (["package", "--python", sys.executable], "--python"),
    ],
)
def test_wrong_arguments(tmp_path, words, complaint):
    assert complaint in refusal(tmp_path, *words)
