import pytest
import torch
from cairn import ops

from . import references
from .backends import assert_matches, mask_of


@pytest.fixture(autouse=True)
def room_for_the_tiles(backend, monkeypatch):
    """The product has no path without shared memory, and no GPU has so little."""
    monkeypatch.setattr(backend, "shared_bytes", 48 << 10)
    backend.__enter__()


def dense(blocks, layout):
    size, kept = blocks.shape[1], iter(blocks)
    zero = blocks.new_zeros(size, size)
    return torch.cat([torch.cat([next(kept) if on else zero for on in row], 1) for row in layout])


@pytest.mark.parametrize(
    ("rows", "size", "density"),
    [(0, 4, 0.5), (1, 1, 1), (50, 7, 0.5), (5, 40, 0.4), (3, 8, 0), (260, 2, 0.5)],
)
def test_matches_the_dense_product(backend, rows, size, density):
    layout = torch.rand(3, 4) < density
    assert_matches(
        lambda x, blocks: backend.run(ops.block_sparse_matmul, x, blocks, layout),
        lambda x, blocks: x @ dense(blocks, layout),
        *(torch.randn(rows, 3 * size), torch.randn(int(layout.sum()), size, size)),
    )


def test_serves_as_recurrent_weights(backend):
    layout, mask = torch.rand(2, 8) < 0.5, mask_of([3, 2, 1], 3)
    assert_matches(
        lambda z, w, c, h: backend.run(ops.lstm2, z, w, mask, c, h, step=-1, rec_layout=layout),
        lambda z, w, c, h: references.lstm(z, dense(w, layout), mask, c, h, step=-1),
        *(torch.randn(3, 3, 24), torch.randn(int(layout.sum()), 3, 3), *torch.randn(2, 3, 6)),
    )


def test_the_modules_hold_only_the_blocks(backend):
    ops.init_blocksparse(device=backend.device)
    layout, x = torch.tensor([[1, 0, 0, 1]]), torch.randn(2, 3, 8)
    matrix = ops.BlockSparseMatrix(layout, 8).to(backend.device)
    torch.testing.assert_close(backend.run(matrix, x), x @ matrix.to_dense().cpu())
    cell = ops.NativeLstm2(n_hidden=2, rec_layout=layout).to(backend.device)
    assert cell.W_re.shape == (2, 2, 2)
    expected = backend.run(ops.lstm2, x, dense(cell.W_re, layout), torch.ones(2, 3))[0]
    torch.testing.assert_close(backend.run(lambda *a: cell(*a)[0], x, torch.ones(2, 3)), expected)
