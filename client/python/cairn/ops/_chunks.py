"""Cutting sequences into overlapping chunks, and putting them together again."""

from typing import cast

from torch import Tensor

from ._library import operators


def _size(value: int | Tensor) -> int:
    # Not int(value) for all: that would fix a size that torch.export keeps symbolic.
    return int(value) if isinstance(value, Tensor) else value


def chunk(
    x: Tensor, index: Tensor, chunk_size: int | Tensor, chunk_step: int | Tensor
) -> tuple[Tensor, Tensor]:
    """Cuts x (T,B,D), with mask index (T,B), into N chunks per sequence.

    Returns out (chunk_size, B*N, D) and its mask oindex (chunk_size, B*N).
    """
    return cast(
        "tuple[Tensor, Tensor]", operators.chunk(x, index, _size(chunk_size), _size(chunk_step))
    )


def unchunk(
    x: Tensor,
    index: Tensor,
    chunk_size: int | Tensor,
    chunk_step: int | Tensor,
    n_time: int | Tensor,
    n_batch: int | Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Averages each frame's copies. Returns out (T,B,D), its mask, and 1 / the number of copies."""
    sizes = [_size(size) for size in (chunk_size, chunk_step, n_time, n_batch)]
    return cast("tuple[Tensor, Tensor, Tensor]", operators.unchunk(x, index, *sizes))
