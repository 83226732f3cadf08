import subprocess

import pytest
from harness import ROOT, Cairn


@pytest.fixture
def cairn(tmp_path):
    programs = Cairn(tmp_path)
    yield programs
    programs.close()
    for process in programs.started:  # pytest shows this only for a failed test.
        print(f"--- {process.log.name}\n{process.log.read_text(errors='replace')[-3000:]}")


@pytest.fixture
def nvml(tmp_path):
    """The variables under which a stand-in for the driver's library reports two GPUs."""
    source = ROOT / "tests/e2e/nvml_stand_in.c"
    library = tmp_path / "libnvidia-ml.so.1"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return {"LD_LIBRARY_PATH": str(tmp_path)}
