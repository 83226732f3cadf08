"""Modules that would train differently as a graph."""

import io
import random
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from cairn.export._calling.lengths import lengths_parameter
from cairn.export._errors import CaptureError
from cairn.export._job.training import NoGraphError, capture_for_training
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

REQUEST = {"model": {}, "input_dim": 4, "input_classes": 0, "outputs": 3, "frames": [5, 300]}
GENERATOR = np.random.default_rng(0)
RISING = io.BytesIO(bytes(range(256)))  # No check looks into a file.


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Net(nn.Module):
    def __init__(self, then):
        super().__init__()
        self.linear, self.then, self.steps = nn.Linear(4, 3), then, 0
        self.progress = {"seen": [0]}

    def forward(self, x, lengths):
        return self.then(self, self.linear(x))


def counting(net, y):
    net.steps += 1
    return y * min(net.steps / 1000, 1)


def counting_in_a_dict(net, y):
    net.progress["seen"][0] += 1
    return y.detach() * 2 - y if net.progress["seen"][0] < 1000 else y


def hooked(net, y):
    if y.requires_grad:
        y.register_hook(lambda gradient: gradient.clamp(-100, 100))
    return y


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (lambda net, y: Reversed.apply(y), r"Reversed \(test_refusals.py:\d+\) has a custom back"),
        (lambda net, y: y if random.random() < 0.999 else -y, "Python's `random`"),
        (lambda net, y: y if np.random.rand() < 0.999 else -y, "NumPy's"),
        (lambda net, y: y if GENERATOR.random() < 0.999 else -y, "NumPy's"),
        (lambda net, y: y if np.random.default_rng().random() < 0.999 else -y, "NumPy's"),
        (lambda net, y: y if random.Random().random() < 0.999 else -y, "Python's `random`"),
        (lambda net, y: y if random.SystemRandom().random() < 0.999 else -y, "Python's `random`"),
        (lambda net, y: y if GENERATOR.spawn(1)[0].random() < 0.999 else -y, "NumPy's"),
        (lambda net, y: y if random.Random(time.time()).random() < 0.999 else -y, "`random`"),
        (lambda net, y: y if np.random.default_rng(time.time_ns()).random() else -y, "NumPy's"),
        (lambda net, y: y * RISING.read(1)[0], "different results"),
        (counting, "self.steps changes with each call"),
        (counting_in_a_dict, r"self.progress\['seen'\]\[0\] changes with each call"),
        (lambda net, y: torch.dropout(y + torch.compiler.is_exporting(), 0.1, True), "is wrong"),
        (
            lambda net, y: torch.dropout(
                y + (y - y.detach()) * torch.compiler.is_exporting(), 0.1, True
            ),
            "another gradient",
        ),
        (hooked, "hook on a gradient"),
        (lambda net, y: y if torch.rand(()) < 0.9 else -y, "torch.cond"),
        (lambda net, y: y if y.shape[1] < 200 else -y, "only where x.shape.1. < 200"),
        (lambda net, y: y if y.shape[0] > 1 else -y, "may have 1 sequences"),
        (lambda net, y: y + torch.compiler.is_exporting(), "its graph is wrong"),
        (lambda net, y: y.detach(), "no trainable parameter"),
    ],
)
def test_what_capture_would_change_is_refused(tmp_path, then, message):
    with pytest.raises(NoGraphError, match=f"(?s){message}"):
        capture_for_training(Net(then), REQUEST, tmp_path)
    assert not (tmp_path / "capture.json").exists()


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (lambda net, y: y[..., :2], r"must be \[3 sequences, time, 3 outputs\]"),
        (lambda net, y: y[:, ::2], "must return their lengths too"),
        (lambda net, y: {"logits": y}, "must return logits"),
        (lambda net, y: (y, torch.full((3,), 999)), "gives the lengths"),
        (lambda net, y: y @ y, r"(?s)fails on .*test_refusals.py"),
    ],
)
def test_a_module_that_does_not_fit_is_explained(tmp_path, then, message):
    with pytest.raises(CaptureError, match=message):
        capture_for_training(Net(then), REQUEST, tmp_path)


def test_a_branch_that_the_data_never_takes_is_no_obstacle(tmp_path):
    capture_for_training(Net(lambda net, y: y if y.shape[1] < 400 else -y), REQUEST, tmp_path)
    assert (tmp_path / "capture.json").exists()


def test_a_half_built_generator_elsewhere_is_no_obstacle(tmp_path):
    with pytest.raises(TypeError) as failure:
        random.Random([])
    capture_for_training(Net(lambda net, y: y), REQUEST, tmp_path)
    assert (tmp_path / "capture.json").exists()
    del failure  # Up to here its traceback has kept the generator alive.


