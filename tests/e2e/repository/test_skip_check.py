"""scripts/check_skips.py, on the reports that pytest and ctest really write."""

import subprocess
import sys

import pytest
from harness import ROOT


def check(report):
    command = [sys.executable, ROOT / "scripts/check_skips.py", report]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def test_a(): pass", None),
        ("def test_a(): pytest.skip('needs a GPU')", None),
        ("def test_a(): pytest.skip('needs luck')", "test_one.test_a: needs luck"),
        ("def test_a(): pytest.skip('needs 12 GiB')", "test_one.test_a: needs 12 GiB"),
        ("pytest.importorskip('absent')", "could not import 'absent'"),
    ],
)
def test_pytest(tmp_path, source, complaint):
    (tmp_path / "test_one.py").write_text(f"import pytest\n{source}\n")
    subprocess.run([sys.executable, "-m", "pytest", "--junit-xml=report.xml"], cwd=tmp_path)
    result = check(tmp_path / "report.xml")
    assert (result.returncode, result.stderr) == (int(complaint is not None), "")
    assert (complaint or "") in result.stdout


def test_ctest(tmp_path):
    (tmp_path / "CTestTestfile.cmake").write_text("""
        add_test(Runs true)
        add_test(Excused echo "[  SKIPPED ] needs a GPU")
        add_test(Skips echo "[  SKIPPED ] needs luck")
        add_test(Off true)
        set_tests_properties(Excused Skips PROPERTIES SKIP_REGULAR_EXPRESSION SKIPPED)
        set_tests_properties(Off PROPERTIES DISABLED ON)
    """)
    subprocess.run(["ctest", "--output-junit", "report.xml"], cwd=tmp_path, check=True)
    result = check(tmp_path / "report.xml")
    named = [line.split()[0] for line in result.stdout.splitlines()[1:]]
    assert (result.returncode, named) == (1, ["Skips:", "Off:"])
