"""to_onnx with float16 and int8 weights."""

import collections

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from cairn.export import FunctionOptions, VerificationError, to_onnx
from onnx import numpy_helper
from torch import nn

AXES = ({0: "batch", 1: "time"},)


def run(model, *inputs):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source)
    names = [it.name for it in session.get_inputs()]
    return session.run(None, {name: it.numpy() for name, it in zip(names, inputs, strict=True)})


def operators(graph):
    found = collections.Counter()
    for node in graph.node:
        found[node.op_type] += 1
        for inner in (it.g for it in node.attribute if it.HasField("g")):
            found += operators(inner)
    return found


def weights_of(model):
    return {it.name: numpy_helper.to_array(it) for it in model.graph.initializer}


def error(got, expected):
    expected = expected.detach().numpy()
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


class Mixed(nn.Module):
    """Has each kind of weight: tied, sliced, recurrent and convolutional."""

    def __init__(self):
        super().__init__()
        self.embed, self.out = nn.Embedding(300, 192), nn.Linear(192, 300, bias=False)
        self.out.weight = self.embed.weight
        self.attention = nn.MultiheadAttention(192, 2, batch_first=True)
        self.lstm = nn.LSTM(192, 96, batch_first=True, bidirectional=True)
        self.conv, self.up = nn.Conv1d(192, 64, 3, padding=1), nn.ConvTranspose1d(64, 192, 3, 1, 1)

    def forward(self, labels):
        x = self.embed(labels)
        x = self.lstm(self.attention(x, x * 2, x + 1, need_weights=False)[0])[0]
        return self.out(self.up(self.conv(x.mT)).mT)


@pytest.mark.parametrize(
    ("weights", "share", "most"), [("float16", 0.5, 2e-3), ("int8", 0.25, 0.03)]
)
def test_the_file_shrinks_and_the_outputs_stay_close(tmp_path, weights, share, most):
    module, labels = Mixed().eval(), torch.randint(300, (2, 9))
    model, report = to_onnx(
        module,
        (labels,),
        dynamic_shapes=AXES,
        weights=weights,
        filename=tmp_path / "m.onnx",
        return_optimize_report=True,
    )
    full = 4 * sum(it.numel() for it in module.parameters())
    assert share * full < (tmp_path / "m.onnx").stat().st_size < (share + 0.03) * full
    assert report["verification"]["largest_difference"] < 1e-4
    assert 0 < report["weights"]["relative_error"] < most
    assert operators(model.graph)["MatMulInteger"] == (5 if weights == "int8" else 0)
    assert {it.domain for it in model.graph.node} == {""}
    other = torch.randint(300, (3, 20))
    (got,) = run(tmp_path / "m.onnx", other)
    assert got.dtype == np.float32 and 0 < error(got, module(other)) < most


def test_an_integer_product_is_right_for_any_channel_row_and_processor():
    module = nn.Linear(256, 256, bias=False).eval()
    with torch.no_grad():
        module.weight *= torch.logspace(-6, 6, 256)[:, None]
        module.weight[7] = 0
    model = to_onnx(module, (torch.randn(2, 3, 256),), dynamic_shapes=AXES, weights=torch.int8)
    x = torch.randn(2, 40, 256) * torch.logspace(-4, 4, 40)[:, None]
    x[1, 5], x[1, 6, 3] = 0, torch.nan
    (got,) = run(model, x)
    units = torch.logspace(-4, 4, 40)[:, None] * torch.logspace(-6, 6, 256)
    assert np.abs((got[0] - module(x[0]).detach().numpy()) / units.numpy()).max() < 0.05
    assert not got[1, 5].any() and np.isnan(got[1, 6]).all()
    np.testing.assert_array_equal(run(model, x[:1, :2])[0], got[:1, :2])
    # Without VNNI, x86 adds two neighbouring products of up to 255 times a weight in 16 bits.
    (numbers,) = (it.astype(int) for it in weights_of(model).values() if it.dtype == np.int8)
    assert 127 <= np.abs(numbers[1:] + numbers[:-1]).max() <= 128


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.own = nn.Linear(192, 192), nn.Linear(192, 192)

    def forward(self, x):
        x = torch.cond(
            x[0, 0] > 0, lambda x: self.shared(x), lambda x: self.own(self.shared(x)), (x,)
        )
        return torch.while_loop(
            lambda i, x: i < 2, lambda i, x: (i + 1, self.shared(x)), (torch.tensor(0), x)
        )[1]


