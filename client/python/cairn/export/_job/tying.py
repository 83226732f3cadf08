"""Finds tensors that share their memory in a way that the trainer would not keep."""

import collections
from collections.abc import Mapping

import torch
from torch import Tensor

from .._errors import CaptureError


def _layout(tensor: Tensor) -> tuple[object, ...]:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _bytes_of(tensor: Tensor, marks: Tensor) -> Tensor:
    """The view of `marks`, which has an element for each byte of the storage."""
    width = tensor.element_size()
    strides = [*(it * width for it in tensor.stride()), 1]
    return marks.as_strided([*tensor.shape, width], strides, tensor.storage_offset() * width)


def refuse_partial_ties(
    weights: Mapping[str, Tensor], constants: Mapping[str, Tensor], changing: set[str]
) -> None:
    """The trainer gives each tensor memory of its own, unless two weights are wholly the same.

    That matters only for those that training changes. Pieces of one block that do not overlap, as a
    recurrent layer's weights may be, are separate anyway.
    """
    tensors = {**constants, **weights}
    by_storage = collections.defaultdict(list)
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided and tensor.numel():
            by_storage[tensor.untyped_storage().data_ptr()].append(name)

    def is_tied(a: str, b: str) -> bool:
        kinds = {(type(tensors[it]), tensors[it].requires_grad) for it in (a, b)}
        is_alike = len(kinds) == 1 and _layout(tensors[a]) == _layout(tensors[b])
        return is_alike and a in weights and b in weights

    for names in by_storage.values():
        for name in [it for it in names if it in changing and len(names) > 1]:
            marks = torch.zeros(tensors[name].untyped_storage().nbytes(), dtype=torch.bool)
            _bytes_of(tensors[name], marks).fill_(True)
            for other in names:
                if not is_tied(name, other) and _bytes_of(tensors[other], marks).any():
                    raise CaptureError(
                        f"{other} shares its memory with {name} but is not the same tensor, so the "
                        "two would drift apart in training; keep one of them, and compute the "
                        "other in forward, as in F.linear(x, self.encoder.weight.t())"
                    )
