"""A worker on NVIDIA's own driver. The cards must be otherwise idle."""

import subprocess
import sys

import pytest
import torch
from gpu_driver import offered
from harness import command, eventually, until_exists

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

# Keeps its card busy until the file `go` exists.
WORK = """
import os, pathlib, sys, torch
folder = pathlib.Path(os.environ["T"])
x = torch.ones(4096, 4096, device="cuda")
(folder / sys.argv[1]).write_text(str(os.getpid()))
while not (folder / "go").exists():
    (x @ x).sum().item()
"""


@pytest.fixture
def uuid(cairn):
    """Of the one card that the test's programs see."""
    listing = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    first = subprocess.check_output(listing, text=True).split()[0]
    cairn.env["CUDA_VISIBLE_DEVICES"] = first
    cairn.write("work.py", WORK)
    return first


def test_a_card_in_use_takes_no_job_until_it_is_free(cairn, uuid):
    other = subprocess.Popen([sys.executable, "work.py", "up"], cwd=cairn.folder, env=cairn.env)
    try:
        cairn.await_file("up")
        job = command('echo "$CUDA_VISIBLE_DEVICES" > "$T/seen"', needs={"gpu": 1})
        run = cairn.start("run", cairn.experiment({"a": job}))
        eventually(lambda: "in use by" in run.log.read_text(), "the reason", timeout=15)
        assert not cairn.lines("seen")
    finally:
        cairn.write("go", "")
        other.wait()
    assert run.wait(timeout=20) == 0 and cairn.lines("seen") == [uuid]


def test_jobs_share_a_card_and_only_the_idle_one_is_reported(cairn, uuid):
    half = {"gpu": 0.5}
    jobs = {
        "busy": command(f'{sys.executable} "$T/work.py" up', needs=half),
        "idle": command(until_exists("go"), needs=half),
    }
    cairn.server()
    cairn.worker("--gpu-idle", "3s")
    cairn("submit", cairn.experiment(jobs))
    cairn.await_file("up")
    eventually(
        lambda: {name for name, it in cairn.jobs().items() if it["warning"]} == {"idle"},
        "the warning",
        timeout=15,
    )
    assert [gpu["unavailable"] for gpu in offered(cairn).values()] == [""]
    cairn.write("go", "")
    for name in jobs:
        cairn.await_state(name, "done")


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=bool, device=0)", "out of memory"),
        ("torch.ones(2, device=0)[torch.tensor([9], device=0)].item()", "device-side assert"),
    ],
)
def test_a_jobs_own_mistake_is_no_fault_of_the_card(cairn, uuid, code, says):
    job = command(f"{sys.executable} -c 'import torch; {code}'", needs={"gpu": 0.25})
    cairn("run", cairn.experiment({"a": job}), status=1)
    assert cairn.outcomes("a") == ["error"] and says in cairn.says("logs", "a")
