"""Both sides of a branch on sizes, joined with If."""

import onnx
import pytest
import torch
from cairn.export import Dispatcher, ExportOptions, to_onnx
from torch import nn
from torch.export import Dim
from torch.nn import functional

from .running import Lambda, assert_same, operators, run

pytestmark = pytest.mark.filterwarnings("error:the exported model runs only")
TIME, BOTH = {1: "time"}, {0: "batch", 1: "time"}


def frames(time, batch=2):
    return torch.randn(batch, time, 4)


def export(module, examples, *axes, **options):
    model, report = to_onnx(
        module, examples, dynamic_shapes=(axes,), return_optimize_report=True, **options
    )
    return model, report["branches"]


def stacked(x):
    if x.shape[1] % 4 != 0:
        x = functional.pad(x, (0, 0, 0, 4 - x.shape[1] % 4))
    return x.reshape(x.shape[0], -1, 16)


def three_ways(x):
    if x.shape[1] > 3000:
        return x[:, ::2]
    return x * 2 if x.shape[1] > 20 else -x


@pytest.mark.parametrize("example", [1, 12, 23])
@pytest.mark.parametrize(
    "function",
    [
        stacked,
        three_ways,
        lambda x: x + 1 if x.shape[1] == 12 else x * 3,
        lambda x: x.cumsum(1) if len(x) > 1 else x.flip(1),
        lambda x: (x + 1 if x.shape[1] % 2 else x * 2) * (3 if len(x) > 4 else 5),
        lambda x: x + (1 if len(x) * x.shape[1] > 30 else 0),
    ],
)
def test_every_side_is_right(function, example):
    module = Lambda(function)
    model, branches = export(module, (frames(example, min(example, 2)),), BOTH)
    assert branches > 1 and "If" in operators(model)
    for time in (1, 2, 11, 12, 13, 20, 21, 24, 3000, 3001):
        for batch in (1, 2, 5):
            assert_same(model, module, frames(time, batch).round())


@pytest.mark.parametrize("past", [0, 1, 5])
def test_the_first_chunk_has_an_empty_cache(past):
    def step(linear, x, cache):
        centre = cache.mean(1, True) if cache.shape[1] > 0 else x[:, :1]
        return linear(x - centre), torch.cat([cache, x], 1)[:, -8:]

    module = Lambda(step, nn.Linear(4, 3))
    model, _ = export(module, (frames(3), frames(past)), BOTH, {0: "batch", 1: "past"})
    for times in [(3, 0), (1, 0), (1, 1), (9, 8)]:
        for batch in (1, 3):
            assert_same(model, module, *(frames(it, batch) for it in times))


def masking_batches(x, lengths):
    if len(x) > 1:
        x = x * (torch.arange(x.shape[1]) < lengths[:, None])[..., None]
    return x.sum(1)


@pytest.mark.parametrize(
    "function",
    [
        masking_batches,
        lambda x, lengths: x.clamp(-50, 50) if len(x) == 1 else x + 0,
        lambda x, lengths: x.clamp(max=50 if x.shape[1] > 3 else 60),
    ],
)
def test_a_branch_stays_though_its_sides_agree_on_ordinary_values(function):
    module = Lambda(function)
    model, _ = export(module, (frames(10), torch.tensor([10, 10])), BOTH, {0: "batch"})
    for batch, time in [(1, 20), (1, 3), (2, 2)]:
        assert_same(model, module, frames(time, batch) * 100, torch.ones(batch, dtype=torch.int64))


def test_axes_that_are_equal_only_in_the_example():
    module = Lambda(lambda x, y: x + y if x.shape[1] == y.shape[1] else torch.cat([x, y], 1))
    for axes in ((TIME, {1: "other"}), ({1: Dim.DYNAMIC}, {1: Dim.DYNAMIC})):
        model, _ = export(module, (frames(5), frames(5)), *axes)
        for times in [(7, 7), (7, 3), (2, 9)]:
            assert_same(model, module, *map(frames, times))


def test_an_example_whose_output_has_a_rank_of_its_own_is_the_one_that_runs():
    module = Lambda(lambda x: x[0] * 2 if x.shape[0] == 1 else x)
    with pytest.warns(UserWarning, match="must be at most 1"):
        model, _ = export(module, (frames(5, 1),), {0: Dim.AUTO, 1: "time"})
    assert_same(model, module, frames(9, 1))


def test_attention_is_causal_only_without_a_cache():
    def step(x, cache):
        keys = torch.cat([cache, x], 1)
        return functional.scaled_dot_product_attention(x, keys, keys, is_causal=cache.shape[1] == 0)

    module = Lambda(step)
    model, _ = export(module, (frames(3), frames(5)), TIME, {1: "past"})
    for times in [(4, 0), (4, 1), (1, 9)]:
        assert_same(model, module, *map(frames, times))


def test_an_axis_with_a_name_of_its_own_may_be_broadcast():
    module = Lambda(lambda x, weights: (x * weights[..., :1]).sum(1))
    model, _ = export(module, (frames(5), frames(5)), TIME, {1: "weights"})
    for times in [(7, 7), (7, 1), (1, 7)]:
        assert_same(model, module, *map(frames, times))


def test_an_integer_argument_chooses():
    module = Lambda(lambda x, n: x.roll(n, 1) if n > 3 else x * n)
    model, _ = export(module, (frames(9), 5), TIME, "n")
    for n in (-2, 0, 1, 3, 4, 8):
        x = frames(11)
        torch.testing.assert_close(run(model, x, torch.tensor(n))[0], module(x, n))


