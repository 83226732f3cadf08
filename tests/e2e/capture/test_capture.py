"""Capture alone: the program is run by PyTorch, so no converter is involved."""

import dataclasses
import math

import pytest
import torch
from cairn.export import _rewrite
from cairn.export._calling import running
from cairn.export._calling.axes import Inputs
from cairn.export._capturing.capture import capture
from cairn.export._errors import CaptureError
from torch import nn
from torch.export import Dim
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

BT = {0: "batch", 1: "time"}


class Applying(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def frames(batch=3, time=12):
    return torch.randn(batch, time, 4)


def run(captured, *args, **kwargs):
    inputs = Inputs.of(captured.module, args, kwargs, None)
    return running.run_program(captured.program, inputs)


def assert_same(captured, *args, **kwargs):
    expected = running.flatten(captured.module(*args, **kwargs))
    torch.testing.assert_close(run(captured, *args, **kwargs), expected)


def operators(captured):
    return [_rewrite.operator_name(n.target) for n in _rewrite.calls(captured.program.graph_module)]


def long_ones_doubled(x):
    if x.shape[1] > 20:
        return x * 2
    return x + 0


@pytest.mark.parametrize("strategy", ["nostrict", "strict"])
def test_a_branch_on_a_size_is_enforced(strategy):
    captured = capture(Applying(long_ones_doubled), (frames(),), None, (BT,), strategy)
    assert_same(captured, frames(1, 20))
    with pytest.raises(RuntimeError, match=r"x.shape\[1\] <= 20 .*test_capture.py:\d+: if x.shape"):
        run(captured, frames(3, 21))


def test_a_branch_is_enforced_even_where_a_sample_beyond_it_agrees():
    def nested(x):
        if x.shape[1] > 20:  # noqa: SIM102
            if x.shape[1] > 9000:
                return -x
        return x + 0

    with pytest.raises(RuntimeError, match="<= 20"):
        run(capture(Applying(nested), (frames(),), None, (BT,)), frames(1, 9001))


def test_a_branch_for_size_one_is_found_though_it_leaves_no_guard():
    module = Applying(lambda x: -x if x.shape[0] == 1 else x + 0)
    captured = capture(module, (frames(),), None, (BT,))
    assert_same(captured, frames(2, 1))
    with pytest.raises(RuntimeError, match="treats size 1 differently"):
        run(captured, frames(1, 5))


def test_a_shape_rules_guard_stays_only_if_the_graph_needs_it():
    captured = capture(Applying(lambda x: x[:, 1:] * x[:, :-1]), (frames(),), None, (BT,))
    assert captured.guards.needless and not captured.guards.needed
    assert_same(captured, frames(1, 2))

    captured = capture(Applying(lambda x: x.split(5, 1)[-1] + 0), (frames(),), None, (BT,))
    assert_same(captured, frames(2, 14))
    with pytest.raises(RuntimeError, match="captured only for"):
        run(captured, frames(2, 16))


def test_len_does_not_fix_an_axis():
    captured = capture(Applying(lambda x: x.reshape(len(x), -1) / len(x)), (frames(),), None, (BT,))
    assert_same(captured, frames(5, 2))
    assert "len" not in globals()


def test_python_numbers_made_of_sizes_stay_symbolic():
    module = Applying(lambda x: x[:, : int(x.shape[1] / 2)] / math.sqrt(x.shape[1]))
    assert_same(capture(module, (frames(),), None, (BT,)), frames(5, 31))
    assert "int" not in globals()


def test_a_branch_after_unpacking_needs_a_sequence_without_padding():
    class Branching(Recurrent):
        def forward(self, x, lengths):
            packed = pack_padded_sequence(x, lengths.tolist(), True, enforce_sorted=False)
            return long_ones_doubled(pad_packed_sequence(self.layer(packed)[0], True)[0])

    example = (frames(), torch.tensor([4, 12, 7]))
    captured = capture(Branching(nn.GRU(4, 2)), example, None, (BT, {0: "batch"}))
    assert_same(captured, frames(2, 9), torch.tensor([9, 3]))
    with pytest.raises(RuntimeError, match="longest sequence has no padding"):
        run(captured, frames(2, 9), torch.tensor([7, 3]))


def test_many_least_lengths_become_one_guard():
    convolutions = nn.Sequential(*(nn.Conv1d(4, 4, 3, 2) for _ in range(3)))
    captured = capture(convolutions, (torch.randn(2, 4, 50),), None, ({0: "batch", 2: "time"},))
    assert [it.text(captured.example) for it in captured.guards.needed] == ["15 <= input.shape[2]"]
    assert_same(captured, torch.randn(1, 4, 15))


def test_a_declared_range_is_enforced():
    shapes = {"x": {-2: Dim("time", min=5, max=30)}}
    captured = capture(Applying(torch.sin), (frames(),), None, shapes)
    assert captured.axis_names == [{1: "time"}]
    assert_same(captured, frames(3, 30))
    for time in (4, 31):
        with pytest.raises(RuntimeError, match="dynamic_shapes"):
            run(captured, frames(3, time))


@pytest.mark.parametrize("oblivious", ["auto", True])
def test_an_example_of_batch_one_stays_dynamic(oblivious):
    from cairn.export._options import ExportOptions

    options = ExportOptions(backed_size_oblivious=oblivious)
    captured = capture(nn.Linear(4, 2), (frames(1),), None, (BT,), options)
    assert_same(captured, frames(5, 3))
    with pytest.raises(CaptureError):
        capture(
            nn.Linear(4, 2), (frames(1),), None, (BT,), options.clone(backed_size_oblivious=False)
        )


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"(?s)test_capture.py:\d+.*torch.cond"),
        (lambda x: sum(x[:, i] for i in range(x.shape[1])), "fixes an axis"),
        (lambda x: x @ x, "fails on the example"),
    ],
)
def test_what_cannot_be_captured_is_explained(function, message):
    with pytest.raises(CaptureError, match=message):
        capture(Applying(function), (frames(),), None, (BT,))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"y": BT}, "'y' is not among"),
        ((BT, BT), "one entry for each"),
        (({3: "a"},), "has 3 axes"),
        (({0: "a", 1: "a"},), "both named 'a', but are 3 and 12"),
        (({0: 1.5},), "no name, Dim or None"),
    ],
)
def test_bad_dynamic_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        capture(Applying(torch.sin), (frames(),), None, shapes)


