"""Modules whose result depends on more than their inputs."""

import itertools
import random
import types

import numpy as np
import pytest
import torch
from cairn.export import CaptureError, Dispatcher, VerificationError, to_onnx
from torch import nn
from torch.nn import functional

from .running import Lambda, assert_same

X, TIME = torch.linspace(-2, 2, 40).reshape(2, 5, 4), {1: "time"}
calls = 0


class Keeping(nn.Module):
    shared = 0

    def __init__(self, then):
        super().__init__()
        self.then, self.steps, self.last, self.log = then, 0, None, []
        self.nested, self.counter = {"a": [types.SimpleNamespace(steps=0)]}, itertools.count()

    def forward(self, x):
        return self.then(self, x)


def in_an_attribute(net, x):
    net.steps += 1
    return x + net.steps


def only_later(net, x):
    net.nested["a"][0].steps += 1
    return x * (2 if net.nested["a"][0].steps > 5000 else 1)


def in_the_class(net, x):
    Keeping.shared += 1
    return x * (Keeping.shared % 2)


def in_a_global(net, x):
    global calls
    calls += 1
    return x + calls


def in_a_list(net, x):
    net.log.append(0)
    return x + len(net.log)


def streaming(net, x):
    last, net.last = net.last, x[:, -1:]
    return x if last is None else x - last


@pytest.mark.parametrize(
    ("then", "name"),
    [
        (in_an_attribute, "self.steps"),
        (only_later, r"self.nested\['a'\]\[0\].steps"),
        (in_the_class, "Keeping.shared"),
        (in_a_global, r"calls in in_a_global\(\)"),
        (in_a_list, "the length of self.log"),
        (lambda net, x: x + next(net.counter), "self.counter"),
        (streaming, "self.last"),
    ],
)
def test_a_state_in_python_is_refused(then, name):
    module = Keeping(then)
    module(X)
    with pytest.raises(CaptureError, match=f"has a state: {name} changes with each call"):
        to_onnx(module, (X,))


def test_pythons_random_numbers_are_refused():
    with pytest.raises(CaptureError, match="different results in two calls"):
        to_onnx(Lambda(lambda x: x * random.random()), (X,))


@pytest.mark.parametrize(
    "start",
    [
        lambda: random.seed(1) or random,
        lambda: np.random.seed(1) or np.random,
        lambda: random.Random(1),
        lambda: np.random.default_rng(1),
        lambda: np.random.RandomState(1),
    ],
)
def test_a_draw_that_seldom_matters_is_refused(start):
    generator = start()
    rare = [generator.random() for _ in range(80)][-1]
    generator = start()
    with pytest.raises(CaptureError, match="as it draws from Python's `random` or NumPy's"):
        to_onnx(Lambda(lambda x: -x if generator.random() == rare else x + 1), (X,))


@pytest.mark.parametrize("make", [random.Random, random.SystemRandom, np.random.default_rng])
def test_a_draw_from_a_new_generator_is_refused(make):
    # All 100 calls take the same branch once in five billion runs. Which check is the first to see
    # the other branch is left to chance, and so is the message.
    with pytest.raises(CaptureError):
        to_onnx(Lambda(lambda x: -x if make().random() < 0.2 else x + 1), (X,))


@pytest.mark.parametrize(
    "forward",
    [
        lambda x: x * (torch.arange(x.shape[1]) // random.choice([64, 128]) == 0)[:, None],
        lambda x: x[:, : np.random.randint(64, 128)] + 1,
    ],
)
def test_a_draw_that_matters_only_beyond_the_example_is_refused(forward):
    with pytest.raises(CaptureError, match="as it draws from Python's `random` or NumPy's"):
        to_onnx(Lambda(forward), (X,), dynamic_shapes=(TIME,))


def test_a_module_that_draws_nothing_is_spared_the_hundred_calls():
    seen = []
    module = nn.Linear(4, 4)
    module.register_forward_hook(lambda *_: seen.append(None))
    to_onnx(module, (X,))
    assert 0 < len(seen) < 50


def test_a_draw_that_only_training_uses_does_no_harm():
    def layer_drop(net, x):
        return x if np.random.random() < 0.5 and net.training else x + 1

    module = Keeping(layer_drop).eval()
    assert_same(to_onnx(module, (X,)), module, X)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_a_cache_and_a_count_for_the_log_do_no_harm():
    def then(net, x):
        net.steps += 1
        net.last = torch.arange(4.0) if net.last is None else net.last
        net.weights = x.softmax(-1)
        return net.weights * net.last

    module = Keeping(then)
    assert_same(to_onnx(module, (X,), dynamic_shapes=(TIME,)), module, torch.randn(2, 9, 4))
    assert module.steps < 1000


def noisy(x):
    kept = functional.dropout(x, 0.5) * torch.bernoulli(torch.full_like(x, 0.5))
    noise = torch.randn_like(x) + torch.empty_like(x).uniform_(2, 3) + torch.randint(2, 9, (4,))
    picks = torch.multinomial(x.flatten(1).softmax(1), 2) + torch.randperm(2)
    branch = torch.cond(x.sum() > 0, torch.sin, torch.cos, (kept,))
    return (
        branch + noise + torch.normal(x, 2.0) + torch.empty_like(x).exponential_(2)
    ).relu(), picks


@pytest.mark.parametrize("filename", [None, "model.onnx"])
def test_a_random_model_is_checked_with_fixed_draws(filename, tmp_path):
    with pytest.warns(UserWarning, match=r"outputs \[0, 1\] are random"):
        to_onnx(Lambda(noisy), (X + 1,), filename=filename and tmp_path / filename)
    assert len(list(tmp_path.glob("*.onnx"))) == bool(filename)


def test_chance_excuses_no_fault():
    def relu(g, sts, outputs, x):
        return g.op.Max(x, 0.5, outputs=outputs)

    module = Lambda(lambda x: functional.dropout(x.relu(), 0.1))
    with pytest.raises(VerificationError, match="also with the same random numbers"):
        to_onnx(module, (X,), dispatcher=Dispatcher({"aten::relu": relu}))
