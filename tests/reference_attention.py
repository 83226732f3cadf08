"""Limited attention, Transformers and the attention decoder once more, as plain PyTorch modules
whose state dicts match cairn's. They take one sequence at a time, and so know no padding."""

import json

import pytest
import reference_model
import torch
from by_hand import STAND_IN, Attempts, Job, read_lines, read_scores
from torch import nn
from torch.nn import functional as F


def visible(layer, time):
    """A mask [query, key] that is true where the layer lets one frame attend to another."""
    chunk = 1 if layer.get("causal", True) else layer["chunk_size"] or time
    reach = time if layer.get("left_context") is None else layer["left_context"]
    keys = torch.arange(time)
    starts = (keys - keys % chunk)[:, None]
    return (keys >= starts - reach) & (keys < starts + chunk)


def angles(positions, dim):
    return positions[..., None] * 1e4 ** (-torch.arange(0, dim, 2) / dim)


def sinusoids(positions, dim):
    return torch.cat([angles(positions, dim).sin(), angles(positions, dim).cos()], -1)


def rotate(x):
    turns = torch.exp(1j * angles(torch.arange(x.shape[1]), x.shape[2]))
    turned = torch.complex(*x.chunk(2, -1)) * turns
    return torch.cat([turned.real, turned.imag], -1)


