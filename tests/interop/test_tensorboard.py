"""The real TensorBoard reads exported curves."""

import math

import pytest
from harness import bare, command, emit

events = pytest.importorskip("tensorboard.backend.event_processing.event_multiplexer")


def test_each_job_is_a_run(cairn):
    run = [
        emit("metric", step=1, values={"dev/loss": 2.5, "learning_rate": 0.25}),
        emit("metric", step=2**40, values={"dev/loss": bare("NaN")}),
    ]
    job = command("\n".join(run), env={"D": "$data"}) | {"for": {"data": ["a", "../../é"]}}
    cairn("run", cairn.experiment({"fit": job}))
    for _ in range(2):
        assert "2 runs" in cairn("plot", "--tensorboard", "runs").stdout
    assert len(list(cairn.folder.glob("runs/e/*/*"))) == 2
    board = events.EventMultiplexer().AddRunsFromDirectory(str(cairn.folder / "runs")).Reload()
    assert sorted(board.Runs()) == ["e/fit[data=..%2F..%2Fé]", "e/fit[data=a]"]
    first, last = board.Scalars("e/fit[data=a]", "dev/loss")
    assert (first.step, first.value, last.step) == (1, 2.5, 2**40)
    assert math.isnan(last.value)
    assert board.Scalars("e/fit[data=a]", "learning_rate")[0].value == 0.25
