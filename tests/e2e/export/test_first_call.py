"""What a module keeps from its first call, or does where capture does not look."""

import numpy as np
import pytest
import torch
from cairn.export import CaptureError, to_onnx
from cairn.export._job.training import capture_for_training
from cairn.export._module_state.snapshot import Snapshot
from torch import nn

from .running import Lambda, assert_same, run

REQUEST = {"model": {}, "input_dim": 4, "input_classes": 0, "outputs": 3, "frames": [5, 300]}
X, TIME = torch.linspace(-2, 3, 160).reshape(2, 20, 4), {1: "time"}
pytestmark = pytest.mark.filterwarnings("ignore:The tensor attribute", "ignore:.*nested tensors")


class Net(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.linear = first, nn.Linear(4, 3)
        self.done, self.kept, self.table, self.limit = False, None, {}, 700
        self.register_buffer("centre", torch.zeros(4))
        self.register_buffer("later", None, persistent=False)

    def forward(self, x):
        return self.linear(self.first(self, x))


def into_a_buffer(net, x):
    if not net.done:
        net.centre.copy_(x.mean((0, 1)))
        net.done = True
    return x - net.centre


def into_a_parameter(net, x):
    if not net.done:
        net.linear.bias.data.copy_(x.mean((0, 1))[:3])
        net.done = True
    return x


def into_an_attribute(net, x):
    if net.kept is None:
        net.kept = x.mean((0, 1))
    return x - net.kept


def into_a_new_attribute(net, x):
    if not hasattr(net, "scale"):
        net.scale = x.std().item()
    return x / net.scale


def into_an_empty_buffer(net, x):
    if net.later is None:
        net.later = x.mean((0, 1))
    return x - net.later


def a_size_into_a_dict(net, x):
    return x / net.table.setdefault("frames", x.shape[1])


def into_data(net, x):
    y = x - net.centre
    net.centre.data = x.mean((0, 1))
    return y


@pytest.mark.parametrize(
    ("first", "name"),
    [
        (into_a_buffer, "self.done"),
        (into_a_parameter, "self.done"),
        (into_an_attribute, "self.kept"),
        (into_a_new_attribute, "self.scale"),
        (into_an_empty_buffer, "self.later"),
        (a_size_into_a_dict, "self.table"),
        (into_data, "centre"),
    ],
)
def test_what_a_call_leaves_for_later_ones_is_refused(tmp_path, first, name):
    with pytest.raises(CaptureError, match=name):
        to_onnx(Net(first).eval(), (X,), dynamic_shapes=(TIME,))
    with pytest.raises(CaptureError, match=name):
        capture_for_training(Net(first), REQUEST, tmp_path)


def for_evaluation(net, x):
    if net.training:
        net.kept = x.mean((0, 1))
    return x - net.kept


def once_for_evaluation(net, x):
    if net.training and not net.done:
        net.centre.copy_(x.mean((0, 1)))
        net.done = True
    return x if net.training else x - net.centre


def from_the_weights(net, x):
    if net.training or net.kept is None:
        scale = net.linear.weight.sum(0)
        net.kept = None if net.training else scale
        return x * scale
    return x * net.kept


def clamping_by_assignment(net, x):
    net.linear.weight.data = net.linear.weight.data.clamp(-9, 9)
    return x


def clamping_data(net, x):
    net.linear.weight.data.clamp_(-9, 9)
    return x


@pytest.mark.parametrize(
    ("first", "message"),
    [
        (for_evaluation, "a call sets self.kept"),
        (once_for_evaluation, "a call sets self.done"),
        (from_the_weights, "keeps self.kept, which follows from its weights"),
        (clamping_by_assignment, r"assigns to linear.weight.data.*copy_"),
        (clamping_data, r"Net: it probably uses a tensor's .data.*under torch.no_grad"),
    ],
)
def test_what_only_training_would_lose_is_refused(tmp_path, first, message):
    with pytest.raises(CaptureError, match=message):
        capture_for_training(Net(first), REQUEST, tmp_path)


def positions(frames):
    return (torch.arange(frames)[:, None] * torch.logspace(0, -2, 4)).cos()


def table_made_once(net, x):
    if net.kept is None:
        with torch.random.fork_rng():
            torch.manual_seed(0)
            net.kept = positions(400) + torch.randn(4)
    return x * net.kept[: x.shape[1]]


def table_in_a_buffer(net, x):
    if net.later is None:
        net.later = positions(400)
    return x * net.later[: x.shape[1]]


def table_that_grows(net, x):
    if net.kept is None or len(net.kept) < x.shape[1]:
        net.kept = positions(max(x.shape[1], 400))
    return x * net.kept[: x.shape[1]]


@pytest.mark.filterwarnings("ignore:the exported model runs only")
@pytest.mark.parametrize("first", [table_made_once, table_in_a_buffer, table_that_grows])
def test_a_table_of_sizes_and_constants_is_no_obstacle(tmp_path, first):
    module = Net(first).eval()
    assert_same(to_onnx(module, (X,), dynamic_shapes=(TIME,)), module, torch.randn(2, 77, 4))
    capture_for_training(Net(first), REQUEST, tmp_path)
    assert (tmp_path / "capture.json").exists()


def test_a_lazy_layer_is_no_obstacle(tmp_path):
    module = Net(lambda net, x: x)
    module.linear = nn.LazyLinear(3)
    capture_for_training(module, REQUEST, tmp_path)
    assert (tmp_path / "capture.json").exists()


def test_a_snapshot_puts_back_all_that_a_call_changed():
    calls, array = 0, np.zeros(2)

    def first(net, x):
        nonlocal calls
        calls, array[0] = calls + 1, 1
        for step in (into_a_parameter, into_a_new_attribute, into_an_empty_buffer, into_data):
            x = step(net, x)
        return a_size_into_a_dict(net, x)

    module = Net(first)
    weights = {name: it.clone() for name, it in module.state_dict().items()}
    snapshot = Snapshot(module)
    module(X)
    snapshot.put_back()
    assert (calls, array[0], module.done, module.later, module.table) == (0, 0, False, None, {})
    assert not hasattr(module, "scale")
    torch.testing.assert_close(dict(module.state_dict()), weights, rtol=0, atol=0)


def seeding(net, x):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        projection = torch.randn(4, 4)
    return nn.functional.dropout(x @ projection, 0.1, net.training)


def with_a_generator(net, x):
    return x + torch.rand(4, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("first", [seeding, with_a_generator])
def test_a_draw_from_the_modules_own_seed_is_refused(tmp_path, first):
    message = r"seed of its own \(test_first_call.py:\d+: .*rand"
    with pytest.raises(CaptureError, match=message):
        to_onnx(Net(first).eval(), (X,))
    with pytest.raises(CaptureError, match=message):
        capture_for_training(Net(first), REQUEST, tmp_path)


def cutting_numbers(net, x):
    return x[:, : min(x.shape[1], 200)] if isinstance(x.shape[1], int) else x


def slicing_numbers(net, x):
    return x[:, :150] if isinstance(x.shape[1], int) else x


def unless_compiling(net, x):
    return -x if not torch.compiler.is_compiling() and x.shape[1] // 4 > net.limit else x


def when_short(net, x):
    return -x if type(x.shape[1]) is int and x.shape[1] < 7 else x


def catching(net, x):
    try:
        return x + float(np.sqrt(x.shape[1] > 500))
    except Exception:
        return x


@pytest.mark.parametrize(
    ("first", "last_right", "first_wrong"),
    [
        (cutting_numbers, 200, 201),
        (slicing_numbers, 150, 151),
        (unless_compiling, 2803, 2804),
        (when_short, 7, 6),
        (catching, 500, 501),
    ],
)
def test_a_branch_that_capture_does_not_see_is_enforced(first, last_right, first_wrong):
    module = Net(first).eval()
    with pytest.warns(UserWarning, match="a path that capture does not see"):
        model = to_onnx(module, (X,), dynamic_shapes=(TIME,))
    assert_same(model, module, torch.randn(2, last_right, 4))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model, torch.randn(2, first_wrong, 4))


def test_training_refuses_such_a_branch_only_if_the_data_takes_it(tmp_path):
    with pytest.raises(CaptureError, match=r"(?s)200.*a path that capture does not see"):
        capture_for_training(Net(cutting_numbers), REQUEST, tmp_path)
    capture_for_training(Net(unless_compiling), REQUEST, tmp_path)


def encoding(then, nested=True):
    def forward(encoder, x, lengths):
        padding = torch.arange(x.shape[1]) >= lengths[:, None]
        return then(encoder(x, src_key_padding_mask=padding), padding)

    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return Lambda(forward, nn.TransformerEncoder(layer, 1, enable_nested_tensor=nested)).eval()


@pytest.mark.parametrize("lengths", [[20, 20], [20, 9]])
def test_a_result_that_uses_a_transformers_padded_frames_is_refused(lengths):
    with pytest.raises(CaptureError, match=r"output 1 .* depends on the padded frames"):
        to_onnx(encoding(lambda y, padding: (y, y.mean(1))), (X, torch.tensor(lengths)))


def test_a_transformer_whose_valid_frames_agree_is_exported():
    def then(y, padding):
        pooled = y.masked_fill(padding[..., None], 0).sum(1)
        return pooled, y, y.permute(1, 2, 0)[::2], y.flatten(0, 1), y.argmax(-1)

    module, lengths = encoding(then), torch.tensor([20, 9])
    pooled, frames, *_ = run(to_onnx(module, (X, lengths)), X, lengths)
    with torch.no_grad():
        wanted = module(X, lengths)
    torch.testing.assert_close(
        (pooled, frames[1, :9]), (wanted[0], wanted[1][1, :9]), rtol=1e-4, atol=1e-4
    )
    plain = encoding(lambda y, padding: y.mean(1), nested=False)
    assert_same(to_onnx(plain, (X, lengths)), plain, X, lengths)
