import pytest
from harness import Cairn


@pytest.fixture
def cairn(tmp_path):
    programs = Cairn(tmp_path)
    yield programs
    programs.close()
    for process in programs.started:  # pytest shows this only for a failed test.
        print(f"--- {process.log.name}\n{process.log.read_text(errors='replace')[-3000:]}")
