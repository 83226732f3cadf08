"""What each pass makes of a graph. to_onnx checks every result against the module."""

import math

import pytest
import torch
from cairn.export import OptimizationOptions, to_onnx
from torch import nn

from .running import Lambda, operators

X = torch.linspace(-2, 2, 48).reshape(2, 4, 6).sin()


class HandWrittenNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.randn(6)), nn.Parameter(torch.randn(6))

    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.pow(2).mean(-1, keepdim=True)
        return centred / (variance + 1e-3).sqrt() * self.scale + self.shift


def with_batch_norm(layer, channels):
    norm = nn.BatchNorm1d(channels)
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 2)
    return nn.Sequential(layer, norm).eval()


def tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


CASES = [
    ("TransposeChain", Lambda(lambda x: x.transpose(0, 1).transpose(1, 2)), ["Transpose"]),
    ("TransposeAsReshape", Lambda(lambda x: x[None].transpose(0, 1)), ["Reshape"]),
    ("ReshapeChain", Lambda(lambda x: x.flatten(1).view(-1, 3)), ["Reshape"]),
    ("CastChain", Lambda(lambda x: x.double().int()), ["Cast"]),
    ("Negation", Lambda(lambda x: x.masked_fill(~(x > 0), 1)), ["Greater", "Where"]),
    ("NeedlessExpand", Lambda(lambda x: x + x[:1].expand_as(x)), ["Slice", "Add"]),
    ("Gelu", Lambda(lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))), ["Gelu"]),
    ("Gelu", Lambda(tanh_gelu), ["Gelu"]),
    ("LayerNorm", HandWrittenNorm(), ["ReduceMean", "Sub", "LayerNormalization"]),
    ("NormAffine", HandWrittenNorm(), ["ReduceMean", "Sub", "LayerNormalization"]),
    (
        "RmsNorm",
        Lambda(lambda x: x * (x.square().mean(-1, True) + 1e-3).rsqrt()),
        ["RMSNormalization"],
    ),
    ("Gemm", Lambda(lambda x: x[0] @ torch.eye(6) + 1), ["Gather", "Gemm"]),
    ("BatchNorm", with_batch_norm(nn.Conv1d(4, 6, 3, groups=2), 6), ["Conv"]),
    ("BatchNorm", with_batch_norm(nn.ConvTranspose1d(4, 3, 2, bias=False), 3), ["ConvTranspose"]),
]


@pytest.mark.parametrize(("pattern", "module", "expected"), CASES, ids=[it[0] for it in CASES])
def test_pattern(pattern, module, expected):
    model, report = to_onnx(module, (X,), target_opset=23, return_optimize_report=True)
    assert operators(model) == expected
    assert any(it["pattern"] == pattern and it["instances"] for it in report["optimization"])


def test_a_near_miss_is_left_alone():
    module = Lambda(lambda x: x * 0.5 * (1 + torch.erf(x / 1.4)))
    assert "Gelu" not in operators(to_onnx(module, (X,)))


def test_reshapes_need_no_sizes():
    module = Lambda(lambda x: x.view(x.shape[0], x.shape[1], 2, 3))
    model = to_onnx(module, (X,), dynamic_shapes=(({0: "batch", 1: "time"},),))
    assert operators(model) == ["Reshape"]


def test_options_choose_the_passes():
    twins = nn.Linear(6, 6, bias=False), nn.Linear(6, 6, bias=False)
    twins[1].load_state_dict(twins[0].state_dict())
    module = Lambda(lambda a, b, x: tanh_gelu(b(a(x.view(2, 4, 6)))), *twins)

    def export(**options):
        return to_onnx(module, (X,), options=OptimizationOptions(**options))

    assert operators(export()) == ["MatMul", "MatMul", "Gelu"]
    assert len(export().graph.initializer) == 1
    assert len(export(remove_duplicates=False).graph.initializer) == 2
    assert "Transpose" in operators(export(constant_folding=False))
    assert "Reshape" in operators(export(remove_identity=False))
    assert {"Tanh", "Gelu"} <= set(operators(export(remove_unused=False, max_iter=1)))
    assert "Gelu" not in operators(export(patterns="CastChain,Gemm"))
    with pytest.raises(ValueError, match=r"no patterns \['Gleu'\]"):
        export(patterns=["Gleu"])


def test_a_tied_weight_is_stored_once():
    embed, output = nn.Embedding(9, 4), nn.Linear(4, 9, bias=False)
    output.weight = embed.weight
    model = to_onnx(nn.Sequential(embed, output), (torch.tensor([[1, 8]]),))
    assert [list(it.dims) for it in model.graph.initializer] == [[9, 4]]
