import math

import pytest
import torch
from cairn import ops

from .backends import assert_matches, mask_of


@pytest.mark.parametrize(
    ("frames", "size", "step"),
    [(0, 2, 1), (1, 1, 1), (3, 5, 2), (11, 4, 3), (11, 5, 1), (10, 2, 4)],
)
def test_both_ways_match_a_matrix_of_copies(backend, frames, size, step):
    count = max(frames - size + step - 1, 0) // step + 1
    # copies[k, n, t] is 1 where row k of chunk n is frame t.
    copies = (
        torch.arange(size)[:, None, None] + step * torch.arange(count)[:, None]
        == torch.arange(frames)
    ).double()
    index = mask_of([frames, frames // 2], frames)

    def plain_chunk(x):
        out = torch.einsum("knt,tb,tbd->kbnd", copies, index.double(), x.nan_to_num())
        return out.flatten(1, 2), torch.einsum("knt,tb->kbn", copies, index.double()).flatten(1)

    x = torch.where(index[..., None] != 0, torch.randn(frames, 2, 35), math.nan)
    assert_matches(lambda x: backend.run(ops.chunk, x, index, size, step), plain_chunk, x)

    chunk_index = torch.rand(size, 2 * count) < 0.7

    def plain_unchunk(x):
        used = copies[:, None] * chunk_index.view(size, 2, count, 1)
        number = used.sum((0, 2)).T
        total = torch.einsum("kbnt,kbnd->tbd", used, x.nan_to_num().view(size, 2, count, -1))
        return total / number.clamp(min=1)[..., None], number.clamp(max=1), 1 / number.clamp(min=1)

    x = torch.where(chunk_index[..., None], torch.randn(size, 2 * count, 35), math.nan)
    assert_matches(
        lambda x: backend.run(ops.unchunk, x, chunk_index, size, step, frames, 2), plain_unchunk, x
    )
