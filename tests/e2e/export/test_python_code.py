"""Python that computes with sizes, loops over them and checks its data, as people write it."""

import math
import random

import numpy as np
import pytest
import torch
from cairn.export import CaptureError, ExportOptions, to_onnx
from cairn.export._pytorch.private_torch import DIVISIONS
from cairn.export._symbolic.arithmetic import _sign
from sympy import Symbol
from torch import nn
from torch.nn import functional

from .running import Lambda, assert_same, operators, run

pytestmark = pytest.mark.filterwarnings("error:the exported model runs only")
TIME, BOTH = {1: "time"}, {0: "batch", 1: "time"}


def frames(time, batch=2):
    return torch.randn(batch, time, 4)


def export(module, *more, axes=(BOTH,), **options):
    return to_onnx(module, (frames(14), *more), dynamic_shapes=(axes,), **options)


def same_padding(x):
    for stride in (2, 3, 2, 2):
        extra = max((math.ceil(x.shape[1] / stride) - 1) * stride + 3 - x.shape[1], 0)
        x = functional.pad(x, (0, 0, extra // 2, extra - extra // 2)).unfold(1, 3, stride).sum(-1)
    return x


def resampled(x):
    length = torch.ceil(torch.as_tensor(160 * x.shape[1] / 441)).long()
    return x[:, :length]


@pytest.mark.parametrize(
    "function",
    [
        *(
            lambda x, rounded=rounded, of=of: x[:, : rounded(of(x.shape[1]))] * 2
            for rounded in (math.ceil, math.floor, round)
            for of in (lambda n: n / 4, lambda n: n * 0.3, lambda n: (n - 3) / 2 + 1)
        ),
        lambda x: x * round(x.shape[1] / 2),
        lambda x: x if math.ceil(x.shape[1] * 0.3) % 2 else -x,
        lambda x: x * torch.as_tensor([x.shape[1], len(x), 1, 2]),
        lambda x: x * abs(x.sum().item()),
        same_padding,
        resampled,
    ],
)
def test_sizes_are_rounded_as_python_does(function):
    module = Lambda(function)
    model = export(module)
    for time in (*range(1, 24), 441, 1001):
        assert_same(model, module, frames(time))


def test_the_sign_of_a_formula_holds_at_every_size():
    dice, size, decided = random.Random(0), Symbol("s0", integer=True, positive=True), 0
    for _ in range(200):
        formula = size
        for _ in range(dice.randint(1, 3)):
            part = dice.choice(DIVISIONS)(formula + dice.randint(0, 5), dice.randint(2, 4))
            formula = dice.randint(1, 4) * part + dice.randint(0, 2) * formula
        formula -= dice.randint(0, 3) * size + dice.randint(-4, 4)
        if sign := _sign(formula):
            decided += 1
            assert all(sign * formula.subs(size, n) >= 0 for n in (*range(9), 97, 1001)), formula
    assert decided > 50


def in_another_file():
    scope = {"__name__": "elsewhere"}
    exec(compile("def halve(x): return x[: len(x) // 2 + 1]", "elsewhere.py", "exec"), scope)
    return scope["halve"]


def test_len_in_a_file_that_defines_no_module():
    halve = in_another_file()
    module = Lambda(lambda x: halve(x.transpose(0, 1)))
    assert_same(export(module), module, frames(31, 3))


def masked(x, lengths):
    longest = int(lengths.max().item())
    return x[:, :longest] * (torch.arange(longest) < lengths[:, None])[..., None]


def convolved(x, lengths):
    y = x[:, : int(lengths.max())].mT
    y = functional.conv1d(functional.pad(y, (2, 0)), torch.ones(3, 4, 3), stride=2)
    return functional.scaled_dot_product_attention(y.mT, y.mT, y.mT)


@pytest.mark.parametrize(
    "function",
    [
        masked,
        convolved,
        lambda x, lengths: x.narrow(1, lengths.min() - 1, 1),
        lambda x, lengths: x[:, : max(lengths.tolist())],
        lambda x, lengths: x.new_ones(lengths.sum().item(), 2),
        lambda x, lengths: torch.stack([x[i, :n].sum(0) for i, n in enumerate(lengths.tolist())]),
        lambda x, lengths: torch.cat([row[:n] for row, n in zip(x, lengths, strict=True)]),
    ],
)
def test_values_that_only_feed_sizes(function):
    module = Lambda(function)
    model = export(module, torch.tensor([14, 9]), axes=(BOTH, {0: "batch"}))
    for lengths in ([5], [3, 11], [20, 1, 7, 12, 20]):
        assert_same(model, module, frames(20, len(lengths)), torch.tensor(lengths))


class Padding(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("stride", torch.tensor(4))
        self.register_buffer("is_ready", torch.tensor(True))

    def forward(self, x):
        extra = torch.ceil(x.shape[1] / self.stride).long() * self.stride - x.shape[1]
        if not self.is_ready or x.shape[1] <= extra:
            return -x
        return functional.pad(x.mT, (0, extra), "reflect").mT


def test_sizes_that_are_computed_with_tensors():
    module = Padding()
    model = to_onnx(module, (frames(14),), dynamic_shapes=(TIME,))
    for time in (*range(1, 10), 1001):
        assert_same(model, module, frames(time))


def asserting(x):
    if not (x < 100).all():
        raise ValueError(f"too large: {x.max()}")
    return x + 1


def raising(x):
    if x.isnan().any() or x.long().max().item() >= 100:
        raise ValueError("too large")
    return x + 1


def checking(x):
    torch._check_tensor_all(x < 100)
    return x + 1


def comparing_shapes(x):
    small = x[x < 100]
    if small.shape != (x.numel(),):
        raise ValueError("too large")
    return x + small.sum()


def unchanged(x):
    if not torch.equal(x, x.clamp(max=99)):
        raise ValueError("too large")
    return x + 1


def plain_assert():
    """pytest rewrites those of this file."""
    scope = {}
    exec(compile("def f(x):\n assert x.max() < 100, 'no'\n return x + 1", "f.py", "exec"), scope)
    return scope["f"]


@pytest.mark.parametrize(
    "function", [asserting, raising, checking, comparing_shapes, unchanged, plain_assert()]
)
def test_an_assertion_on_data_is_checked_by_the_model(function):
    module, x = Lambda(function), frames(5, 3)
    model = export(module)
    assert_same(model, module, x)
    x[1, 2, 3] = 100
    with pytest.raises(Exception, match=r"the model requires inputs .* at \w+\.py:\d+"):
        run(model, x)


def clamping(linear, x):
    linear.weight.data.clamp_(-0.2, 0.2)
    return linear(x)


def masking(linear, x):
    linear.weight.data = linear.weight.data * torch.ones(4, 4).tril()
    return linear(x)


def overwriting(linear, x):
    y = linear(x)
    y.data[:, 0] = 0
    y.data.mul_(2)
    return y


@pytest.mark.filterwarnings("ignore:the module writes to")
@pytest.mark.parametrize("function", [clamping, masking, overwriting])
def test_writes_through_data(function):
    module = Lambda(function, nn.Linear(4, 4))
    assert_same(export(module), module, frames(5, 3))


def test_bfloat16():
    module = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU()).bfloat16()
    _, report = to_onnx(
        module, (frames(9).bfloat16(),), dynamic_shapes=(BOTH,), return_optimize_report=True
    )
    assert len(report["verification"]["sizes"]) > 5
    assert report["verification"]["largest_difference"] < 0.05


def test_bfloat16_comes_out_as_float32_where_none_goes_in():
    x = frames(5)
    [got] = run(export(Lambda(lambda x: x.bfloat16())), x)
    assert torch.equal(got, x.bfloat16().float())


def test_a_truth_value_is_an_output():
    model = export(Lambda(lambda x: (torch.allclose(x, x.abs()), x.shape[1] > 3)))
    assert [it.item() for it in run(model, frames(2).abs())] == [True, False]
    assert [it.item() for it in run(model, frames(9))] == [False, True]


def recurrent(cell, x):
    state, outputs = None, []
    for t in range(x.shape[1]):
        state = cell(x[:, t], state)
        outputs.append(state[0])
    return torch.stack(outputs, 1), state[1]


def backwards(cell, x):
    h, outputs = x.new_zeros(len(x), 4), []
    for frame in reversed(x.unbind(1)):
        h = cell(frame, (h, h))[0]
        outputs.insert(0, h[:, None])
    return torch.cat(outputs, dim=1)


def writing(cell, x):
    y = torch.zeros_like(x)
    for t in range(1, x.shape[1]):
        y[:, t] = 0.9 * y[:, t - 1] + x[:, t]
    return y


def chunked(cell, x):
    return torch.cat([x[:, at : at + 5].softmax(1) for at in range(0, x.shape[1], 5)], 1)


def growing(cell, x):
    y = x[:, :0]
    for chunk in x.split(4, dim=1):
        y = torch.cat([y, chunk + y.sum(1, True) / 9], 1)
    return y


def starting_apart(cell, x):
    for t, frame in enumerate(x.transpose(0, 1)):
        level = frame if t == 0 else (level + frame * t).tanh()  # noqa: F821
    return level


def summing(cell, x):
    return sum(x[:, t] * x[:, 0] for t in range(x.shape[1])) + x.sum(1)


@pytest.mark.parametrize(
    "function", [recurrent, backwards, writing, chunked, growing, starting_apart, summing]
)
def test_a_loop_over_a_size_becomes_a_loop(function):
    module = Lambda(function, nn.LSTMCell(4, 4))
    model = export(module)
    assert b"Loop" in model.SerializeToString()
    for time in (1, 2, 3, 4, 5, 6, 11, 200):
        assert_same(model, module, frames(time, 1 + time % 3))


def test_each_pass_draws_anew():
    module = Lambda(lambda x: torch.stack([it + torch.rand(4) for it in x[0]]))
    with pytest.warns(UserWarning, match="random"):
        model = export(module)
    assert len(run(model, torch.zeros(1, 9, 4))[0].unique()) == 36


def counting(x):
    offset, parts = 0, []
    for _ in range(x.shape[1] // 2):
        parts.append(x[:, offset])
        offset += 2
    return torch.stack(parts)


def measuring(x):
    parts = [x[:, t] for t in range(x.shape[1] // 2)]
    return torch.stack(parts) * (len(parts) > 500)


def slicing_its_list(x):
    parts = [x[:, t] for t in range(x.shape[1])]
    return torch.stack(parts[-300:])


@pytest.mark.parametrize("function", [counting, measuring, slicing_its_list])
def test_a_loop_that_cannot_be_followed_is_never_wrong(function):
    module = Lambda(function)
    with pytest.warns(UserWarning, match="runs only where"):
        model = export(module, axes=(TIME,), export_options=ExportOptions(max_branches=3))
    assert_same(model, module, frames(15))
    for time in (2, 7, 301, 1200):
        x = frames(time)
        try:
            [got] = run(model, x)
        except Exception as error:
            assert "the model requires" in str(error)
        else:
            torch.testing.assert_close(got, module(x))


def test_another_way_is_tried_by_itself():
    module = Lambda(lambda x: torch.from_numpy(np.tanh(x.numpy())))
    with pytest.raises(CaptureError, match=r"(?s)NumPy.*test_python_code\.py:\d+"):
        to_onnx(module, (frames(5),), export_options="nostrict")
    model = export(module)
    assert "Tanh" in operators(model)
    assert_same(model, module, frames(7, 3))


def test_another_way_is_not_taken_where_it_may_lose_a_bound():
    module = Lambda(lambda x: torch.from_numpy(np.tanh(x.numpy())) / max(x.max().item(), 1.0))
    with pytest.raises(CaptureError, match="NumPy"):
        export(module)


def test_a_scripted_part_is_traced():
    scripted = torch.jit._script.script(nn.Linear(4, 3))  # PyTorch 2.16 has no torch.jit.script.
    module = Lambda(lambda part, x: part(x) + 1, scripted)
    assert_same(export(module), module, frames(7, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0] * torch.equal(x, x * 0),
        lambda x: sum(x[i] for i in range(x.shape[0])),
        lambda x: sum(row for row in x),
        lambda x: x * len(x),
        lambda x: x * int(x.shape[1]),
        lambda x: x * x.sum().item(),
        lambda x: x * x.sum(0)[0].tolist()[0],
        lambda x: x if x.shape[1] < 99 else -x,
        lambda x: x + torch.from_numpy(np.asarray(x)),
    ],
)
def test_a_trace_that_would_keep_a_value_is_refused(function):
    with pytest.raises(CaptureError, match=r"test_python_code\.py:\d+ turns a tensor"):
        export(Lambda(function), export_options="jit")


@pytest.mark.parametrize("bound", [0.0, 1e-5, 1.0])
def test_a_bound_on_a_number_from_the_data_stays(bound):
    module = Lambda(lambda x: x + max(x.max().item(), bound) * 1e4 + min(1, float(x.min())))
    model = export(module)
    for x in (frames(3), -frames(3).abs() - 1, frames(3).abs() + 2):
        assert_same(model, module, x)


def test_a_squeeze_of_a_size_from_the_data_is_never_wrong():
    module = Lambda(lambda x, lengths: x[:, : int(lengths.max())].squeeze(1).sum(1))
    model = export(module, torch.tensor([14, 9]), axes=({}, {}))
    assert_same(model, module, frames(14), torch.tensor([2, 1]))
    with pytest.raises(Exception, match=r"the model requires .*squeeze"):
        run(model, frames(14), torch.tensor([1, 1]))


def decaying(x):
    weight, total = 1.0, 0
    for t in range(x.shape[1]):
        total = total + weight * x[:, t]
        weight *= 0.3
    return total


def stopping(x):
    for t in range(x.shape[1]):
        if x[:, t].sum() > 50:
            break
    return x * t


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda x: x if x.sum() > 0 else -x, "torch.cond"),
        (lambda x: x if x.sum().item() < 1e6 else -x, "torch.cond"),
        (lambda x: -x if x.isnan().any() else x, "torch.cond"),
        (lambda x: x + 1 if torch.equal(x, x * 0) else x, "torch.cond"),
        (decaying, "counts in `weight`"),
        (stopping, "torch.while_loop"),
        (lambda x: x * math.log2(x.shape[1]), "leave that axis out"),
    ],
)
def test_a_refusal_names_the_line_and_the_remedy(function, remedy):
    with pytest.raises(CaptureError, match=rf"(?s)test_python_code\.py:\d+.*{remedy}") as raised:
        export(Lambda(function))
    for internal in ("u0", "Sym", "Guard", "Fake", "Dim.", "_dynamo"):
        assert internal not in str(raised.value)
