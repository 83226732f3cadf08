"""nn.TransformerEncoder has two results for padded frames, and a graph can have only one.

It computes them like any other frame, in training and in a graph. Under eval() and no_grad() it
skips them and gives zeros. That does no harm until the module mixes them into its other frames.
"""

import contextlib
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._calling import running
from .._calling.axes import Inputs
from .._errors import CaptureError

_PRECISION = {torch.float16: 5e-2, torch.bfloat16: 1e-1}


def _with_padding(example: Inputs) -> Inputs:
    """Shortens the last sequence in whatever looks like lengths or a mask without any padding."""
    padded = example.copy()
    tensors = [it for it in padded.leaves if isinstance(it, Tensor) and it.numel()]
    sizes = {size for it in tensors for size in it.shape[1:]}
    for leaf in tensors:
        if leaf.is_complex() or not (leaf == leaf.flatten()[0]).all():
            continue
        value = leaf.flatten()[0].item()
        if leaf.dim() == 1 and not leaf.is_floating_point() and value in sizes:
            leaf[-1] = (value + 1) // 2
        elif leaf.dim() == 2 and value in (0, 1):
            leaf[-1, (leaf.shape[1] + 1) // 2 :] = not value
    return padded


def _run_fused(
    mod: torch.nn.Module, encoders: list[torch.nn.Module], inputs: Inputs
) -> tuple[list[Tensor], list[Tensor]]:
    """The results, and the encoders' masks in which something is padding."""
    masks = []

    def note(encoder: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        mask = args[2] if len(args) > 2 else kwargs.get("src_key_padding_mask")
        if isinstance(mask, Tensor) and mask.dim() == 2 and mask.any():
            masks.append(mask.bool().cpu())

    args, kwargs = inputs.copy().arguments()
    with contextlib.ExitStack() as stack:
        for encoder in encoders:
            stack.enter_context(encoder.register_forward_pre_hook(note, with_kwargs=True))
        with torch.no_grad(), running.seeded(0), running.restoring_buffers(mod):
            return running.flatten(mod(*args, **kwargs)), masks


def _by_frame(differs: Tensor, batch: int, frames: int) -> Iterator[Tensor]:
    """Each way to read an output as [batch, time], where time may have been resampled."""
    if differs.dim() and len(differs) == batch * frames:
        yield differs.reshape(batch, frames, -1).any(2)
    differs = differs[None] if batch == 1 else differs
    for axes in itertools.permutations(range(differs.dim()), 2):
        if differs.shape[axes[0]] == batch:
            moved = differs.movedim(axes, (0, 1))
            yield moved.reshape(batch, moved.shape[1], -1).any(2)


def _differs_only_in_padding(plain: Tensor, fused: Tensor, masks: list[Tensor]) -> bool:
    if plain.shape != fused.shape:
        return False
    scale = running.largest(plain.abs().nan_to_num(0, 0)) if plain.is_floating_point() else 0
    differs = running.differences(plain, fused) > _PRECISION.get(plain.dtype, 1e-3) * scale
    if not differs.any():
        return True
    for mask in masks:
        lengths = (~mask).sum(1, keepdim=True)
        for found in _by_frame(differs, *mask.shape):
            valid = (lengths * found.shape[1] // mask.shape[1]).maximum(lengths.sign())
            if not (found & (torch.arange(found.shape[1]) < valid)).any():
                return True
    return False


def refuse_their_use(mod: torch.nn.Module, example: Inputs) -> None:
    encoders: list[torch.nn.Module] = [
        it
        for it in mod.modules()
        if isinstance(it, torch.nn.TransformerEncoder)
        and getattr(it, "use_nested_tensor", False)
        and not it.training
    ]
    if not encoders or example.are_fake() or not running.can_run(mod):
        return
    for inputs in (example, _with_padding(example)):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # PyTorch calls its nested tensors a prototype.
                fused, masks = _run_fused(mod, encoders, inputs)
                plain = running.run_module(mod, inputs)
        except Exception:
            continue  # Then it has no second result.
        for i, pair in enumerate(zip(plain, fused, strict=True) if masks else ()):
            if not _differs_only_in_padding(*pair, masks):
                raise CaptureError(
                    f"output {i} of {type(mod).__name__} depends on the padded frames of an "
                    "nn.TransformerEncoder, which are zeros under torch.no_grad() and other "
                    "values without it, so no graph can match both. Mask those frames before they "
                    "are used, or set use_nested_tensor = False on the encoder to get the values "
                    "that it has in training"
                )
