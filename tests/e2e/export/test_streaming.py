"""to_streaming_onnx. tests/interop/test_streaming_modules.py has modules of other libraries."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from cairn.export import CaptureError, VerificationError, to_streaming_onnx
from streams import first_states
from torch import nn

AXES = ({0: "batch", 1: "time"},)


def streamed(model, x, size):
    """The first output for all of x, from a stream that starts as the metadata says."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    states, outputs = first_states(session, len(x)), []
    for chunk in x.split(size, 1):
        got = session.run(None, {session.get_inputs()[0].name: chunk.numpy()} | states)
        outputs.append(got[0])
        states = dict(zip(states, got[-len(states) :], strict=True))
    return np.concatenate(outputs, 1)


def rules_of(model):
    return json.loads({it.key: it.value for it in model.metadata_props}["cairn_streaming"])


def test_a_count_that_changes_only_after_the_example_is_state_too():
    def step(x, state):
        place, block = state or (0, 0)
        end = place + x.shape[1]
        times = 64 * block + place + torch.arange(x.shape[1])
        return x + times[:, None], (end % 64, block + end // 64)

    model = to_streaming_onnx(nn.Identity(), torch.randn(2, 24, 4), AXES, step=step)
    x = torch.randn(1, 200, 4)
    np.testing.assert_allclose(streamed(model, x, 10), step(x, None)[0], atol=1e-4)


def test_an_lstm_streams_as_it_is(tmp_path):
    lstm = nn.LSTM(4, 6, num_layers=2, batch_first=True).eval()
    model, report = to_streaming_onnx(
        lstm, torch.randn(2, 16, 4), AXES, filename=tmp_path / "m.onnx", return_optimize_report=True
    )
    assert (tmp_path / "m.onnx").read_bytes() == model.SerializeToString()
    assert report["streaming"]["chunks"] == [[1], [2], [5], [5, 2, 1]]
    assert [it.name for it in model.graph.input] == ["input", "state.0", "state.1"]
    assert rules_of(model)["states"][1] == {
        "input": "state.1",
        "output": "next_state.1",
        "dtype": "float32",
        "shape": [2, 1, 6],
        "value": 0,
        "batch_axis": 1,
    }
    x = torch.randn(3, 50, 4)
    np.testing.assert_allclose(streamed(model, x, 7), lstm(x)[0].detach(), atol=1e-5)


def test_a_given_first_state_and_small_weights():
    gru, start = (
        nn.GRU(32, 32, num_layers=2, batch_first=True).eval(),
        torch.randn(2, 1, 32, requires_grad=True),
    )
    model = to_streaming_onnx(
        gru,
        torch.randn(2, 16, 32),
        AXES,
        initial_state=start.repeat(1, 2, 1),
        weights="int8",
        keep_weights=["weight_hh_l0"],
    )
    assert sum(it.name.endswith(".int8") for it in model.graph.initializer) == 3
    x = torch.randn(1, 20, 32)
    np.testing.assert_allclose(streamed(model, x, 3), gru(x, start)[0].detach(), atol=0.02)


class Cache:
    def __init__(self, frames, count):
        self.frames, self.count, self.kind = frames, count, "mean"


class RunningMean(nn.Module):
    """Its cache is an object, with a tensor that grows up to a limit, and a number."""

    def forward(self, x, cache=None):
        cache = cache or Cache(x[:, :0], 0)
        frames = torch.cat([cache.frames, x], 1)
        keys = torch.arange(frames.shape[1])
        ages = keys[cache.frames.shape[1] :, None] - keys
        y = ((ages >= 0) & (ages <= 6)).float() @ frames
        y = y / (torch.arange(x.shape[1]) + cache.count + 1)[:, None]
        cache.frames, cache.count = frames[:, -6:], cache.count + x.shape[1]
        return y, cache


def test_a_cache_of_any_class_may_grow_and_count():
    model = to_streaming_onnx(RunningMean(), torch.randn(2, 20, 3), AXES)
    shapes = {it["input"]: it["shape"] for it in rules_of(model)["states"]}
    assert shapes == {"cache.frames": [1, 0, 3], "cache.count": []}
    x = torch.randn(1, 40, 3)
    np.testing.assert_allclose(streamed(model, x, 4), RunningMean()(x)[0], atol=1e-5)


class Strided(nn.Module):
    """It starts from copies of its first frame, for which no fixed state can stand."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 3, 4, stride=2)

    def forward(self, x, before=None):
        x = torch.cat([x[:, :1].repeat(1, 2, 1) if before is None else before, x], 1)
        return self.conv(x.mT).mT, x[:, -2:]


def test_a_first_chunk_that_is_unlike_the_others():
    module, x = Strided().eval(), torch.randn(3, 24, 3)
    model = to_streaming_onnx(module, torch.randn(2, 19, 3), AXES, chunk_size=[2, 6])
    assert rules_of(model)["block"] == 2
    np.testing.assert_allclose(streamed(model, x, 4), module(x)[0].detach(), atol=1e-5)


class Listing(nn.Module):
    def forward(self, x, seen=None):
        return x, [*(seen or []), x]


def test_what_cannot_stream_is_refused_and_not_written(tmp_path):
    x, lstm = torch.randn(2, 16, 4), nn.LSTM(4, 4, batch_first=True, bidirectional=True).eval()
    with pytest.raises(VerificationError, match=r"in PyTorch itself, chunks of \[1\].*looks ahead"):
        to_streaming_onnx(lstm, x, AXES, filename=tmp_path / "m.onnx")
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(CaptureError, match="only after some chunks"):
        to_streaming_onnx(Listing(), x, AXES)
    with pytest.raises(CaptureError, match="outputs and then its next state"):
        to_streaming_onnx(lstm, x, AXES, step=lambda x, state: x)
    with pytest.raises(ValueError, match="3 chunks or more, which is 15"):
        to_streaming_onnx(lstm, x[:, :9], AXES)
    with pytest.raises(ValueError, match="cut into chunks 'time'"):
        to_streaming_onnx(lstm, x, ({1: "frames"},))
