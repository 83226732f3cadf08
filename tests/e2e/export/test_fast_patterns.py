"""The patterns that arrange a graph for speed: where each fires, and where it must not."""

import math
import warnings

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from cairn.export import to_onnx
from torch import nn
from torch.nn.utils import parametrizations

from .running import Lambda, operators, run

WIDTH = 16
SIZES = [(3, 37), (1, 1), (2, 2), (0, 5), (2, 0)]


def frames(batch, time):
    """The first sequence is whole, and the last of three has no frame at all."""
    lengths = torch.tensor([time, (time + 1) // 2, 0][:batch], dtype=torch.int64)
    return torch.randn(batch, time, WIDTH), lengths


def visible(x, lengths):
    return (torch.arange(x.shape[1]) < lengths[:, None])[:, None, None]


def heads(x, size=4):
    return x.unflatten(-1, (x.shape[-1] // size, size)).transpose(1, 2)


def attending(attend):
    """Values do not depend on the first feature, so a NaN there is in a query and a key alone."""

    def forward(x, lengths):
        values = heads(torch.cat([x[..., 1:], x[..., 1:2]], -1))
        return attend(heads(x.flip(2)), heads(x), values, visible(x, lengths))

    return Lambda(forward)


def written_out(mask_scores, axis=-1):
    return attending(lambda q, k, v, real: mask_scores(q @ k.mT / 2, real).softmax(axis) @ v)


def causal(scores):
    return torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)


def with_weights(q, k, v, real):
    weights = (q @ k.mT).softmax(-1)
    return weights @ v, weights


def with_shared_heads(share):
    def attend(q, k, v, real):
        return F.scaled_dot_product_attention(q, share(k[:, :2]), share(v[:, :2]), real)

    return attending(attend)


def repeated(x, axis=2):
    return x.unsqueeze(axis).expand(-1, 2, 2, -1, -1).flatten(1, 2)


def angles(x, twice=lambda it: torch.cat([it, it], -1)):
    return twice(torch.arange(x.shape[1])[:, None] * torch.tensor([1.0, 0.1]))


def rotated(x, angle, sign=-1):
    first, second = x[..., :2], x[..., 2:]
    return x * angle.cos() + torch.cat([-second if sign < 0 else second, first], -1) * angle.sin()


def rolled(x, lengths):
    angle = angles(x, lambda it: it)[:, None]
    cosines, sines = angle.cos(), angle.sin()
    x = x.unflatten(-1, (4, 4))
    return x * torch.cat([cosines, cosines], -1) + x.roll(2, -1) * torch.cat([-sines, sines], -1)


class RotaryTable(nn.Module):
    def __init__(self, twice):
        super().__init__()
        table = angles(torch.empty(1, 2000), twice)
        self.register_buffer("cosines", table.cos())
        self.register_buffer("sines", table.sin())

    def forward(self, x):
        x, places = heads(x).relu(), torch.arange(x.shape[1]) % 2000
        first, second = x.chunk(2, -1)
        return self.cosines[places] * x + self.sines[places] * torch.cat([-second, first], -1)


def shifted(pad=lambda it: F.pad(it, (1, 0)), more_distances=0):
    def forward(x, lengths):
        q, (b, t) = heads(x), x.shape[:2]
        count = 2 * t - 1 + more_distances
        scores = q @ (torch.arange(count) * torch.tensor([[1.0], [0.3], [0.1], [2]])).sin()
        scores = pad(scores).view(b, 4, count + 1, t)[:, :, 1:].reshape(b, 4, t, count)
        return (q @ q.mT + scores[..., :t]) / 2

    return Lambda(forward)


def on_frames(*layers):
    return Lambda(lambda net, x, lengths: net(x), nn.Sequential(*layers))


def on_channels(*layers):
    return on_frames(Lambda(lambda x: x.mT), *layers)


def residual(*layers):
    return Lambda(lambda net, x: x + net(x), nn.Sequential(*layers))


def on_labels(*layers, count=20):
    labels = Lambda(lambda x: (x[..., 0] > 0).long() + 2 * (x[..., 1] > 0).long())
    return on_frames(labels, nn.Embedding(count, WIDTH), *layers)


def on_rows(layer, back):
    def forward(layer, x, lengths):
        rows = torch.addmm(layer.bias, x.flatten(0, 1), layer.weight.T)
        return rows.view(*back(*x.shape[:2]), layer.out_features)

    return Lambda(forward, layer)


def looped(step):
    def forward(x, lengths):
        start = torch.zeros((), dtype=torch.int64), x.sum(1)
        return torch.while_loop(
            lambda i, h: i < x.shape[1], lambda i, h: (i + 1, h / 2 + step(x, i)), start
        )[1]

    return Lambda(forward)


def plain(function):
    return Lambda(lambda x, lengths: function(x))


def sdpa(q, k, v, real):
    return F.scaled_dot_product_attention(q, k, v, real)


# By name: the patterns that must fire, those that must not, and the module.
CASES = {
    "sdpa": ("Attention HeadsInPlace", "SharedHeads", attending(sdpa)),
    "sdpa_causal": (
        "Attention",
        "HeadsInPlace",
        attending(
            lambda q, k, v, real: F.scaled_dot_product_attention(
                q, k.tanh(), v[..., :3], is_causal=True, scale=0.3
            )
        ),
    ),
    "sdpa_grouped": (
        "Attention SharedHeads",
        "",
        attending(
            lambda q, k, v, real: F.scaled_dot_product_attention(
                q, k[:, :2], v[:, :2], real, enable_gqa=True
            )
        ),
    ),
    "repeated_heads": ("Attention SharedHeads", "", with_shared_heads(repeated)),
    "tiled_heads": ("Attention", "SharedHeads", with_shared_heads(lambda x: repeated(x, 1))),
    "added_mask": ("Attention", "", written_out(lambda s, real: (s + ~real * -30) * 0.7)),
    "hidden_keys": ("Attention", "", written_out(lambda s, real: s.masked_fill(~real, -math.inf))),
    "hidden_keys_and_bias": (
        "Attention",
        "",
        written_out(
            lambda s, real: torch.where(real, s + torch.arange(s.shape[-1]) % 3, -math.inf)
        ),
    ),
    "bias_for_each_head": (
        "Attention",
        "",
        written_out(lambda s, real: s + torch.where(real, torch.ones(4, 1, 1), -math.inf)),
    ),
    "multihead_attention": (
        "Attention SelectInPlace",
        "",
        Lambda(
            lambda layer, x, lengths: layer(x, x, x, ~visible(x, lengths)[:, 0, 0])[0],
            nn.MultiheadAttention(WIDTH, 2, batch_first=True),
        ),
    ),
    "hidden_by_query": (
        "",
        "Attention",
        written_out(lambda s, real: s.masked_fill(causal(s), -math.inf)),
    ),
    "shared_keys_hidden_by_head": (
        "",
        "Attention",
        attending(
            lambda q, k, v, real: (
                (q @ k[:, :1].mT).masked_fill(v.mT[:, :, :1] > 1, -math.inf).softmax(-1) @ v[:, :1]
            )
        ),
    ),
    "hidden_finitely": ("", "Attention", written_out(lambda s, real: s.masked_fill(~real, -9))),
    "negative_scale": ("", "Attention", written_out(lambda s, real: s * -1)),
    "softmax_over_queries": ("", "Attention", written_out(lambda s, real: s, axis=-2)),
    "weights_are_an_output": ("", "Attention", attending(with_weights)),
    "rotary": ("Rotary", "", plain(lambda x: rotated(heads(x), angles(x)))),
    "rotary_by_rolling": ("Rotary", "", Lambda(rolled)),
    "rotary_table": ("Rotary", "", on_frames(RotaryTable(lambda it: it.repeat(1, 2)))),
    "unequal_table": ("", "Rotary", on_frames(RotaryTable(lambda it: it.repeat_interleave(2, 1)))),
    "unequal_angles": (
        "",
        "Rotary",
        plain(lambda x: rotated(heads(x), angles(x, lambda it: torch.cat([it, it * 2], -1)))),
    ),
    "no_rotation": ("", "Rotary", plain(lambda x: rotated(heads(x), angles(x), sign=1))),
    "shift": ("RelativeShift ScoreScale", "", shifted()),
    "shift_by_joining": (
        "RelativeShift",
        "",
        shifted(lambda it: torch.cat([it.new_zeros(*it.shape[:3], 1), it.relu()], -1)),
    ),
    "shift_of_more_distances": ("", "RelativeShift", shifted(more_distances=1)),
    "shift_padded_behind": ("", "RelativeShift ScoreScale", shifted(lambda it: F.pad(it, (0, 1)))),
    "narrow_layers": (
        "NarrowLinear KeepLayout",
        "WideLinear",
        on_frames(nn.Linear(WIDTH, 8), nn.SiLU(), nn.Linear(8, 5), nn.LogSoftmax(-1)),
    ),
    "softmax_over_time": (
        "NarrowLinear",
        "KeepLayout",
        on_frames(nn.Linear(WIDTH, 8), nn.Softmax(1)),
    ),
    "wide_layers": (
        "GeluBias ScaledLinear",
        "NarrowLinear",
        on_frames(nn.Linear(WIDTH, 80), nn.GELU(), nn.Linear(80, 70), Lambda(lambda x: x / 2)),
    ),
    "other_wide_layers": (
        "",
        "GeluBias ScaledLinear",
        on_frames(
            nn.Linear(WIDTH, 80), nn.GELU("tanh"), nn.Linear(80, 70), Lambda(lambda x: x / 2 + x)
        ),
    ),
    "wide_rows": ("WideLinear", "", on_rows(nn.Linear(WIDTH, 80), lambda b, t: (b, t))),
    "regrouped_rows": ("", "WideLinear", on_rows(nn.Linear(WIDTH, 80), lambda b, t: (t, b))),
    "convolutions": (
        "ConvAsImage KeepLayout",
        "",
        on_channels(
            residual(nn.Conv1d(WIDTH, WIDTH, 4, padding="same", dilation=3), nn.LeakyReLU()),
            nn.Conv1d(WIDTH, WIDTH, 9, padding=4, groups=WIDTH, bias=False),
            parametrizations.weight_norm(nn.Conv1d(WIDTH, 32, 3, stride=2, padding=1)),
        ),
    ),
    "gated_convolution": (
        "GatedConv ConvAsImage",
        "",
        on_channels(nn.Conv1d(WIDTH, 32, 1), nn.GLU(1), nn.Conv1d(WIDTH, WIDTH, 1)),
    ),
    "gated_by_groups": (
        "",
        "GatedConv",
        on_frames(
            Lambda(lambda x: x.mT.repeat(1, 2, 1)), nn.Conv1d(32, 32, 1, groups=2), nn.GLU(1)
        ),
    ),
    "slim_convolutions": (
        "",
        "ConvAsImage",
        on_channels(nn.Conv1d(WIDTH, WIDTH, 1), nn.Conv1d(WIDTH, 5, 3, padding=1)),
    ),
    "upsampling": (
        "TransposedConv ConvAsImage",
        "",
        on_channels(
            nn.ConvTranspose1d(WIDTH, 4, 8, 4, padding=2, output_padding=1),
            nn.ConvTranspose1d(4, 3, 6, 2, padding=1, output_padding=1, bias=False),
            nn.ConvTranspose1d(3, 2, 3, 3),
        ),
    ),
    "other_upsampling": (
        "",
        "TransposedConv",
        on_channels(
            nn.ConvTranspose1d(WIDTH, 4, 5, 2),
            nn.ConvTranspose1d(4, 4, 4, 2, groups=2),
            nn.ConvTranspose1d(4, 4, 4, 2, dilation=2),
            nn.ConvTranspose1d(4, 4, 4, 2, output_padding=1),
        ),
    ),
    "table": ("LayerOnTable", "NarrowLinear", on_labels(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 7))),
    "large_table": ("", "LayerOnTable", on_labels(nn.LayerNorm(WIDTH), count=40_000)),
    "across_rows": ("", "LayerOnTable", on_labels(Lambda(lambda x: x * x.sum(1, keepdim=True)))),
    "loop": (
        "LoopInvariant SingleIndex",
        "",
        looped(lambda x, i: x.exp().index_select(1, i.reshape(1)).squeeze(1)),
    ),
    # Without frames there is no first one, and no iteration.
    "loop_that_indexes": (
        "",
        "SingleIndex",
        looped(lambda x, i: x.index_select(1, torch.zeros(1, dtype=torch.int64)).squeeze(1)),
    ),
    "pooling": (
        "WeightedSum",
        "",
        plain(lambda x: ((x * x[..., :1].cos()).sum(1), (x[..., 1:2] * x).sum(1, True))),
    ),
    "weights_for_each_feature": (
        "",
        "WeightedSum",
        plain(lambda x: ((x * x.cos()).sum(1), (x * x[..., :1]).sum(2))),
    ),
    "spread_mean": ("SpreadMean", "", plain(lambda x: x - x.mean(1, keepdim=True))),
    "kept_mean": (
        "",
        "SpreadMean",
        plain(
            lambda x: (
                x.sum(1, True) - x.tanh().mean(1, True),
                x - x.cos().sum(1, True) / x.shape[0],
            )
        ),
    ),
    "selected_and_moved": ("", "SelectInPlace", plain(lambda x: x.permute(2, 1, 0)[3])),
    "squares": ("Square", "", plain(lambda x: (x.hypot(x.flip(2)) ** 2, x.sqrt() ** 2))),
    "cube": ("", "Square", plain(lambda x: x**3)),
}


def export(module, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        shapes = (({0: "batch", 1: "time"}, {0: "batch"}),)
        return to_onnx(module.eval(), frames(2, 7), dynamic_shapes=shapes, **options)


def spoilt(value, frame):
    x, lengths = frames(3, 12)
    x[1, frame, 0] = value
    return x, lengths


@pytest.mark.parametrize("name", CASES)
def test_pattern(name):
    torch.manual_seed(0)
    wanted, unwanted, module = CASES[name]
    model, report = export(module, target_opset=23, verify=False, return_optimize_report=True)
    fired = {it["pattern"] for it in report["optimization"] if it["instances"]}
    assert set(wanted.split()) <= fired
    assert not set(unwanted.split()) & fired

    trials = [frames(*size) for size in SIZES]
    trials += [spoilt(value, frame) for value in (math.nan, math.inf) for frame in (2, 10)]
    for x, lengths in trials:
        try:
            expected = torch.utils._pytree.tree_leaves(module(x, lengths))
        except (RuntimeError, IndexError):
            assert x.numel() == 0
            continue
        got = run(model, x, lengths)
        torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_older_opsets_keep_attention_written_out():
    model = export(attending(lambda q, k, v, real: sdpa(rotated(q, angles(q[:, 0])), k, v, real)))
    assert "Softmax" in operators(model)


def test_attention_of_fixed_sizes_is_one_node():
    module = plain(lambda x: sdpa(heads(x), heads(x), heads(x), None).transpose(1, 2).flatten(2))
    assert operators(to_onnx(module, frames(2, 7), target_opset=23)) == ["Attention"]


def test_a_loop_without_iterations_runs_nothing_that_could_fail():
    model = export(CASES["loop_that_indexes"][2], verify=False)
    torch.testing.assert_close(run(model, *frames(2, 0)), [torch.zeros(2, WIDTH)])


@pytest.mark.parametrize(("last", "is_early"), [(nn.LogSoftmax(-1), True), (nn.Tanh(), False)])
def test_checks_hold_without_a_copy_of_the_output(last, is_early):
    def forward(last, x, lengths):
        torch._check(x.shape[1] % 2 == 1)
        return last(x)

    model = export(Lambda(forward, last))
    assert (operators(model)[-1] != "Reshape") == is_early
    with pytest.raises(Exception, match="the model requires"):
        run(model, *frames(2, 8))


def test_a_convolution_in_a_branch_gets_the_kernel_that_it_gets_outside(tmp_path):
    def kernels(forward):
        model = to_onnx(Lambda(forward, nn.Conv2d(16, 16, 3)), (torch.randn(2, 16, 5, 6),))
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        graph = onnx.load(options.optimized_model_filepath).graph
        graphs = [graph, *(it.g for node in graph.node for it in node.attribute)]
        return {node.domain for it in graphs for node in it.node if node.op_type == "Conv"}

    def either(conv, x):
        branches = (lambda x: conv(x).flatten(), lambda x: conv(x.exp()).flatten())
        return torch.cond(x.sum() > 0, *branches, (x,))

    assert kernels(either) == kernels(lambda conv, x: conv(x))


def written_out_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt()


@pytest.mark.parametrize("optimize", [True, False])
def test_normalisations_keep_their_digits_far_from_zero(optimize):
    torch.manual_seed(0)
    norms = [
        nn.LayerNorm(4000),
        nn.LayerNorm((4, 4000)),
        Lambda(written_out_norm),
        nn.GroupNorm(2, 4),
        nn.GroupNorm(4, 4),
        nn.InstanceNorm1d(4, affine=True),
    ]
    module = Lambda(lambda *parts: [norm(parts[-1]) for norm in parts[:-1]], *norms).eval()
    for parameter in module.parameters():
        parameter.data.uniform_(0.5, 1.5)
    x = torch.randn(2, 4, 4000)
    model = to_onnx(module, (x,), optimize=optimize)
    for mean in (100, -10_000):
        with torch.no_grad():
            exact, usual = module.double()((x + mean).double()), module.float()(x + mean)
        for norm, ours, theirs, right in zip(
            norms, run(model, x + mean), usual, exact, strict=True
        ):
            if optimize or not isinstance(norm, Lambda):
                assert (ours - right).abs().max() <= 2 * (theirs - right).abs().max(), norm
