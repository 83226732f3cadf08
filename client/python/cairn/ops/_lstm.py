"""RETURNN's LSTMs as functions. In one dimension the gates are candidate, input, forget, output.

With `rec_layout`, rec_weights holds the blocks of a block-sparse matrix (block_sparse_matmul).
"""

from collections.abc import Callable
from typing import Any, cast

from torch import Tensor

from ._library import operators
from ._maker import make_op

Pair = tuple[Tensor, Tensor]
Triple = tuple[Tensor, Tensor, Tensor]


def lstm(
    z: Tensor,
    rec_weights: Tensor,
    i: Tensor,
    initial_state: Tensor | None = None,
    *,
    forget_bias: float = 0.0,
    rec_layout: Tensor | None = None,
) -> Pair:
    """An LSTM on projected inputs z (T,B,4H), with rec_weights (H,4H) and the mask i (T,B).

    Returns out (T,B,H) and final_state, the cell (B,H). A masked frame keeps c and clears h.
    """
    return cast(Pair, operators.lstm(z, rec_weights, i, initial_state, forget_bias, rec_layout))


def lstm_low_mem(
    x: Tensor,
    weights: Tensor,
    b: Tensor,
    i: Tensor,
    initial_state: Tensor | None = None,
    step: int = 1,
    *,
    start: int = 0,
    initial_h: Tensor | None = None,
) -> Pair:
    """Like lstm, from x (T,B,D), weights (D+H,4H) and b (4H). Keeps no gates for the gradient."""
    return cast(
        Pair, operators.lstm_low_mem(x, weights, b, i, initial_state, initial_h, start, step)
    )


def lstm2(
    inputs: Tensor,
    rec_weights: Tensor,
    index: Tensor,
    initial_c: Tensor | None = None,
    initial_h: Tensor | None = None,
    start: int = 0,
    step: int = 1,
    *,
    forget_bias: float = 0.0,
    rec_layout: Tensor | None = None,
) -> Triple:
    """Like lstm, but a masked frame keeps h too. Returns out, final_c and final_h.

    Visits the frames start, start + step, ..., counting from the last if step is negative.
    """
    tensors = (inputs, rec_weights, index, initial_c, initial_h)
    return cast(Triple, operators.lstm2(*tensors, start, step, forget_bias, rec_layout))


def lstm_2d(
    source: Tensor,
    target: Tensor,
    src_mask: Tensor,
    V_h: Tensor,
    V_v: Tensor,
    W: Tensor,
    W_att: Tensor | None = None,
    previous_state: Tensor | None = None,
    previous_output: Tensor | None = None,
    iteration: Tensor | None = None,
    pooling: str = "last",
    *,
    mask_padding: bool = False,
) -> Triple:
    """An LSTM over the grid of target (U,B,Dt) and source (S,B,Ds).

    Returns output (U,B,H), pooled over S by "last", "max", "average" or "weighted" (with W_att);
    out_complete (U,S,B,H); and state (U,S,B,5H). To decode row by row, feed the last two back with
    an iteration (B) of 1 or more. mask_padding leaves padded points out of the pooling.
    """
    weights, previous = (V_h, V_v, W, W_att), (previous_state, previous_output, iteration)
    return cast(
        Triple,
        operators.lstm_2d(source, target, src_mask, *weights, *previous, pooling, mask_padding),
    )


def make_lstm_op(**kwargs: Any) -> Callable[..., Triple]:
    """Builds the raw op (z, rec_weights, initial_state, i) -> (out, saved, final_state)."""

    return make_op("LstmGenericBase", **kwargs)
