"""Sizes on the other side of what capture saw: past a slice's bounds, 0, and behind size 1."""

import pytest
import torch
from cairn.export import Dispatcher, ExportOptions, to_onnx
from cairn.export._converting import runtime_process
from torch import nn
from torch.nn import functional

from .running import Lambda, assert_same, run

pytestmark = pytest.mark.filterwarnings("ignore:the exported model runs only")
TIME, BOTH = {1: "time"}, {0: "batch", 1: "time"}


def frames(time, batch=2):
    return torch.randn(batch, time, 4)


def export(function, examples, *axes, strategy=None, **options):
    """With one branch, so that its guards show."""
    module, options["export_options"] = (
        Lambda(function),
        ExportOptions(strategy=strategy, max_branches=1),
    )
    return to_onnx(module, examples, dynamic_shapes=(axes,), **options), module


def cleared(x):
    y = x.clone()
    y[:, 100:] = 0
    return y


def averaged(x):
    y = x[:, :100]
    return y.sum(1) / y.shape[1]


def pooled(x):
    y = functional.avg_pool1d(x[:, :100].mT, 3, 2, 1, ceil_mode=True)
    return y.reshape(2, -1)


@pytest.mark.parametrize("example", [23, 150])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :100].mean(1),
        lambda x: x[:, -100:] * 2,
        lambda x: x[:, :50].sum() + x[:, :100].sum() + x[:, :5000].sum(),
        lambda x: x[:, :100][:, ::64] + 1,
        lambda x: (x @ x.mT)[:, :100].diagonal(0, 1, 2) + 1,
        cleared,
        averaged,
        pooled,
    ],
)
def test_a_slice_cuts_whatever_the_example(function, example):
    model, module = export(function, (frames(example),), TIME)
    for time in (1, 2, 51, 100, 101, 130, 700):
        assert_same(model, module, frames(time).round())


def test_a_bound_too_large_to_test_still_cuts():
    model, module = export(lambda x: x[:, :16000] * 2, (frames(23),), TIME)
    assert_same(model, module, frames(20000))


def test_a_bound_that_varies():
    def function(x, other):
        y = x[:, : other.shape[1]]
        return y * y.shape[1]

    model, module = export(function, (frames(9), frames(5)), TIME, {1: "other"})
    for times in [(9, 5), (5, 9), (40, 41), (3, 0), (0, 3)]:
        assert_same(model, module, *map(frames, times))


@pytest.mark.parametrize("strategy", ["nostrict", "strict"])
@pytest.mark.parametrize(
    ("function", "inside", "outside"),
    [
        (lambda x: x[:, :100] * (2 if x.shape[1] > 500 else 1), (2, 500), (2, 501)),
        (lambda x: x + (1 if x[:, 100:].shape[1] > 400 else 0), (2, 500), (2, 501)),
        (lambda x: x.sum(1) + (1 if x.shape[1] == 0 else 0), (2, 1), (2, 0)),
        (lambda x: x.sum(1) + (1 if x.numel() else 0), (2, 1), (2, 0)),
        (lambda x: x + (1 if x.shape[0] == 1 and x.shape[1] > 5000 else 0), (1, 99), (1, 5001)),
        (lambda x: x + (1 if x.shape[0] < 3 and x.shape[1] == 77 else 0), (2, 76), (2, 77)),
        (lambda x: x + 0 if x.shape[0] == 1 else x[:, :300], (2, 301), (1, 301)),
        (lambda x: x + (1 if x.shape[0] * x.shape[1] > 30 else 0), (4, 8), (5, 5)),
    ],
)
def test_a_branch_that_leaves_no_guard_is_enforced(function, inside, outside, strategy):
    model, module = export(function, (frames(10, 10),), BOTH, strategy=strategy)
    assert_same(model, module, frames(*reversed(inside)))
    with pytest.raises(Exception, match="the model requires"):
        run(model, frames(*reversed(outside)))


def test_a_branch_on_a_size_that_holds_only_under_another_guard():
    def function(x):
        y = x.transpose(0, 1).reshape(x.shape)  # PyTorch gives it batch * (time // batch) frames.
        return y + (1 if y.shape[1] == 1 and len(y) > 32 else 0)

    model, _ = export(function, (frames(4, 2),), BOTH)
    with pytest.raises(Exception, match="the model requires"):
        run(model, frames(1, 33))


