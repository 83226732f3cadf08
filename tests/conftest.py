"""The fixtures that all Python suites share."""

import subprocess
import sys

import pytest
from by_hand import STAND_IN
from gpu_driver import Driver
from harness import Cairn


@pytest.fixture(autouse=True)
def seeded():
    """Gives a test the same weights and inputs in every run, whatever ran before it."""
    # Suites that have no use for PyTorch are spared its import.
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def cairn(tmp_path):
    programs = Cairn(tmp_path)
    yield programs
    programs.close()
    for process in programs.started:  # pytest shows this only for a failed test.
        print(f"--- {process.log.name}\n{process.log.read_text(errors='replace')[-3000:]}")


@pytest.fixture
def driver(tmp_path):
    """A stand-in for NVIDIA's driver, at first with two GPUs."""
    return Driver(tmp_path / "driver")


@pytest.fixture
def nvml(driver):
    """The environment variables under which programs find that stand-in."""
    return driver.env


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The variables under which a job's GPU is the stand-in, with a cache of the module's own."""
    return STAND_IN | {"XDG_CACHE_HOME": tmp_path_factory.mktemp("cache")}


@pytest.fixture(scope="module", params=["stand-in", "cuda"])
def card(request, stand_in):
    """Runs a test on the stand-in and again on a real card, and gives a job's variables."""
    if request.param == "stand-in":
        return stand_in
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU, and a build with CUDA")
    return {}


@pytest.fixture
def two_hosts(tmp_path):
    """Joins two network namespaces by a veth pair, and gives the words that run a program in
    each."""
    names = [f"cairn-{tmp_path.stat().st_ino}-{side}" for side in "ab"]

    def ip(*arguments):
        subprocess.run(["ip", *arguments], check=True, capture_output=True)

    try:
        for name in names:
            ip("netns", "add", name)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("network namespaces need root and iproute2")
    try:
        ip(
            "link",
            "add",
            "cable",
            "netns",
            names[0],
            "type",
            "veth",
            "peer",
            "cable",
            "netns",
            names[1],
        )
        for number, name in enumerate(names, 1):
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "cable")
            ip("-n", name, "link", "set", "cable", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            ip("netns", "delete", name)
