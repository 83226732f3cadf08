"""Cuts an example of a whole sequence into chunks, and joins the outputs for them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .._calling.axes import VALUE, Inputs

TIME, BATCH = "time", "batch"
_FEWEST_CHUNKS = 3


@dataclass(frozen=True)
class Sequences:
    """A batch of whole sequences, none of which has padding."""

    leaves: list[Tensor]
    axes: list[dict[int, str]]  # The names of those that may vary.
    are_lengths: list[bool]
    lookahead: int

    @classmethod
    def of(cls, leaves: Sequence[Any], axes: Sequence[Any], lookahead: int) -> "Sequences":
        if not all(isinstance(it, Tensor) for it in leaves):
            raise TypeError("args must be tensors; bind anything else in a `step` of your own")
        inputs = Inputs.of(_AnyArguments(), tuple(leaves), None, tuple(axes))
        named: list[dict[int, str]] = [{} for _ in leaves]
        for (leaf, index), axis in inputs.axes.items():
            if axis.name is None or index == VALUE:
                raise ValueError("dynamic_shapes: give each axis that varies a name")
            named[leaf][index] = axis.name
        made = cls(list(leaves), named, [], lookahead)
        if (time := made.size(TIME)) is None:
            raise ValueError(
                f"dynamic_shapes: name the axis that is cut into chunks '{TIME}', as in "
                f"({{0: '{BATCH}', 1: '{TIME}'}},)"
            )
        are_lengths = [
            TIME not in own.values()
            and it.dim() == 1
            and it.dtype in (torch.int32, torch.int64)
            and int(it.max()) in (time, time - lookahead)
            for it, own in zip(leaves, named, strict=True)
        ]
        return replace(made, are_lengths=are_lengths)

    def size(self, name: str) -> int | None:
        pairs = zip(self.leaves, self.axes, strict=True)
        return next((it.shape[i] for it, own in pairs for i in own if own[i] == name), None)

    @property
    def length(self) -> int:
        """Without what only the last chunk looks ahead to."""
        return (self.size(TIME) or 0) - self.lookahead

    def part(self, start: int, length: int) -> list[Tensor]:
        """With the frames that it looks ahead to."""
        width = length + self.lookahead
        parts = []
        for leaf, own, is_lengths in zip(self.leaves, self.axes, self.are_lengths, strict=True):
            part = torch.full_like(leaf, width) if is_lengths else leaf
            for axis in (axis for axis, name in own.items() if name == TIME):
                part = part.narrow(axis, start, width)
            parts.append(part.clone(memory_format=torch.contiguous_format))
        return parts

    def chunks(self, sizes: Sequence[int], total: int) -> Iterator[list[Tensor]]:
        """Of these sizes in turn, up to `total`."""
        start = 0
        for size in itertools.cycle(sizes):
            if start >= total:
                return
            yield self.part(start, min(size, total - start))
            start += size

    def check_length(self, largest_chunk: int) -> None:
        if self.length < _FEWEST_CHUNKS * largest_chunk:
            raise ValueError(
                f"the example must be a whole sequence of {_FEWEST_CHUNKS} chunks or more, which "
                f"is {_FEWEST_CHUNKS * largest_chunk + self.lookahead} along '{TIME}', but has "
                f"{self.length + self.lookahead}; make it longer than any cache too"
            )

    def with_rows(self, rows: int) -> "Sequences":
        leaves = list(self.leaves)
        for i, own in enumerate(self.axes):
            for axis in (axis for axis, name in own.items() if name == BATCH):
                places = torch.arange(rows, device=leaves[i].device) % leaves[i].shape[axis]
                leaves[i] = leaves[i].index_select(axis, places)
        return replace(self, leaves=leaves)


class _AnyArguments(torch.nn.Module):
    def forward(self, *args: Tensor) -> None:
        pass


def joined(parts: Sequence[Tensor], whole: Tensor) -> Tensor | None:
    """The chunks' outputs along the one axis on which they are shorter than `whole`, if any."""
    if parts[0].dim() != whole.dim():
        return None
    shorter = [axis for axis in range(whole.dim()) if parts[0].shape[axis] != whole.shape[axis]]
    if len(shorter) != 1:
        return None
    return torch.cat(list(parts), shorter[0])
