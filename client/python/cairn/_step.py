"""What a training's Python step takes and gives."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """This rank's share of a batch. The tensors are on the model's device, padded with zeros."""

    inputs: "Tensor"  # [batch, time, dim], or [batch, samples] for waveforms.
    input_lengths: "Tensor"
    labels: "Tensor"  # [batch, most]
    label_lengths: "Tensor"
    step: int = 1  # The update that it belongs to, from 1. For dev data, the last one.
    epoch: int = 1
    ids: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loss:
    """An update minimises `scale * total / count`, with both summed over its batches and ranks."""

    total: "Tensor | float"
    count: "Tensor | float"
    scale: float = 1.0  # With 0 it is only reported.
