"""torch.nn's layers and common idioms, with a batch and a time axis that vary."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from cairn.export import to_onnx
from torch import nn
from torch.nn.utils import parametrizations

from .running import Lambda, assert_same, run


def each(*layers):
    """One export for several layers, which takes less time."""
    return Lambda(lambda *parts: [layer(parts[-1]) for layer in parts[:-1]], *layers)


def channels_first(*layers, more_axes=()):
    def arrange(x):
        x = x.transpose(1, 2)
        return (
            torch.stack([x * i for i in range(1, 13)], -1).unflatten(-1, more_axes)
            if more_axes
            else x
        )

    return nn.Sequential(Lambda(arrange), each(*layers))


def named(names):
    return [getattr(nn, name)() for name in names.split()]


def spectrum(x, size):
    audio = x.flatten(1).repeat(1, size // 32 + 1)
    window = torch.hann_window(size - 4)
    return torch.stft(audio, size, size // 4, size - 4, window, return_complex=True), window


def masked_and_back(x):
    z, window = spectrum(x, 32)
    return torch.istft(torch.polar(z.abs().sqrt(), z.angle()) * (1 + 0j) + z, 32, 8, 28, window)


def rotary(x):
    angles = torch.arange(x.shape[1])[:, None] * torch.logspace(0, -2, 4)
    turned = torch.view_as_complex(x.unflatten(-1, (4, 2))) * torch.polar(
        torch.ones_like(angles), angles
    )
    return torch.view_as_real(turned).flatten(2)


def writes(x):
    y = x.clone()
    y[y < -1] = 0
    y[:, ::2, 1] += 1
    y[..., [0, 3]] = x[..., :2]
    y.transpose(0, 2)[5].mul_(2)
    return y


def transformer(net, x):
    causal = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
    return net(
        x, x.flip(1), tgt_mask=causal, tgt_is_causal=True, src_key_padding_mask=x[..., 0] > 9
    )


def control_flow(x):
    def step(i, h):
        return i + 1, h * 0.5 + i

    return (
        torch.while_loop(lambda i, h: i < x.shape[1], step, (0, x[:, 0].clone()))[1],
        torch._higher_order_ops.map(lambda row: row.sin().sum(0), x),
        torch.ops.higher_order.associative_scan(lambda a, b: [a + b], [x], ())[0],
    )


def losses(x):
    labels, other = x.argmin(-1).flatten(), x.flip(2)
    return [
        F.cross_entropy(x.flatten(0, 1), labels, label_smoothing=0.1, ignore_index=2),
        F.binary_cross_entropy_with_logits(x, other.sigmoid()),
        F.kl_div(x.log_softmax(-1), other.softmax(-1), reduction="sum"),
        *(loss(x, other) for loss in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss)),
    ]


def most_common(x):
    values, places, counts = x.round().unique(return_inverse=True, return_counts=True)
    return values[places], counts.max() + 1


LAYERS = {
    "activations": lambda: each(
        *named(
            "ELU Hardshrink Hardsigmoid Hardtanh Hardswish LeakyReLU LogSigmoid PReLU ReLU6 RReLU "
            "SELU CELU GELU SiLU Mish Softplus Softshrink Softsign Tanhshrink GLU AlphaDropout "
            "Dropout1d Softmax2d"
        ),
        nn.Softmin(1),
        nn.Threshold(0.1, 2),
    ),
    "norms": lambda: channels_first(
        nn.BatchNorm1d(8, affine=False),
        nn.BatchNorm1d(8, track_running_stats=False),
        nn.GroupNorm(2, 8),
        nn.InstanceNorm1d(8, affine=True),
        nn.InstanceNorm1d(8, track_running_stats=True),
        nn.LocalResponseNorm(3),
        Lambda(F.normalize),
    ),
    "sequences": lambda: channels_first(
        nn.Conv1d(8, 4, 4, padding="same", dilation=3),
        nn.Conv1d(8, 4, 3, padding=1, padding_mode="circular"),
        nn.ConvTranspose1d(8, 4, 3, stride=2, output_padding=1),
        parametrizations.weight_norm(nn.Conv1d(8, 8, 1), dim=2),
        parametrizations.spectral_norm(nn.Conv1d(8, 8, 1)),
        nn.MaxPool1d(3, 2, 1, ceil_mode=True),
        nn.AvgPool1d(3, 2, 1, ceil_mode=True),
        nn.LPPool1d(2, 2),
        nn.AdaptiveAvgPool1d(3),
        nn.AdaptiveMaxPool1d(3),
        nn.Upsample(scale_factor=1.5, mode="linear"),
        nn.Sequential(nn.ZeroPad1d(2), nn.MaxPool1d(3)),
        nn.ChannelShuffle(2),
    ),
    "images": lambda: channels_first(
        nn.Conv2d(8, 4, 3, padding=1, padding_mode="reflect"),
        nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2)),
        nn.AdaptiveAvgPool2d((None, 5)),
        nn.UpsamplingBilinear2d(scale_factor=2),
        nn.Upsample((7, 9), mode="bicubic"),
        Lambda(lambda x: F.interpolate(x, (4, 5), mode="bilinear", antialias=True)),
        Lambda(lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)),
        Lambda(lambda x: F.fold(F.unfold(x, 2), x.shape[2:], 2)),
        more_axes=(12,),
    ),
    "volumes": lambda: channels_first(
        nn.Conv3d(8, 2, 2),
        nn.BatchNorm3d(8),
        nn.AdaptiveAvgPool3d(1),
        nn.MaxPool3d(2),
        more_axes=(3, 4),
    ),
    "recurrent": lambda: each(
        nn.LSTM(8, 5, 2, bidirectional=True, proj_size=3, batch_first=True),
        nn.GRU(8, 5, 2, bias=False, bidirectional=True),
        nn.RNN(8, 5, nonlinearity="relu"),
        *(
            Lambda(lambda f, x: f(x[:, 0]), it(8, 5))
            for it in (nn.LSTMCell, nn.GRUCell, nn.RNNCell)
        ),
    ),
    "transformer": lambda: Lambda(transformer, nn.Transformer(8, 2, 1, 1, 16, batch_first=True)),
    "pairs": lambda: each(
        *(
            Lambda(lambda layer, x: layer(x, x.flip(2)), it)
            for it in (nn.Bilinear(8, 8, 3), nn.CosineSimilarity(-1), nn.PairwiseDistance())
        ),
        Lambda(lambda bag, x: bag(x.argmax(-1)), nn.EmbeddingBag(8, 3)),
    ),
    "control_flow": lambda: Lambda(control_flow),
    "numbers": lambda: Lambda(lambda x: (x / x.shape[1] ** 0.5, x.shape[1], x.shape[0] / 3)),
    "losses": lambda: Lambda(losses),
    "writes": lambda: Lambda(writes),
    "sizes_from_data": lambda: Lambda(
        lambda x: (x[x[..., 0] > 0].view(-1, 2, 4), x[x > 9], x.argmax(-1).unique())
    ),
    "unique_with_indices": lambda: Lambda(most_common),
    "cropped_away_and_padded": lambda: Lambda(lambda x: F.pad(x, (3, -8), value=7.0)),
    "floor_division": lambda: Lambda(
        lambda x: (x[:, : -(-x.shape[1] // 3)], (x * 9).long() // -4, (x * 9).long() % 4)
    ),
    "spectra": lambda: each(
        Lambda(masked_and_back), Lambda(lambda x: spectrum(x, 1100)[0].abs() / 100), Lambda(rotary)
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module = nn.Sequential(LAYERS[name]()).eval()
        model = to_onnx(module, (torch.randn(3, 11, 8),), dynamic_shapes=({0: "batch", 1: "time"},))
        assert_same(model, module, torch.randn(4, 18, 8))


def test_cairns_lstm():
    from cairn.ops import LSTM

    torch.manual_seed(0)
    lstm = LSTM(8, 5, num_layers=2, bidirectional=True)
    module = Lambda(lambda lstm, x, n, h: lstm(x, (h, -h), lengths=n), lstm).eval()
    example = torch.randn(7, 3, 8), torch.tensor([7, 2, 5]), torch.randn(4, 3, 5)
    shapes = (({0: "time", 1: "batch"}, {0: "batch"}, {1: "batch"}),)
    model = to_onnx(module, example, dynamic_shapes=shapes)
    assert_same(model, module, torch.randn(9, 2, 8), torch.tensor([0, 8]), torch.randn(4, 2, 5))


def test_random_operators_have_their_distributions():
    def draw(x):
        classes = torch.multinomial(torch.tensor([1.0, 0, 3]), len(x), replacement=True)
        fills = x.clone().uniform_(1, 3), x.clone().normal_(2, 3), x.clone().exponential_(2)
        return *fills, classes.float(), torch.randint_like(x, 4), F.dropout(x + 1, 0.2)

    x = torch.zeros(40_000)
    outputs = run(to_onnx(Lambda(draw), (x,), verify=False), x)
    moments = [[torch.std_mean(it) for it in each] for each in (outputs, draw(x))]
    torch.testing.assert_close(*moments, rtol=0.04, atol=0.04)
