"""What a training's Python step takes and gives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """This rank's share of a batch. The tensors are on the model's device, padded with zeros."""

    inputs: "Tensor"
    """The frames as (batch, time, dim), or waveforms as (batch, samples)."""
    input_lengths: "Tensor"
    labels: "Tensor"
    """As (batch, the most labels that a sequence has)."""
    label_lengths: "Tensor"
    step: int = 1
    """The update that it belongs to, counted from 1. For dev data, it is the last update."""
    epoch: int = 1
    ids: tuple[str, ...] = ()
    blank: int = -1
    """Which output is the blank. It is the last, unless a list of labels has it elsewhere."""


@dataclass(frozen=True)
class Loss:
    """A sum of losses, and how many things it is the sum over.

    An update minimises `scale * total / count`, where `total` and `count` are each summed over the
    update's batches and ranks.
    """

    total: "Tensor | float"
    count: "Tensor | float"
    scale: float = 1.0
    """With 0, the loss is only reported."""
