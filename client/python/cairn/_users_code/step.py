"""Calls a module or a step, and checks what comes back."""

import math
import numbers
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from .._step import Batch, Loss
from .errors import UserError, place_of

_NAME = re.compile(r"[A-Za-z0-9_]+")


def logits_and_lengths(
    module: torch.nn.Module, result: Any, frames: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Unpacks what `forward` has returned. The lengths are None if they are those of the frames."""
    logits, *rest = result if isinstance(result, tuple | list) and result else (result,)
    logits = getattr(logits, "logits", logits)
    own = rest[0] if rest and isinstance(rest[0], Tensor) and rest[0].dim() == 1 else None
    if not isinstance(logits, Tensor) or logits.dim() != 3:
        raise UserError(
            f"{place_of(module.forward)} must return logits [batch, time, outputs], or a tuple "
            "that starts with them and their lengths"
        )
    if own is None and logits.shape[1] != frames.shape[1]:
        raise UserError(
            f"{place_of(module.forward)} changes the number of frames, so it must return their "
            "lengths too"
        )
    return logits, own


def call_forward(
    module: torch.nn.Module, lengths_as: int | str | None, frames: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor]:
    """Gives the logits and their lengths.

    `lengths_as` is the position or the name of the parameter for the lengths, if there is one.
    """
    named = {lengths_as: lengths} if isinstance(lengths_as, str) else {}
    result = module(frames, *([lengths] if lengths_as == 1 else []), **named)
    logits, own = logits_and_lengths(module, result, frames)
    return logits, lengths if own is None else own.to(lengths)


def _is_number(value: Any) -> bool:
    return value.numel() == 1 if isinstance(value, Tensor) else isinstance(value, numbers.Real)


def call_step(step: Callable[..., Any], module: Any, batch: Batch) -> dict[str, Loss]:
    losses = step(module, batch)
    if not isinstance(losses, Mapping) or not losses:
        given = (
            "no loss"
            if losses is None or isinstance(losses, Mapping)
            else f"a {type(losses).__name__}"
        )
        raise UserError(
            f"{place_of(step)} returns {given}; it must return a dict such as "
            '{"ctc": cairn.Loss(total, count)}'
        )
    for name, loss in losses.items():
        if problem := _problem_with(name, loss):
            raise UserError(f"{place_of(step)}: the loss {name!r} {problem}")
    if torch.is_grad_enabled() and not any(it.scale for it in losses.values()):
        raise UserError(f"{place_of(step)} returns no loss to minimise: every scale is 0")
    return dict(losses)


def _problem_with(name: Any, loss: Any) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        return "needs a name of letters, digits and underscores"
    if not isinstance(loss, Loss):
        return f"is a {type(loss).__name__}; give cairn.Loss(total, count)"
    for part in ("total", "count", "scale"):
        if not _is_number(value := getattr(loss, part)):
            given = (
                f"of shape {list(value.shape)}; sum it"
                if isinstance(value, Tensor)
                else repr(value)
            )
            return f"must have one number as its {part}, not one {given}"
    if not math.isfinite(loss.scale):
        return f"has the scale {loss.scale}"
    for part in ("count", "scale"):
        if isinstance(value := getattr(loss, part), Tensor) and value.requires_grad:
            return f"has a {part} that asks for a gradient; detach it, or work it into the total"
    return ""


def has_gradient(loss: Loss) -> bool:
    return isinstance(loss.total, Tensor) and loss.total.requires_grad
