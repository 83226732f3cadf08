"""Keeps the time axis dynamic through max_pool1d, whose own shape rule fixes every size."""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ._private_torch import composite_kernel


def _as_image(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    window = [1, *kernel_size], [1, *(stride or kernel_size)], [0, *padding], [1, *dilation]
    return torch.max_pool2d(x.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


def pooling_shape_rules() -> contextlib.AbstractContextManager[None]:
    return composite_kernel(torch.ops.aten.max_pool1d.default, _as_image)
