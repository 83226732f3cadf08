"""Gives a slice a size that holds on both sides of its bounds.

PyTorch gives x[:, :100] the length of x if the example is shorter than 100, and from then on takes
for granted that x is. Here its length is min(100, x.shape[1]), and nothing is taken for granted.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from . import private_torch
from .private_torch import is_never_negative

_all_are_exact = False
_is_guessing = False


def all_exact() -> contextlib.AbstractContextManager[Any]:
    """Within this, slices whose bounds vary get such a size too.

    Those bounds mostly stay within the axis, as in table[:time]. The sizes that allow for the other
    case are slow to work with, so this is for a second try.
    """
    return patch.object(sys.modules[__name__], "_all_are_exact", True)


def is_guessing() -> bool:
    """Whether PyTorch's own rule is at work, so that a guard which is heard now is a slice's."""
    return _is_guessing


def _least(a: Any, b: Any) -> Any:
    if is_never_negative(b - a):
        return a
    return b if is_never_negative(a - b) else torch.sym_min(a, b)  # type: ignore[no-untyped-call]


def _not_negative(size: Any) -> Any:
    if is_never_negative(size):
        return size
    return 0 if is_never_negative(-size) else torch.sym_max(size, 0)  # type: ignore[no-untyped-call]


def _exact(x: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    size, start = x.shape[dim], 0 if start is None else start
    first = _not_negative(size + start) if start < 0 else start
    if end is None or statically_known_true(end == sys.maxsize):
        length = _least(size, -start) if start < 0 else size - first
    else:
        length = (size + end if end < 0 else _least(end, size)) - first
    sizes, strides = list(x.shape), list(x.stride())
    offset = x.storage_offset() + _least(first, size) * strides[dim]
    sizes[dim] = (_not_negative(length) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(sizes, strides, offset)


def _rule(
    usual: Callable[..., Tensor],
    x: Tensor,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: Any = 1,
) -> Tensor:
    varying = [it for it in (start, end) if isinstance(it, SymInt)]
    if x.dim() == 0 or step <= 0 or free_unbacked_symbols([x.shape[dim], *varying]):
        return usual(x, dim, start, end, step)
    if _all_are_exact or not varying:
        return _exact(x, dim, start, end, step)
    with patch.object(sys.modules[__name__], "_is_guessing", True):
        return usual(x, dim, start, end, step)


def slice_shape_rule() -> contextlib.AbstractContextManager[Any]:
    return private_torch.shape_rule(torch.ops.aten.slice.Tensor, _rule)
