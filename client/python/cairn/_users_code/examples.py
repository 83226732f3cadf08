"""Batches of noise with the lengths and labels of real sequences, to try a module or a step on."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._step import Batch
from .step import call_forward, call_step


def noise(facts: dict[str, Any], lengths: Tensor) -> Tensor:
    shape = (len(lengths), int(lengths.max()), facts["input_dim"])
    generator, classes = torch.Generator().manual_seed(0), facts["input_classes"]
    if classes:
        frames = torch.randint(classes, shape, generator=generator).float()
    else:
        frames = torch.randn(shape, generator=generator)
    frames[torch.arange(shape[1]) >= lengths[:, None]] = 0
    return frames[..., 0].clone() if facts.get("waveform") else frames


def example_batch(facts: dict[str, Any]) -> Batch:
    lengths = torch.tensor([it["frames"] for it in facts["examples"]])
    labels = [torch.tensor(it["labels"], dtype=torch.int64) for it in facts["examples"]]
    return Batch(
        noise(facts, lengths),
        lengths,
        torch.nn.utils.rnn.pad_sequence(labels, batch_first=True),
        torch.tensor([len(it) for it in labels]),
        ids=tuple(it["id"] for it in facts["examples"]),
        blank=facts["blank"],
    )


def call_once(
    module: torch.nn.Module, step: Callable[..., Any] | None, facts: dict[str, Any]
) -> None:
    """For a module that makes some of its weights in its first call."""
    batch = example_batch(facts)
    with torch.no_grad():
        if step:
            call_step(step, module.train(), batch)
        else:
            call_forward(module.train(), facts["lengths_as"], batch.inputs, batch.input_lengths)