@dataclasses.dataclass
class Scores:
    total: torch.Tensor


def test_nested_repeated_and_constant_arguments():
    class Mixed(nn.Module):
        def forward(self, *pair, count, scale=1.0, **more):
            return Scores((pair[0] - 2 * pair[1] + more["rest"]["bias"])[:, :count] * scale)

    x = frames()
    given = {"count": 5, "scale": 3.0, "rest": {"bias": torch.randn(4)}}
    captured = capture(Mixed(), (x, x), given, {"pair": (BT, BT), "count": "count"})
    assert len(captured.input_names) == 4
    other = Inputs.of(Mixed(), (frames(2, 9), frames(2, 9)), given | {"count": 7}, {"count": "n"})
    expected = running.run_module(Mixed(), other)
    torch.testing.assert_close(running.run_program(captured.program, other), expected)


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        packed, state = self.layer(packed)
        packed, state = self.layer(PackedSequence(packed.data.cos(), *packed[1:]), state)
        y, lengths = pad_packed_sequence(packed, padding_value=-1.0)
        return y, lengths, state, self.layer(x)


@pytest.mark.parametrize(
    ("layer", "strategy"),
    [
        (nn.LSTM(4, 6, 2, proj_size=2, bidirectional=True), "none"),
        (nn.GRU(4, 4, bias=False, batch_first=True), "decall"),
        (nn.RNN(4, 4, nonlinearity="relu"), "strict"),
    ],
)
def test_recurrent_layers_stay_whole(layer, strategy):
    example = (frames(), torch.tensor([4, 12, 7]))
    captured = capture(Recurrent(layer), example, None, (BT, {0: "batch"}), strategy)
    assert operators(captured).count("cairn_capture::rnn") == 2
    assert f"aten::{layer.mode.lower()}.input" in operators(captured)
    assert not captured.program.constants
    assert_same(captured, frames(4, 30), torch.tensor([1, 20, 9, 20]))


def test_only_operators_without_a_converter_are_decomposed():
    module = Applying(lambda x, linear: nn.functional.silu(linear(x)), nn.Linear(4, 4))
    captured = capture(module, (frames(),), has_converter=lambda name: name != "aten::silu")
    assert operators(captured) == ["aten::linear", "aten::sigmoid", "aten::mul.Tensor"]


def test_a_kept_module_is_one_call():
    module = Applying(lambda x, inner: inner(x) + 1, nn.Sequential(nn.Linear(4, 2), nn.Tanh()))
    captured = capture(module, (frames(),), None, (BT,), keep_modules=[nn.Sequential])
    [(name, kept)] = captured.kept_modules.items()
    assert kept is module.parts[0]
    assert [it for it in operators(captured) if it] == [name, "aten::add.Tensor"]
    assert_same(captured, frames(2, 5))


def test_capture_leaves_the_module_and_the_example_alone():
    module, x = Applying(lambda x, norm: norm(x.mul_(2).mT), nn.BatchNorm1d(4)), frames()
    before, random = x.clone(), torch.get_rng_state()
    capture(module, (x,), None, (BT,))
    assert torch.equal(x, before) and torch.equal(random, torch.get_rng_state())
    assert module.parts[0].num_batches_tracked == 0 and not module.parts[0].running_mean.any()