@pytest.mark.parametrize("functions", [False, True])
def test_branches_share_their_weights_and_keep_their_names(functions):
    def function(linear, x):
        return linear(stacked(x) * (2 if x.shape[1] > 50 else 1))

    module = Lambda(function, nn.Linear(16, 4000))
    names = {"input_names": ["audio"], "output_names": ["scores"]}
    model, branches = export(
        module, (frames(12),), BOTH, export_modules_as_functions=functions, **names
    )
    assert branches == 4
    assert model.ByteSize() < 1.15 * sum(it.nbytes for it in module.parameters())
    assert onnx.printer.to_text(model.graph).startswith(
        "main (float[batch,time,4] audio) => (float[batch,?,4000] scores)"
    )
    for time in (3, 8, 51, 52):
        assert_same(model, module, frames(time))


def test_a_branch_loads_from_memory_though_onnx_runtime_fuses_its_weights():
    def function(norm, convolution, x):
        y = convolution(x.mT).mT
        return norm.weight / y.norm(dim=-1, keepdim=True) * y * (2 if x.shape[1] > 20 else 1)

    module = Lambda(function, nn.LayerNorm(64), nn.Conv1d(4, 64, 1))
    model, _ = export(module, (frames(5),), TIME)
    for time in (3, 21):
        assert_same(model, module, frames(time))


def test_past_the_limit_the_model_says_which_sizes_it_takes():
    module = Lambda(lambda x: x * [1, 2, 3, 4][min(x.shape[1] // 10, 3)])
    options = {"export_options": ExportOptions(max_branches=2)}
    with pytest.warns(UserWarning, match="runs only where.*time must be at most 19"):
        model, branches = export(module, (frames(5),), TIME, **options)
    assert branches == 2
    assert_same(model, module, frames(19))
    with pytest.raises(Exception, match=r"the model requires .*time must be at most 19.*\.py:\d+"):
        run(model, frames(20))
    model, _ = export(module, (frames(5),), TIME)
    assert_same(model, module, frames(77))


@pytest.mark.parametrize(
    ("function", "example", "outside", "words"),
    [
        (stacked, 24, 23, r"inputs_0.shape\[1\] % 4 == 0 \(time must be a multiple of 4; test_"),
        (stacked, 23, 24, "time must not be a multiple of 4"),
        (lambda x: x if (x.shape[1] - 3) // 2 > 4 else -x, 30, 12, "time must be at least 13"),
        (lambda x: x if x.shape[1] // 8 == 2 else -x, 20, 24, "time must be from 16 to 23"),
    ],
)
def test_with_one_branch_the_condition_is_in_plain_words(function, example, outside, words):
    options = {"export_options": ExportOptions(max_branches=1)}
    with pytest.warns(UserWarning, match=words):
        model, _ = export(Lambda(function), (frames(example),), TIME, **options)
    with pytest.raises(Exception, match=f"the model requires (?!the model).*{words}"):
        run(model, frames(outside))


def test_a_declared_range_gets_no_branch_beyond_it():
    model, branches = export(Lambda(three_ways), (frames(12),), {1: Dim("time", max=100)})
    assert branches == 2
    with pytest.raises(Exception, match="time must be at most 100"):
        run(model, frames(101))


def test_a_side_that_cannot_be_exported_costs_only_its_sizes():
    def wrong(g, sts, outputs, x):
        return g.op.Abs(x)

    for other, dispatcher in [
        (lambda x: x if x.sum() > 0 else -x, None),
        (lambda x: x.sum(), None),
        (torch.relu, Dispatcher({"aten::relu": wrong})),
    ]:
        module = Lambda(lambda x, other=other: x + 1 if x.shape[1] < 20 else other(x))
        with pytest.warns(UserWarning, match="time must be at most 19"):
            model, _ = export(module, (frames(5),), TIME, dispatcher=dispatcher)
        assert_same(model, module, frames(19))
        with pytest.raises(Exception, match="the model requires"):
            run(model, frames(20))


class LastTable(nn.Module):
    length = table = None

    def forward(self, x):
        if x.shape[1] != self.length:
            self.length, self.table = x.shape[1], torch.arange(x.shape[1]).float().cos()
        return x * self.table[:, None]


class GrowingTable(nn.Module):
    def __init__(self, length, as_buffer):
        super().__init__()
        self.as_buffer = as_buffer
        self.extend(length)

    def extend(self, length):
        table = torch.arange(length).float().cos()
        if self.as_buffer:
            self.register_buffer("table", table, persistent=False)
        else:
            self.table = table

    def forward(self, x):
        if x.shape[1] > len(self.table):
            self.extend(x.shape[1])
        return x * self.table[: x.shape[1], None]


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        LastTable,
        *(lambda n=n, kept=kept: GrowingTable(n, kept) for n in (0, 50) for kept in (False, True)),
    ],
)
def test_a_cache_by_length_leaves_the_axis_free(build, is_used):
    module = build()
    if is_used:
        module(frames(23))
    model = to_onnx(module, (frames(23),), dynamic_shapes=(TIME,))
    for time in (1, 23, 24, 51, 300):
        assert_same(model, build(), frames(time))
    assert_same(model, module, frames(7))