class Attention(nn.Module):
    def __init__(self, dim, layer, memory_dim=None):
        super().__init__()
        self.layer, self.norm = layer, nn.LayerNorm(dim)
        self.query, self.output = nn.Linear(dim, dim), nn.Linear(dim, dim)
        self.key, self.value = (nn.Linear(memory_dim or dim, dim) for _ in range(2))
        if layer["positions"] == "relative":
            by_head = (layer["heads"], 1, dim // layer["heads"])
            self.position = nn.Linear(dim, dim, bias=False)
            self.content_bias = nn.Parameter(torch.zeros(by_head))
            self.position_bias = nn.Parameter(torch.zeros(by_head))

    def heads(self, x):
        return x.unflatten(-1, (self.layer["heads"], -1)).movedim(-2, 0)

    def forward(self, x, memory=None):
        x = self.norm(x)
        source = x if memory is None else memory
        q, k, v = map(self.heads, (self.query(x), self.key(source), self.value(source)))
        if memory is None and self.layer["positions"] == "rotary":
            q, k = rotate(q), rotate(k)
        if self.layer["positions"] == "relative":
            distances = torch.arange(len(x))[:, None] - torch.arange(len(x))
            p = self.heads(self.position(sinusoids(distances, x.shape[1])))
            scores = (q + self.content_bias) @ k.mT
            scores = scores + torch.einsum("hqd,hqkd->hqk", q + self.position_bias, p)
        else:
            scores = q @ k.mT
        if memory is None:
            scores = scores.masked_fill(~visible(self.layer, len(x)), -torch.inf)
        mixed = (scores / q.shape[2] ** 0.5).softmax(2) @ v
        return self.output(mixed.transpose(0, 1).flatten(1))


class ConformerBlock(reference_model.Block):
    def __init__(self, dim, layer):
        super().__init__(dim, layer)
        self.attention = Attention(dim, layer)
        if layer["causal"] or layer["chunk_size"]:
            depthwise = self.convolution.depthwise
            depthwise.padding = (layer["kernel_size"] - 1,)
            depthwise.register_forward_hook(lambda _, x, y: y[..., : x[0].shape[2]])

    def forward(self, x):
        x = x + self.feed_forward1(x) / 2
        x = x + self.attention(x)
        x = x + self.convolution(x[None], torch.zeros(1, len(x), dtype=torch.bool))[0]
        return self.norm(x + self.feed_forward2(x) / 2)


class TransformerBlock(nn.Module):
    def __init__(self, dim, layer, memory_dim=None):
        super().__init__()
        self.attention = Attention(dim, layer)
        self.cross_attention = memory_dim and Attention(dim, layer, memory_dim)
        self.feed_forward = reference_model.FeedForward(dim, layer["expansion"], 0)

    def forward(self, x, memory=None):
        x = x + self.attention(x)
        if memory is not None:
            x = x + self.cross_attention(x, memory)
        return x + self.feed_forward(x)


class Blocks(nn.Module):
    def __init__(self, dim, layer, memory_dim=None):
        super().__init__()
        is_conformer = layer.get("type") == "conformer"
        self.blocks = nn.ModuleList(
            ConformerBlock(dim, layer) if is_conformer else TransformerBlock(dim, layer, memory_dim)
            for _ in range(layer["blocks"])
        )
        self.norm = nn.Identity() if is_conformer else nn.LayerNorm(dim)
        self.adds_positions = layer["positions"] == "sinusoidal"

    def forward(self, x, *memory):
        """Gives each block's output, and then the layer's."""
        outputs = [x + sinusoids(torch.arange(len(x)), x.shape[1]) if self.adds_positions else x]
        for block in self.blocks:
            outputs.append(block(outputs[-1], *memory))
        return [*outputs[1:], self.norm(outputs[-1])]


class Decoder(Blocks):
    def __init__(self, options, memory_dim, outputs):
        dim = options["units"] or memory_dim
        super().__init__(dim, options, memory_dim)
        self.embedding, self.output = nn.Embedding(outputs, dim), nn.Linear(dim, outputs)

    def forward(self, previous, memory):
        return self.output(super().forward(self.embedding(previous), memory)[-1])


class Model(nn.Module):
    """Loads a checkpoint without dropout, whose loss is ctc, attention or language_model."""

    def __init__(self, checkpoint):
        super().__init__()
        weights = (saved := torch.load(checkpoint))["model"]
        description = json.loads(saved["cairn_model"])
        self.specs, self.loss = description["model"]["layers"], description["loss"]
        self.labels = description["labels"]["labels"]
        self.end = len(self.labels)
        self.layers, dim = nn.ModuleList(), description["input"]["dim"]
        for layer in self.specs:
            if "blocks" in layer:
                self.layers.append(Blocks(dim, layer))
            else:
                module, dim = reference_model.make_layer(layer, dim, self.end + 1)
                self.layers.append(module)
        if self.loss.get("ctc_weight") != 0:
            self.output = nn.Linear(dim, self.end + 1)
        if self.loss["type"] == "attention":
            self.decoder = Decoder(self.loss["decoder"], dim, self.end + 1)
        self.scales = {
            f"layer{it['layer']}" + f"_block{it['block']}" * (it["block"] is not None): it["scale"]
            for it in self.loss.get("intermediate_ctc", [])
        }
        self.intermediate = nn.ModuleDict(
            (name, nn.Linear(weights[f"intermediate.{name}.weight"].shape[1], self.end + 1))
            for name in self.scales
        )
        self.load_state_dict(weights)

    def encode(self, x):
        """Gives the last layer's output, and all others by name."""
        within = {}
        for i, (layer, module) in enumerate(zip(self.specs, self.layers, strict=True)):
            if "blocks" in layer:
                *blocks, x = module(x)
                within |= {f"layer{i}_block{j}": it for j, it in enumerate(blocks)}
            elif layer["type"] == "stack":
                n = layer["frames"]
                x = F.pad(x, (0, 0, 0, -len(x) % n)).view(-1, n * x.shape[1])
            elif layer["type"] == "conv_subsampling":
                x = module(x[None], torch.tensor([len(x)]))[0][0]
            else:
                x = module(x)[0] if layer["type"] == "lstm" else module(x)
            within[f"layer{i}"] = x
        return x, within

    def ctc(self, logits, labels):
        lengths = torch.tensor(len(logits)), torch.tensor(len(labels))
        targets = torch.tensor(labels, dtype=torch.long)
        return F.ctc_loss(logits.log_softmax(1), targets, *lengths, self.end, "sum")

    def next_labels(self, labels, memory=None, smoothing=0.0):
        """The loss of the labels and their end, by the decoder or else as a language model."""
        previous, targets = torch.tensor([self.end, *labels]), torch.tensor([*labels, self.end])
        if memory is None:
            logits = self.output(self.encode(previous)[0])
        else:
            logits = self.decoder(previous, memory)
        return F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)

    def losses(self, frames, labels):
        """Gives each loss of one sequence with its factor, by name."""
        if self.loss["type"] == "language_model":
            return {"lm": (self.next_labels(labels), 1)}
        x, within = self.encode(torch.from_numpy(frames))
        losses = {
            f"ctc_{name}": (self.ctc(self.intermediate[name](within[name]), labels), scale)
            for name, scale in self.scales.items()
        }
        share = self.loss.get("ctc_weight", 1)
        if share > 0:
            losses["ctc"] = (self.ctc(self.output(x), labels), share)
        if share < 1:
            smoothing = self.loss["label_smoothing"]
            losses["attention"] = (self.next_labels(labels, x, smoothing), 1 - share)
        return losses

    def mean_losses(self, sequences):
        """For pairs of frames and words: what is minimised, and each loss by name."""
        counts_ends = self.loss["type"] == "language_model"
        spelt = [(x, [self.labels.index(it) for it in text.split()]) for x, text in sequences]
        count = sum(max(len(labels) + counts_ends, 1) for _, labels in spelt)
        each = [self.losses(*it) for it in spelt]
        means = {name: sum(it[name][0] for it in each) / count for name in each[0]}
        return sum(each[0][name][1] * mean for name, mean in means.items()), means


