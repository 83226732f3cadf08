"""Baum-Welch, Viterbi and the CTC losses.

A batch of automata is edges (4,E) with the rows from, to, class and sequence; weights (E); and
start_end_states (2,B). States are numbered through the batch. Every edge consumes one frame.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from ._library import operators
from ._maker import make_op

Pair = tuple[Tensor, Tensor]
Automata = tuple[Tensor, Tensor, Tensor]
Limit = int | Sequence[int] | Tensor | None


def fast_baum_welch(
    am_scores: Tensor,
    edges: Tensor,
    weights: Tensor,
    start_end_states: Tensor,
    float_idx: Tensor,
    state_buffer: Tensor | None = None,
) -> Pair:
    """Sums over all paths. am_scores (T,B,V), weights and both results are costs (-log).

    Returns fwdbwd (T,B,V), each class's share of the paths, and obs_scores (T,B), their total.
    Both are +inf without a path. `state_buffer` is RETURNN's scratch space and is left untouched.
    """
    return cast(
        Pair, operators.fast_baum_welch(am_scores, edges, weights, start_end_states, float_idx)
    )


def fast_viterbi(
    am_scores: Tensor,
    am_seq_len: Tensor,
    edges: Tensor,
    weights: Tensor,
    start_end_states: Tensor,
    mask_idx: int = 0,
) -> Pair:
    """Finds the best path. am_scores (T,B,V) and weights are +log, unlike in fast_baum_welch.

    Returns alignment (T,B), with mask_idx on padding, and scores (B), -inf without a path.
    """
    return cast(
        Pair,
        operators.fast_viterbi(am_scores, am_seq_len, edges, weights, start_end_states, mask_idx),
    )


def get_ctc_fsa_fast_bw(
    targets: Tensor, seq_lens: Tensor, blank_idx: int, label_loop: bool = True
) -> Automata:
    """The CTC automata of targets (B,L), as edges, weights and start_end_states.

    Without label_loop, each label takes exactly one frame.
    """
    return cast(Automata, operators.get_ctc_fsa_fast_bw(targets, seq_lens, blank_idx, label_loop))


def _limits(*limits: Limit) -> list[Tensor | None]:
    return [None if limit is None else torch.as_tensor(limit) for limit in limits]


def tf_fast_bw_fsa_staircase(
    seq_lens: Tensor,
    with_loop: bool = False,
    max_skip: Limit = None,
    start_max_skip: Limit = None,
    end_max_skip: Limit = None,
) -> Automata:
    """Automata that walk through the classes 0 to seq_lens[b] - 1 and may skip some.

    A limit is one number, or one per sequence; None or 0 means no limit.
    """
    limits = _limits(max_skip, start_max_skip, end_max_skip)
    return cast(Automata, operators.tf_fast_bw_fsa_staircase(seq_lens, with_loop, *limits))


def fast_baum_welch_staircase(
    am_scores: Tensor,
    seq_lens: Tensor,
    with_loop: bool = False,
    max_skip: Limit = None,
    start_max_skip: Limit = None,
    end_max_skip: Limit = None,
) -> Pair:
    """fast_baum_welch on tf_fast_bw_fsa_staircase, with seq_lens[b] frames for sequence b."""
    limits = _limits(max_skip, start_max_skip, end_max_skip)
    return cast(Pair, operators.fast_baum_welch_staircase(am_scores, seq_lens, with_loop, *limits))


def ctc_loss(
    logits: Tensor,
    logits_seq_lens: Tensor,
    logits_time_major: bool,
    targets: Tensor,
    targets_seq_lens: Tensor,
    ctc_merge_repeated: bool = True,
    logits_normalize: bool = True,
    grad_wrt_softmax_in: bool = True,
    blank_index: int = -1,
    zero_infinity: bool = False,
) -> Tensor:
    """The CTC loss (B) of logits (T,B,V) or (B,T,V). By default the last class is the blank.

    For log probabilities, turn off both logits_normalize and grad_wrt_softmax_in. Without a path
    the loss is +inf, or 0 with zero_infinity, and the gradient is zero.
    """
    sequences = (logits, logits_seq_lens, logits_time_major, targets, targets_seq_lens)
    flags = (ctc_merge_repeated, logits_normalize, grad_wrt_softmax_in)
    return cast(Tensor, operators.ctc_loss(*sequences, *flags, blank_index, zero_infinity))


def ctc_loss_viterbi(
    logits: Tensor,
    logits_seq_lens: Tensor,
    logits_time_major: bool,
    targets: Tensor,
    targets_seq_lens: Tensor,
    blank_index: int = -1,
    zero_infinity: bool = False,
) -> Tensor:
    """Like ctc_loss, from the best path alone."""
    sequences = (logits, logits_seq_lens, logits_time_major, targets, targets_seq_lens)
    return cast(Tensor, operators.ctc_loss_viterbi(*sequences, blank_index, zero_infinity))


def make_fast_baum_welch_op(**kwargs: Any) -> Callable[..., Pair]:
    """Gives fast_baum_welch. With options for OpMaker, it compiles the op anew instead."""
    if not kwargs:
        return fast_baum_welch

    return make_op("FastBaumWelchOp", **kwargs)
