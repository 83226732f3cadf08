"""The 16-bit types, autocast and torch.compile."""

import pytest
import torch
from cairn import ops
from torch.utils import _pytree as pytree

from .backends import assert_identical
from .samples import samples
from .test_registration import NAMES, trainable

REAL = [name for name in NAMES if next(iter(samples()[name].values())).is_floating_point()]
LOSSES = [name for name in REAL if name.startswith(("ctc", "fast")) or "transducer" in name]
KEEP_THEIR_TYPE = ["chunk", "unchunk", "gather_bands"]


def converted(arguments, *dtypes):
    def convert(tensor):
        result = tensor.detach()
        for dtype in dtypes if tensor.is_floating_point() else ():
            result = result.to(dtype)
        return result.requires_grad_(tensor.requires_grad)

    return pytree.tree_map_only(torch.Tensor, convert, arguments)


def gradients_of(result, arguments):
    inputs = [it for it in pytree.tree_leaves(arguments) if getattr(it, "requires_grad", False)]
    return torch.autograd.grad(result.sum(), inputs) if result.requires_grad else ()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", REAL)
def test_results_are_those_of_float32_rounded_once(name, dtype):
    op, given = getattr(torch.ops.cairn, name), trainable(name)
    narrow, wide = converted(given, dtype), converted(given, dtype, torch.float32)
    results, expected = (pytree.tree_leaves(op(*it)) for it in (narrow, wide))
    assert_identical(results, converted(expected, dtype))
    torch.testing.assert_close(
        gradients_of(results[0], narrow),
        converted(gradients_of(expected[0], wide), dtype),
        atol=0.02,
        rtol=0.02,
    )


@pytest.mark.parametrize("name", REAL)
def test_opcheck_in_bfloat16(name):
    arguments = tuple(converted(trainable(name), torch.bfloat16))
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(getattr(torch.ops.cairn, name).default, arguments, test_utils=checks)


@pytest.mark.parametrize("first", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("name", REAL)
def test_under_autocast_layers_give_its_type_and_losses_float32(name, first):
    arguments = trainable(name)
    arguments[0] = converted(arguments[0], first)
    with torch.autocast("cpu", torch.bfloat16):
        results = pytree.tree_leaves(getattr(torch.ops.cairn, name)(*arguments))
    wanted = (
        torch.float32 if name in LOSSES else first if name in KEEP_THEIR_TYPE else torch.bfloat16
    )
    assert {it.dtype for it in results if it.is_floating_point()} == {wanted}
    assert all(it.isfinite().all() for it in gradients_of(results[0], arguments))


def test_a_long_sum_keeps_float32s_precision():
    logits, lengths = torch.randn(2000, 1, 5).bfloat16(), torch.tensor([2000])
    targets = (torch.randint(0, 4, (1, 300)), torch.tensor([300]))
    exact = torch.nn.functional.ctc_loss(
        logits.double().log_softmax(2), targets[0], lengths, targets[1], 4, "none"
    )
    assert ops.ctc_loss(logits, lengths, True, *targets) == exact.bfloat16()


def test_the_lstm_module_in_half_precision():
    module, x = ops.LSTM(3, 4, 2, dtype=torch.float16), torch.randn(6, 2, 3).half()
    output, (h, c) = module(x, torch.tensor([6, 2]))
    assert output.dtype == h.dtype == c.dtype == torch.float16
    expected = module.float()(x.float(), torch.tensor([6, 2]))[0]
    torch.testing.assert_close(output.float(), expected, atol=2e-3, rtol=0)


def test_every_function_compiles_as_one_graph():
    calls = {name: samples()[name] for name in NAMES if hasattr(ops, name)}
    del calls["tf_fast_bw_fsa_staircase"]  # The size of its results depends on the data.

    def run():
        return [getattr(ops, name)(**arguments) for name, arguments in calls.items()]

    assert_identical(torch.compile(run, fullgraph=True, backend="aot_eager")(), run())


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = ops.LSTM(3, 4, 2, bidirectional=True), ops.NativeLstm2(n_hidden=2)
        self.output = ops.BlockSparseMatrix(torch.ones(1, 3), 2)

    def forward(self, x, lengths, targets):
        with torch.autocast("cpu", torch.bfloat16):
            y = self.cell(self.lstm(x, lengths)[0], torch.arange(len(x))[:, None] < lengths)[0]
            return ops.ctc_loss(self.output(y), lengths, True, targets, lengths // 4).sum()


def test_a_model_trains_under_inductor_with_autocast_at_any_size():
    model = Model()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for frames in (9, 14):
        inputs = (torch.randn(frames, 2, 3), torch.tensor([frames, 8]), torch.ones(2, 5).long())
        losses = [run(*inputs) for run in (compiled, model)]
        gradients = [torch.autograd.grad(loss, list(model.parameters())) for loss in losses]
        torch.testing.assert_close(*losses)
        torch.testing.assert_close(*gradients)