def assert_updates_equal_pytorch(folder, params, train, dev, updates=3, ranks=1):
    """Checks that cairn's first updates give the weights and the losses that `Model` gets.

    `train` and `dev` hold the data that `params` names, as pairs of frames and text. Each must fit
    into one batch.
    """
    # Adam would blow up the rounding in gradients that are really zero, were epsilon not large.
    params = params | {"labels": {"type": "words"}, "optimizer": {"type": "adam", "epsilon": 1e-3}}
    start = Job(folder / "start", "train", **params, learning_rate=0)
    job = Attempts(folder / "trained", params, ranks).run(learning_rate=0.003, num_epochs=updates)
    model = Model(start.ok() / "checkpoint.pt")
    adam = torch.optim.Adam(model.parameters(), 0.003, eps=1e-3)
    for _ in range(updates):
        adam.zero_grad()
        minimised, losses = model.mean_losses(train)
        minimised.backward()
        adam.step()
    found = torch.load(job / "checkpoint.pt")["model"]
    torch.testing.assert_close(found, dict(model.state_dict()), atol=1e-5, rtol=0)
    expected = {f"train_loss_{name}": it.item() for name, it in losses.items()}
    expected |= {f"dev_loss_{name}": it.item() for name, it in model.mean_losses(dev)[1].items()}
    scores = read_scores(job / "learning_rates")[updates]
    assert {key: it for key, it in scores.items() if "_loss_" in key} == pytest.approx(
        expected, rel=1e-4
    )
    return job


def assert_accelerator_equals_cpu(folder, params):
    """Checks that a training on the stand-in for a GPU ends as one on the CPU does.

    The stand-in gets batches with more padding, and must replay its last steps without waiting.
    """
    params = params | {"optimizer": {"type": "adam", "epsilon": 1e-3}, "num_epochs": 3}
    variables = STAND_IN | {
        "XDG_CACHE_HOME": folder.parent,
        "CAIRN_STAND_IN_TRACE": folder / "trace",
    }
    jobs = [Job(folder / str(gpu), "train", **params, gpu=gpu, env=variables) for gpu in (0, 1)]
    weights = [torch.load(job.ok() / "checkpoint.pt")["model"] for job in jobs]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-4)
    scores = [read_scores(job / "learning_rates")[3] for job in jobs]
    assert scores[1] == pytest.approx(scores[0], rel=1e-4)
    steps = [line for line in read_lines(folder / "trace") if "calls" in line]
    # An epoch's first step counts the waits of the evaluation before it.
    last_epoch = steps[len(steps) * 2 // 3 + 1 :]
    assert last_epoch and all(step["waits"] == 0 and step["replays"] for step in last_epoch)
    return variables
