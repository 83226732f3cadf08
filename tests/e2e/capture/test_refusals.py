"""Modules that would train differently as a graph."""

import random

import numpy as np
import pytest
import torch
from cairn.export._errors import CaptureError
from cairn.export._training import capture_for_training
from torch import nn

REQUEST = {"model": {}, "input_dim": 4, "input_classes": 0, "outputs": 3, "frames": [5, 300]}
GENERATOR = np.random.default_rng(0)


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

    def forward(self, x, lengths):
        return self.then(self, self.linear(x))


def counting(net, y):
    net.steps += 1
    return y * min(net.steps / 1000, 1)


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
        (lambda net, y: y * random.SystemRandom().random(), "different results"),
        (counting, "self.steps changes with each call"),
        (hooked, "hook on a gradient"),
        (lambda net, y: y if torch.rand(()) < 0.9 else -y, "torch.cond"),
        (lambda net, y: y if y.shape[1] < 200 else -y, "only where x.shape.1. < 200"),
        (lambda net, y: y if y.shape[0] > 1 else -y, "may have 1 sequences"),
        (lambda net, y: y + torch.compiler.is_exporting(), "its graph is wrong"),
        (lambda net, y: y.detach(), "no trainable parameter"),
    ],
)
def test_what_capture_would_change_is_refused(tmp_path, then, message):
    with pytest.raises(CaptureError, match=f"(?s){message}.*`command` job"):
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