def test_a_guard_that_another_covers_only_in_part():
    def function(x, other):
        return x.split(20, 1)[0].mean(1) if x.shape[1] <= other.shape[1] else x.mean(1)

    model, module = export(function, (frames(4), frames(9)), TIME, {1: "other"}, strategy="strict")
    assert_same(model, module, frames(20), frames(39))
    with pytest.raises(Exception, match="the model requires"):
        run(model, frames(21), frames(39))


def test_a_split_into_too_few_parts_is_an_error_and_no_crash():
    model, _ = export(lambda x: x[:, :-2].split(3, 1)[0] + 1, (frames(7),), TIME, strategy="strict")
    with pytest.raises(RuntimeError, match="ONNXRuntimeError"):
        runtime_process.shared().run(model.SerializeToString(), {"inputs_0": frames(1).numpy()})


def test_an_instance_norm_of_nothing_is_an_error_and_no_crash():
    model, _ = export(lambda x: functional.instance_norm(x.mT), (frames(7),), TIME)
    with pytest.raises(RuntimeError, match="the model requires"):
        runtime_process.shared().run(model.SerializeToString(), {"inputs_0": frames(0).numpy()})


def test_a_window_may_be_longer_than_both_its_parts():
    def function(x, cache):
        y = torch.cat([cache, x], 1)[:, -3:]
        return y * y.shape[1]

    model, module = export(function, (frames(5), frames(3)), TIME, {1: "past"})
    for times in [(2, 0), (1, 1), (1, 9)]:
        assert_same(model, module, *map(frames, times))


def test_a_branch_on_one_subsampled_frame_costs_no_size():
    def function(x):
        y = x.unfold(1, 10, 10).sum(-1)
        return y.softmax(1) if y.shape[1] > 1 else torch.ones_like(y)

    model, module = export(function, (frames(50),), BOTH)
    assert_same(model, module, frames(12))


def test_a_branch_that_changes_nothing_costs_no_size():
    def function(x, cache):
        return torch.cat([cache, x], 1) if cache.shape[1] > 0 else x

    model, module = export(function, (frames(5), frames(3)), TIME, {1: "past"})
    for times in [(1, 0), (0, 0), (0, 1), (70, 0)]:
        assert_same(model, module, *map(frames, times))


def test_an_integer_argument_may_be_negative():
    x = frames(9)
    model, _ = export(lambda x, n: x[:, :n].sum(1) + n, (x, 5), {}, "n")
    torch.testing.assert_close(run(model, x, torch.tensor(-2))[0], x[:, :-2].sum(1) - 2)
    for function in (lambda x, n: x + (1 if n < -20 else n), lambda x, n: x + max(n, 0)):
        model, _ = export(function, (x, 5), {}, "n")
        torch.testing.assert_close(run(model, x, torch.tensor(2))[0], x + 2)
        try:
            got = run(model, x, torch.tensor(-21))[0]
        except Exception as error:
            assert "the model requires" in str(error)
        else:
            torch.testing.assert_close(got, function(x, -21))


def test_the_mean_of_nothing_is_nan():
    model, _ = export(lambda x: x.mean(1), (frames(5),), TIME)
    assert run(model, frames(0))[0].isnan().all()


def test_a_squeeze_of_a_batch_of_one_is_refused_when_it_runs():
    model, module = export(lambda x: x.sum(1, True).squeeze(), (frames(5),), BOTH)
    assert_same(model, module, frames(1, 3))
    with pytest.raises(Exception, match="treats size 1 differently"):
        run(model, frames(5, 1))


def test_what_the_runtime_gets_wrong_at_size_0_is_guarded():
    def mean(g, sts, outputs, x, axes):
        return g.op.ReduceMean(x, torch.tensor(axes).numpy(), keepdims=0, outputs=outputs)

    dispatcher = Dispatcher({"aten::mean.dim": mean})
    model, module = export(lambda x: x.mean(1), (frames(5),), TIME, dispatcher=dispatcher)
    assert_same(model, module, frames(1))
    with pytest.raises(Exception, match="ONNX Runtime treats size 0 differently"):
        run(model, frames(0))


def test_a_runtime_that_aborts_on_an_empty_batch_does_not_end_the_export():
    module = Lambda(lambda lstm, x: lstm(x)[0], nn.LSTM(4, 3, batch_first=True))
    assert_same(to_onnx(module, (frames(5),), dynamic_shapes=((BOTH,),)), module, frames(7, 1))
