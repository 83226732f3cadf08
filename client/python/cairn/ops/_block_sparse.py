"""Matrices that keep only a fixed set of their square blocks."""

from typing import cast

import torch
from torch import Tensor, nn

from ._library import native, operators


def block_sparse_matmul(x: Tensor, blocks: Tensor, layout: Tensor) -> Tensor:
    """Multiplies x (..., R*n) by a block-sparse matrix.

    The matrix has a block wherever layout (R,C) is set, and zeros elsewhere. blocks (K,n,n) holds
    them row by row.
    """
    if x.dim() == 0:
        raise ValueError("x must have at least one axis")
    rows = x[None] if x.dim() == 1 else x.flatten(0, -2)
    product = cast(Tensor, operators.block_sparse_matmul(rows, blocks, layout))
    return product.view(*x.shape[:-1], product.shape[1])


class BlockSparseMatrix(nn.Module):
    """A trainable block-sparse matrix, with blocks where `layout` is set.

    Calling it multiplies the input by the matrix. Blocks of size 32 or 64 are fastest.
    """

    layout: Tensor

    def __init__(self, layout: Tensor, block_size: int = 32) -> None:
        super().__init__()
        if layout.dim() != 2 or block_size < 1:
            raise ValueError("layout must be a matrix, and block_size at least 1")
        self.register_buffer("layout", layout != 0)
        self.shape = (layout.shape[0] * block_size, layout.shape[1] * block_size)
        count = int(self.layout.sum())
        # Glorot's bound, for the connections that exist.
        fans = (
            max(count, 1) * block_size * (1 / max(layout.shape[0], 1) + 1 / max(layout.shape[1], 1))
        )
        blocks = torch.empty(count, block_size, block_size, device=layout.device)
        self.blocks = nn.Parameter(blocks.uniform_(-((6 / fans) ** 0.5), (6 / fans) ** 0.5))

    def to_dense(self) -> Tensor:
        """The whole matrix, with zeros where it has no block."""
        grid = self.blocks.new_zeros(*self.layout.shape, *self.blocks.shape[1:])
        return grid.index_put((self.layout,), self.blocks).transpose(1, 2).reshape(self.shape)

    def forward(self, x: Tensor) -> Tensor:
        """Multiplies the last axis of x by the matrix."""
        return block_sparse_matmul(x, self.blocks, self.layout)


def have_blocksparse_requirements(device: torch.device | str = "cpu") -> bool:
    """Whether block_sparse_matmul can run on `device`. It needs no package but cairn."""
    kind = torch.device(device).type
    return kind == "cpu" or (
        kind == "cuda" and native.cairn_has_cuda_kernels() and torch.cuda.is_available()
    )


def init_blocksparse(with_native_module: bool = True, device: torch.device | str = "cpu") -> None:
    """Raises RuntimeError if block_sparse_matmul cannot run on `device`.

    with_native_module also runs it once, which loads its kernels and starts its threads.
    """
    if not have_blocksparse_requirements(device):
        raise RuntimeError(f"device {device} is absent, or cairn was built without kernels for it")
    if with_native_module:
        ones = torch.ones(8, 64, 64, device=device)
        block_sparse_matmul(ones[0], ones, ones[0, :1, :8])