class Packing(nn.Module):
    def __init__(self, between):
        super().__init__()
        self.lstm, self.between = nn.LSTM(4, 3, 2, dropout=0.3), between

    def forward(self, x, state=None, lengths=None):
        packed = self.lstm(pack_padded_sequence(x, lengths, True, False), state)[0]
        data = nn.functional.dropout(self.between(packed.data), 0.1, self.training)
        return pad_packed_sequence(packed._replace(data=data), True)[0], lengths


def test_dropout_on_packed_frames_is_no_obstacle_and_no_excuse(tmp_path):
    capture_for_training(Packing(nn.Tanh()), REQUEST, tmp_path)
    with pytest.raises(CaptureError, match=r"wrong.*also with the same random numbers"):
        capture_for_training(Packing(nn.BatchNorm1d(3)), REQUEST, tmp_path)


def test_a_buffer_that_the_graph_would_fill_differently_is_refused(tmp_path):
    class Watching(nn.BatchNorm1d):
        def forward(self, x):
            super().forward(x.detach())
            return x

    with pytest.raises(CaptureError, match=r"other values in the buffer between.running_mean"):
        capture_for_training(Packing(Watching(3)), REQUEST, tmp_path)


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        (lambda x: 0, None),
        (lambda x, n: 0, 1),
        (lambda x, *rest: 0, 1),
        (lambda x, **options: 0, None),
        (lambda xs_pad, ilens=None: 0, 1),
        (lambda x, seqLens=None: 0, 1),
        (lambda x, num_frames=None: 0, 1),
        (lambda x, *, lengths: 0, "lengths"),
        (lambda x, state=None, lengths=None: 0, "lengths"),
        (lambda x, max_len=None, x_len=None: 0, "x_len"),
        (lambda x, target_lengths=None, input_lengths=None: 0, "input_lengths"),
        (lambda x, silence=None, valence=None, chunk_length=None, crop_len=5: 0, None),
        (lambda x, mask: 0, "needs `mask`"),
        (lambda x, lengths, labels: 0, "needs `labels`"),
        (lambda x, h, lengths=None: 0, "needs `h`"),
        (lambda x, input_size=None: 0, "not clear whether forward's `input_size`"),
        (lambda x, crop_len=None: 0, "not clear whether forward's `crop_len`"),
        (lambda x, lens=None, lengths=None: 0, "not clear whether forward's `lens` or `lengths`"),
    ],
)
def test_the_parameter_for_the_lengths(forward, expected):
    if " " in str(expected):
        with pytest.raises(CaptureError, match=expected):
            lengths_parameter(forward)
    else:
        assert lengths_parameter(forward) == expected


class Sharing(nn.Module):
    def __init__(self, tie):
        super().__init__()
        self.a, self.b, self.out = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.plain = torch.zeros(4)
        self.register_buffer("kept", torch.zeros(4))
        tie(self)

    def forward(self, x):
        return self.out(self.b(self.a(x).tanh()) + self.plain + self.kept)


@pytest.mark.parametrize(
    "tie",
    [
        lambda net: setattr(net.b, "weight", nn.Parameter(net.a.weight.t())),
        lambda net: setattr(net.out, "weight", nn.Parameter(net.a.weight[1:])),
        lambda net: setattr(net.b, "weight", nn.Parameter(net.a.weight, requires_grad=False)),
        lambda net: setattr(net, "kept", net.a.bias.detach()),
        lambda net: setattr(net, "plain", net.a.weight.data[0]),
    ],
)
def test_memory_that_is_shared_in_part_is_refused(tmp_path, tie):
    with pytest.raises(CaptureError, match=r"shares its memory with a\.(weight|bias)"):
        capture_for_training(Sharing(tie), REQUEST, tmp_path)


def test_whole_ties_and_separate_pieces_of_one_block_are_kept(tmp_path):
    def tie(net):
        net.b.weight = net.a.weight
        net.a.bias, net.b.bias = map(nn.Parameter, torch.randn(4, 2).unbind(1))

    capture_for_training(Sharing(tie), REQUEST, tmp_path)
    assert (tmp_path / "capture.json").exists()


def test_no_folder_of_this_machine_is_stored(tmp_path):
    def then(net, y):
        with torch.no_grad():
            scale = y.abs().mean()
        return torch.cond(scale > 0, torch.sin, torch.cos, (y,))

    capture_for_training(Net(then), REQUEST, tmp_path)
    for name in ("training.pt2", "inference.pt2"):
        with zipfile.ZipFile(tmp_path / name) as archive:
            content = b"".join(it.encode() + archive.read(it) for it in archive.namelist())
        assert b"test_refusals.py" in content
        for file in (__file__, torch.__file__, tmp_path):
            assert "/".join(Path(file).parts[1:3]).encode() not in content
