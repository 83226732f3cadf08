"""A transducer's joiner and loss with their gradients, in the ways that bench_ops.py compares."""

import multiprocessing
import re
from pathlib import Path

import torch
from cairn import ops
from torch import nn
from torchaudio.functional import rnnt_loss

OUTPUTS, UNITS, BAND = 500, 512, 5  # As in icefall's recipes.


def torchaudio_loss(logits, lengths, targets, counts):
    return rnnt_loss(logits, targets, lengths, counts, reduction="none")


class Step(nn.Module):
    """Starts from the encoder's and the predictor's vectors, which all ways need alike."""

    def __init__(self, batch, frames, labels):
        super().__init__()
        self.encoded = nn.Parameter(torch.randn(batch, frames, UNITS))
        self.predicted = nn.Parameter(torch.randn(batch, labels + 1, UNITS))
        self.output, self.simple_encoder, self.simple_predictor = (
            nn.Linear(UNITS, OUTPUTS) for _ in range(3)
        )
        self.sequences = (
            torch.full([batch], frames, dtype=torch.int32),
            torch.randint(0, OUTPUTS - 1, (batch, labels), dtype=torch.int32),
            torch.full([batch], labels, dtype=torch.int32),
        )

    def join(self, encoded, predicted):
        return self.output((encoded + predicted).tanh())

    def full(self, loss=ops.transducer_loss):
        logits = self.join(self.encoded[:, :, None], self.predicted[:, None])
        return loss(logits, *self.sequences)

    def torchaudio(self):
        return self.full(torchaudio_loss)

    def pruned(self):
        losses = ops.pruned_transducer_loss(
            self.encoded,
            self.predicted,
            self.join,
            self.simple_encoder(self.encoded),
            self.simple_predictor(self.predicted),
            *self.sequences,
            band=BAND,
            predictor_only_scale=0.25,
        )
        return losses.pruned + 0.5 * losses.simple

    def run(self, way):
        loss = getattr(self, way)().sum()
        return torch.autograd.grad(loss, list(self.parameters()), allow_unused=True)


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure_memory(size, way):
    Step(1, 20, 10).run(way)  # Brings in the code, which must not be counted.
    step, before = Step(*size), resident_bytes("VmRSS")
    step.run(way)
    return resident_bytes("VmHWM") - before


def peak_bytes(size, way):
    """What a step adds to the resident memory of a new process, whichever allocator gives it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure_memory, [size, way])
