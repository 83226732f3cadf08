"""The built-in layers once more, as plain PyTorch modules whose state dicts match cairn's."""

import math

import torch
from torch import nn
from torch.nn import functional as F


def padding_of(x, lengths):
    return torch.arange(x.shape[1]) >= lengths[:, None]


def clear_padding(x, lengths):
    return x.masked_fill(padding_of(x, lengths)[..., None], 0)


class Normalize(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))

    def forward(self, x):
        return (x - self.mean) * self.scale


class BatchNorm(nn.BatchNorm1d):
    def forward(self, x, padding):
        return x.index_put((~padding,), super().forward(x[~padding]))


class ConvSubsampling(nn.Module):
    def __init__(self, dim, units, convolutions, channels):
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(channels if i else 1, channels, 3, 2, 1) for i in range(convolutions)
        )
        self.project = nn.Linear(channels * math.ceil(dim / 2**convolutions), units)

    def forward(self, x, lengths):
        x = x[:, None]
        for convolution in self.convolutions:
            x = x.masked_fill(padding_of(x[:, 0], lengths)[:, None, :, None], 0)
            x, lengths = convolution(x).relu(), (lengths + 1) // 2
        return self.project(x.transpose(1, 2).flatten(2)), lengths


class FeedForward(nn.Module):
    def __init__(self, dim, expansion, dropout):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(dim), nn.Dropout(dropout)
        self.expand, self.project = nn.Linear(dim, expansion * dim), nn.Linear(expansion * dim, dim)

    def forward(self, x):
        return self.project(self.dropout(F.silu(self.expand(self.norm(x)))))


class Attention(nn.Module):
    def __init__(self, dim, heads, dropout):
        super().__init__()
        self.heads, self.norm, self.dropout = heads, nn.LayerNorm(dim), dropout
        self.query, self.key, self.value, self.output = (nn.Linear(dim, dim) for _ in range(4))
        self.position = nn.Linear(dim, dim, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, dim // heads))
        self.position_bias = nn.Parameter(torch.zeros(heads, 1, dim // heads))

    def forward(self, x, padding):
        batch, time, dim = x.shape
        x = self.norm(x)
        q, k, v = (
            part(x).view(batch, time, self.heads, -1).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        angles = torch.arange(1 - time, time)[:, None] * 1e4 ** (-torch.arange(0, dim, 2) / dim)
        p = self.position(torch.cat([angles.sin(), angles.cos()], 1))
        by_distance = (q + self.position_bias) @ p.view(len(p), self.heads, -1).permute(1, 2, 0)
        place = torch.arange(time)[:, None] - torch.arange(time) + time - 1
        bias = by_distance.gather(3, place.expand(batch, self.heads, -1, -1)) / q.shape[3] ** 0.5
        bias = bias.masked_fill(padding[:, None, None], -math.inf)
        dropout = self.dropout if self.training else 0
        mixed = F.scaled_dot_product_attention(q + self.content_bias, k, v, bias, dropout)
        return self.output(mixed.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, dim, kernel_size, conv_norm):
        super().__init__()
        self.norm, self.expand = nn.LayerNorm(dim), nn.Linear(dim, 2 * dim)
        self.depthwise = nn.Conv1d(dim, dim, kernel_size, padding=kernel_size // 2, groups=dim)
        self.inner_norm = BatchNorm(dim) if conv_norm == "batch" else nn.LayerNorm(dim)
        self.project = nn.Linear(dim, dim)

    def forward(self, x, padding):
        x = F.glu(self.expand(self.norm(x))).masked_fill(padding[..., None], 0)
        x = self.depthwise(x.transpose(1, 2)).transpose(1, 2)
        by_batch = isinstance(self.inner_norm, BatchNorm)
        return self.project(F.silu(self.inner_norm(x, padding) if by_batch else self.inner_norm(x)))


class Block(nn.Module):
    def __init__(self, dim, layer):
        super().__init__()
        self.feed_forward1 = FeedForward(dim, layer["expansion"], layer["dropout"])
        self.attention = Attention(dim, layer["heads"], layer["attention_dropout"])
        self.convolution = Convolution(dim, layer["kernel_size"], layer["conv_norm"])
        self.feed_forward2 = FeedForward(dim, layer["expansion"], layer["dropout"])
        self.norm, self.dropout = nn.LayerNorm(dim), nn.Dropout(layer["dropout"])

    def forward(self, x, padding):
        x = torch.add(x, self.dropout(self.feed_forward1(x)), alpha=0.5)
        x = x + self.dropout(self.attention(x, padding))
        x = x + self.dropout(self.convolution(x, padding))
        return self.norm(torch.add(x, self.dropout(self.feed_forward2(x)), alpha=0.5))


def make_layer(layer, dim, classes):
    """Returns the module and its output's size."""
    units = layer.get("units")
    match layer["type"]:
        case "normalize":
            return Normalize(dim), dim
        case "stack":
            return nn.Identity(), dim * layer["frames"]
        case "linear":
            return nn.Linear(dim, units), units
        case "dropout":
            return nn.Dropout(layer["rate"]), dim
        case "lstm":
            both = layer["bidirectional"]
            return nn.LSTM(dim, units, bidirectional=both), units * (1 + both)
        case "embedding":
            return nn.Embedding(classes, units), units
        case "layer_norm":
            return nn.LayerNorm(dim), dim
        case "batch_norm":
            return BatchNorm(dim), dim
        case "conv_subsampling":
            return ConvSubsampling(dim, units, layer["convolutions"], layer["channels"]), units
        case "conformer":
            blocks = nn.ModuleList(Block(dim, layer) for _ in range(layer["blocks"]))
            return nn.ModuleDict({"blocks": blocks}), dim


class Model(nn.Module):
    """The model that `description`, a checkpoint's entry `cairn_model`, describes."""

    def __init__(self, description, outputs):
        super().__init__()
        self.specs, self.layers = description["model"]["layers"], nn.ModuleList()
        dim = description["input"]["dim"]
        for layer in self.specs:
            module, dim = make_layer(layer, dim, description["input"]["classes"])
            self.layers.append(module)
        self.output = nn.Linear(dim, outputs)

    def forward(self, x, lengths):
        for layer, module in zip(self.specs, self.layers, strict=True):
            match layer["type"]:
                case "stack":
                    n = layer["frames"]
                    x = F.pad(clear_padding(x, lengths), (0, 0, 0, -x.shape[1] % n))
                    x, lengths = x.reshape(len(x), -1, n * x.shape[2]), (lengths + n - 1) // n
                case "linear" if layer["activation"] != "none":
                    x = getattr(F, layer["activation"])(module(x))
                case "lstm":
                    packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, False)
                    x = nn.utils.rnn.pad_packed_sequence(module(packed)[0], True)[0]
                case "embedding":
                    x = module(x[..., 0].long())
                case "batch_norm":
                    x = module(x, padding_of(x, lengths))
                case "conv_subsampling":
                    x, lengths = module(x, lengths)
                case "conformer":
                    for block in module["blocks"]:
                        x = block(x, padding_of(x, lengths))
                case _:
                    x = module(x)
        return self.output(x), lengths


def ctc_loss(model, frames, targets):
    """The mean over the labels, for lists of tensors."""
    padded = nn.utils.rnn.pad_sequence(frames, batch_first=True)
    logits, lengths = model(padded, torch.tensor([len(x) for x in frames]))
    counts = torch.tensor([len(target) for target in targets])
    scores, blank = logits.log_softmax(2).transpose(0, 1), logits.shape[2] - 1
    return F.ctc_loss(scores, torch.cat(targets), lengths, counts, blank, "sum") / counts.sum()
