"""Runs the checks of on_a_card.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cairn import ops


@pytest.fixture(params=["stand_in", "cuda"])
def device(request):
    if request.param == "cuda" and not ops.have_blocksparse_requirements("cuda"):
        pytest.skip("needs a GPU, and a build with CUDA")
    return request.param


def run(device, check, cache, **variables):
    return subprocess.run(
        [sys.executable, "-m", "native_ops.on_a_card", device, check],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"XDG_CACHE_HOME": str(cache)} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_every_operator_neither_waits_nor_fixes_its_lengths_in_a_graph(device, tmp_path):
    for check in ("never_wait", "replay_with_other_lengths"):
        done = run(device, check, tmp_path)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("length", "a length is negative or beyond its tensor"),
        ("wide", "does not fit in 32 bits"),
        ("target", "a target is the blank or is no class"),
        ("transducer_target", "a target is the blank or is no class"),
        ("band_start", "a length is negative or beyond its tensor"),
        ("hole", "only the end may be padding"),
        ("layout", "more or fewer blocks than its layout marks"),
    ],
)
def test_bad_integers_on_the_device_fail_an_assertion(device, tmp_path, check, message):
    done = run(device, check, tmp_path)
    assert done.returncode != 0 and message in done.stdout


def test_a_verdict_is_kept_for_its_kind_of_card_alone(tmp_path):
    assert run("stand_in", "lstm", tmp_path).returncode == 0
    assert [file.name for file in tmp_path.glob("cairn/checked-kernels/*/*")] == ["lstm"]
    done = run("stand_in", "lstm", tmp_path, CAIRN_STAND_IN_WRONG="1")
    assert "cairn's kernel for lstm is wrong on a faulty stand-in: the gradient of" in done.stdout
    assert len(list(tmp_path.glob("cairn/checked-kernels/*/*"))) == 1
