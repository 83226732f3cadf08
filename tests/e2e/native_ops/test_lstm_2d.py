import math

import pytest
import torch
from cairn import ops

from . import references
from .backends import assert_identical, assert_matches, mask_of, with_gradients


def grid_inputs(sources, targets, batch, hidden):
    shapes = [(sources, batch, 2), (targets, batch, 3), (hidden, 5 * hidden), (hidden, 5 * hidden)]
    return [torch.randn(shape) / 2 for shape in [*shapes, (5, 5 * hidden), (3, hidden)]]


def grid(backend, mask, pooling, **options):
    def run(source, target, v_h, v_v, w, w_att):
        weights = (v_h, v_v, w, w_att if pooling == "weighted" else None)
        return backend.run(ops.lstm_2d, source, target, mask, *weights, pooling=pooling, **options)[
            :2
        ]

    return run


@pytest.mark.parametrize(
    ("pooling", "mask_padding"),
    [
        ("last", False),
        ("average", True),
        ("max", False),
        ("max", True),
        ("weighted", False),
        ("weighted", True),
    ],
)
def test_matches_the_plain_loop(backend, pooling, mask_padding):
    for sources, targets, lengths, hidden in [
        (4, 2, [4, 2, 0], 3),
        (1, 1, [1], 1),
        (2, 3, [1, 2], 33),
    ]:
        lengths = torch.tensor(lengths)
        previous = torch.randn(1, sources, len(lengths), 5 * hidden)
        assert_matches(
            grid(
                backend,
                mask_of(lengths, sources),
                pooling,
                previous_state=previous,
                mask_padding=mask_padding,
            ),
            lambda s, t, *w, n=lengths, p=previous: references.lstm_2d(
                s, t, n, *w, p.double(), pooling, mask_padding
            ),
            *grid_inputs(sources, targets, len(lengths), hidden),
        )


@pytest.mark.parametrize("size", [(0, 2, 2), (2, 0, 2), (2, 2, 0)])
def test_an_empty_grid_gives_zeros(backend, size):
    run = grid(backend, torch.ones(size[0], size[2]), "weighted")
    assert not any(result.any() for result in with_gradients(run, *grid_inputs(*size, 3)))


def test_padding_is_never_used(backend):
    mask, (source, *rest) = mask_of([3, 1], 3), grid_inputs(3, 2, 2, 4)
    poisoned = torch.where(mask[..., None] != 0, source, math.nan)
    run = grid(backend, mask, "weighted")
    assert_identical(with_gradients(run, poisoned, *rest), with_gradients(run, source, *rest))


def test_decoding_row_by_row_equals_the_whole_grid(backend):
    cell = ops.TwoDNativeLstmCell(
        "weighted", mask_padding=True, n_hidden=4, n_input_dim=5, n_input_dim_parts=[2, 3]
    )
    cell.to(backend.device)
    (source, target, *_), mask = grid_inputs(3, 4, 2, 4), mask_of([3, 2], 3)
    whole, rows, state = backend.run(cell, source, target, mask)[0], None, None
    for u in range(4):
        output, rows, state = backend.run(
            cell, source, target[u : u + 1], mask, state, rows, torch.full([2], u)
        )
        torch.testing.assert_close(output[0], whole[u])
