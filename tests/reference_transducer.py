"""The built-in transducer once more, in plain PyTorch, with a state dict that matches cairn's."""

import json

import reference_model
import torch
from torch import nn
from torch.nn import functional as F


class Predictor(nn.Module):
    def __init__(self, outputs, joined, context, units, dropout):
        super().__init__()
        self.embedding = nn.Embedding(outputs, units)
        self.context, self.dropout = nn.Linear(context * units, units), nn.Dropout(dropout)
        self.project = nn.Linear(units, joined)

    def forward(self, contexts):
        return self.project(self.dropout(self.context(self.embedding(contexts).flatten(-2)).relu()))


class Joiner(nn.Module):
    def __init__(self, encoded, units, outputs):
        super().__init__()
        self.encoder, self.output = nn.Linear(encoded, units), nn.Linear(units, outputs)

    def forward(self, encoded, predicted):
        return self.output((self.encoder(encoded) + predicted).tanh())


def path_loss(scores, labels, blank):
    """One sequence's loss, cell by cell, from its log probabilities [time, labels + 1, output]."""
    reach = {(0, 0): scores.new_zeros(())}
    for t in range(len(scores)):
        for u in range(len(labels) + 1):
            ways = [reach[t - 1, u] + scores[t - 1, u, blank]] if t else []
            ways += [reach[t, u - 1] + scores[t, u - 1, labels[u - 1]]] if u else []
            if ways:
                reach[t, u] = torch.stack(ways).logsumexp(0)
    return -reach[len(scores) - 1, len(labels)] - scores[-1, -1, blank]


class Transducer(reference_model.Model):
    """Loads a transducer's checkpoint of built-in layers. It takes one sequence at a time."""

    def __init__(self, checkpoint, blank=-1):
        saved = torch.load(checkpoint)
        description = json.loads(saved["cairn_model"])
        outputs = len(saved["model"]["joiner.output.bias"])
        super().__init__(description, outputs)
        self.options, self.labels = description["loss"], description["labels"]["labels"]
        self.blank = blank % outputs
        encoded, joined = self.output.in_features, self.options["joiner"]["units"]
        self.predictor = Predictor(outputs, joined, **self.options["predictor"])
        self.joiner = Joiner(encoded, joined, outputs)
        if self.options["pruning"]:
            self.simple = nn.ModuleDict(
                {"encoder": nn.Linear(encoded, outputs), "predictor": nn.Linear(joined, outputs)}
            )
        if not self.options["ctc_scale"]:
            self.output = nn.Identity()
        self.load_state_dict(saved["model"])

    def encode(self, frames):
        """The encoder's frames, which are what the base class feeds to its output layer."""
        taken = []
        with self.output.register_forward_pre_hook(lambda _, inputs: taken.extend(inputs)):
            self(torch.as_tensor(frames)[None], torch.tensor([len(frames)]))
        return taken[0][0]

    def predict(self, labels):
        """The predictor's output after each prefix of the labels, starting with the empty one."""
        context = self.options["predictor"]["context"]
        return self.predictor(torch.tensor([self.blank] * context + labels).unfold(0, context, 1))

    def losses(self, frames, labels):
        """The losses by name. Nothing is pruned, so a band must hold all labels to match them."""
        encoded, predicted = self.encode(frames), self.predict(labels)
        scores = self.joiner(encoded[:, None], predicted).log_softmax(2)
        losses = {"transducer": path_loss(scores, labels, self.blank)}
        if pruning := self.options["pruning"]:
            by_labels, share = self.simple["predictor"](predicted), pruning["predictor_only_scale"]
            both = (self.simple["encoder"](encoded)[:, None] + by_labels).log_softmax(2)
            scores = (1 - share) * both + share * by_labels.log_softmax(1)
            losses["simple"] = path_loss(scores, labels, self.blank)
        if self.options["ctc_scale"]:
            scores, target = self.output(encoded).log_softmax(1), torch.tensor(labels).long()
            sizes = (len(scores),), (len(labels),)
            losses["ctc"] = F.ctc_loss(scores, target, *sizes, self.blank, "sum")
        return losses

    def greedy(self, frames, max_labels_per_frame):
        labels = []
        for frame in self.encode(frames):
            for _ in range(max_labels_per_frame):
                best = self.joiner(frame, self.predict(labels)[-1]).argmax().item()
                if best == self.blank:
                    break
                labels.append(best)
        return labels
