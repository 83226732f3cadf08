"""Edit distances with unit costs between a (B,Ta) and b (B,Tb). Results are int32 counts."""

from typing import cast

import torch
from torch import Tensor

from ._library import operators


def _successors(successors: Tensor | int) -> Tensor:
    if isinstance(successors, Tensor) and successors.dim() > 0:
        return successors
    if successors < 0:
        raise ValueError(f"successors is {successors} but must be a count or a tensor of symbols")
    return torch.arange(int(successors), dtype=torch.int32)


def edit_distance(a: Tensor, a_len: Tensor, b: Tensor, b_len: Tensor) -> Tensor:
    """The Levenshtein distance (B)."""
    return cast(Tensor, operators.edit_distance(a, a_len, b, b_len))


def optimal_completion_edit_distance(a: Tensor, a_len: Tensor, b: Tensor, b_len: Tensor) -> Tensor:
    """The least distance (B) to b that any continuation of a can reach."""
    return cast(Tensor, operators.optimal_completion_edit_distance(a, a_len, b, b_len))


def optimal_completion_edit_distance_per_successor(
    a: Tensor, a_len: Tensor, b: Tensor, b_len: Tensor, successors: Tensor | int
) -> Tensor:
    """That distance (B,N) after appending each successor to a. A number N means 0 to N - 1."""
    op = operators.optimal_completion_edit_distance_per_successor
    return cast(Tensor, op(a, a_len, b, b_len, _successors(successors)))


def next_edit_distance_row(
    last_row: Tensor, a: Tensor, a_n: Tensor | int, a_ended: Tensor, b: Tensor, b_len: Tensor
) -> Tensor:
    """Advances a row (B,Tb+1) of the table, which stands for a_n symbols, by the symbols a (B)."""
    op = operators.next_edit_distance_row
    return cast(Tensor, op(last_row, a, torch.as_tensor(a_n), a_ended, b, b_len))


def next_edit_distance_reduce(
    last_row: Tensor,
    a: Tensor,
    a_n: Tensor | int,
    a_ended: Tensor,
    b: Tensor,
    b_len: Tensor,
    optimal_completion: bool | Tensor = False,
    a_blank_idx: Tensor | int | None = None,
) -> Tensor:
    """The distance (B,N) after each candidate of a (B or 1, N). A blank changes nothing."""
    options = (bool(optimal_completion), None if a_blank_idx is None else int(a_blank_idx))
    op = operators.next_edit_distance_reduce
    return cast(Tensor, op(last_row, a, torch.as_tensor(a_n), a_ended, b, b_len, *options))


def edit_distance_via_next_edit_distance_row(
    a: Tensor,
    a_len: Tensor,
    b: Tensor,
    b_len: Tensor,
    optimal_completion: bool = False,
    full_row_output: bool = False,
) -> Tensor:
    """What next_edit_distance_row gives after all of a: the last entry, the least, or the row."""
    op = operators.edit_distance_via_next_edit_distance_row
    return cast(Tensor, op(a, a_len, b, b_len, optimal_completion, full_row_output))


def optimal_completion_edit_distance_per_successor_via_next_edit_distance(
    a: Tensor, a_len: Tensor, b: Tensor, b_len: Tensor, successors: Tensor | int
) -> Tensor:
    """Like the per-successor distance, but a sequence shorter than Ta has ended and takes none."""
    op = operators.optimal_completion_edit_distance_per_successor_via_next_edit_distance
    return cast(Tensor, op(a, a_len, b, b_len, _successors(successors)))