@pytest.mark.parametrize("weights", ["float16", "int8"])
def test_subgraphs_share_one_small_copy(weights):
    module, x = Branches().eval().requires_grad_(False), torch.randn(3, 192)
    model = to_onnx(module, (x,), weights=weights)
    assert [it.dtype for it in weights_of(model).values() if it.size > 192] == [weights] * 2
    assert operators(model.graph)["MatMulInteger"] == (4 if weights == "int8" else 0)
    for given in (x, -x):
        assert error(run(model, given)[0], module(given)) < 0.03


@pytest.mark.parametrize("embeds", [False, True])
def test_local_functions_and_external_data(tmp_path, embeds):
    module = nn.Sequential(nn.Linear(192, 192), nn.Linear(192, 192), nn.Linear(192, 16)).eval()
    x = torch.randn(2, 192)
    to_onnx(
        module,
        (x,),
        weights="int8",
        export_modules_as_functions=True,
        function_options=FunctionOptions(move_initializer_to_constant=embeds),
        large_model=True,
        filename=tmp_path / "m.onnx",
    )
    assert sum(it.stat().st_size for it in tmp_path.glob("m.onnx*")) < 1.2 * 192 * 400
    assert error(run(tmp_path / "m.onnx", x)[0], module(x)) < 0.03


@pytest.mark.parametrize(
    ("weights", "change", "says"),
    [
        ("float16", lambda it: it[0, 0].fill_(1e5), "100000, which is too large for float16"),
        ("float16", lambda it: it.mul_(1e-6), "too small for float16"),
        ("int8", lambda it: it[0, 0].fill_(-torch.inf), "infinities"),
    ],
)
def test_a_weight_that_does_not_fit_keeps_its_type_and_is_named(weights, change, says):
    module = nn.Sequential(nn.Linear(32, 32), nn.Sigmoid(), nn.Linear(32, 32)).eval()
    change(module[0].weight.data)
    with pytest.warns(UserWarning, match=f"'0.weight' keeps its type.*{says}"):
        model = to_onnx(module, (torch.rand(2, 32) + 1,), weights=weights)
    assert [it.dtype for it in weights_of(model).values() if it.ndim == 2 and it.size > 32] == [
        weights,
        "float32",
    ]


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.rand(256, 256))
        self.angles = torch.rand(256, 256) * 4000

    def forward(self, x):
        return x @ self.filters, x @ self.angles.cos()[:, :3] + self.angles[:2, :3]


def test_what_was_not_learnt_loses_no_more_than_it_can_bear():
    model = to_onnx(Tables(), (torch.rand(2, 256),), weights="int8", optimize=False)
    found = {name: it.dtype for name, it in weights_of(model).items() if it.size > 256}
    assert found == {"filters.float16": "float16", "angles": "float32"}


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.fft.rfft(x).abs()


def test_a_front_end_stays_exact_in_less_room():
    x = torch.randn(2, 256, dtype=torch.float64)
    full, small = (to_onnx(Spectrum(), (x,), weights=it) for it in (None, "int8"))
    assert small.ByteSize() < 0.3 * full.ByteSize()
    np.testing.assert_array_equal(run(small, x), run(full, x))


def test_a_model_that_rounding_ruins_is_not_written(tmp_path):
    module = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32, bias=False)).eval()
    with torch.no_grad():  # The first input is always zero, and its weights dwarf the others.
        module[0].weight[0], module[0].bias[0], module[1].weight[:, 0] = 0, 0, 1000
    given = {"args": (torch.randn(4, 32),), "weights": "int8", "filename": tmp_path / "m.onnx"}
    with pytest.raises(VerificationError, match=r"relative error of 1, .* is 0\.1; .*keep_weights"):
        to_onnx(module, **given)
    assert list(tmp_path.iterdir()) == []
    kept = to_onnx(module, **given, keep_weights=["1"])
    assert {"0.weight.int8", "1.weight"} <= weights_of(kept).keys()
    assert "1.weight.int8" in weights_of(to_onnx(module, **given, weights_tolerance=1.5))


def test_half_precision_modules_take_int8():
    module, x = nn.Linear(192, 192).half().eval(), torch.randn(2, 5, 192).half()
    (got,) = run(to_onnx(module, (x,), weights="int8"), x)
    assert got.dtype == np.float16 and 1e-3 < error(got.astype("f"), module(x).float()) < 0.03


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"weights": "int4"}, "float16"),
        ({"keep_weights": ["weight"]}, "need weights="),
        ({"weights": "int8", "keep_weights": ["weigh"]}, "no weight or layer 'weigh'"),
    ],
)
def test_bad_arguments(given, says):
    with pytest.raises(ValueError, match=says):
        to_onnx(nn.Linear(2, 2), (torch.zeros(2),), **given)
