"""Lets capture through operators whose own shape rules are missing, wrong, or fix every size."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from .private_torch import (
    all_decompositions,
    assert_value,
    composite_kernel,
    keeping_linalg_checks,
    shape_rule,
)

aten = torch.ops.aten


def _max_pool_as_image(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> Tensor:
    window = [1, *kernel_size], [1, *(stride or kernel_size)], [0, *padding], [1, *dilation]
    return torch.max_pool2d(x.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


def _covariance(
    x: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Replaces PyTorch's own, which reads its data in order to decide on a warning."""
    rows = x if x.dim() == 2 else x.reshape(1, -1)
    real = torch.promote_types(rows.real.dtype, torch.float32)
    weights = rows.new_ones(rows.shape[1], dtype=real)
    for given in (fweights, aweights):
        if given is not None:
            assert_value((given >= 0).all(), "weights that are not negative, for cov")
            weights = weights * given.to(real)
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    products = centred @ (centred * weights).t().conj() / (total - lost).clamp(min=0)
    return products.to(torch.result_type(x, 1.0)).squeeze()


def _combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Replaces PyTorch's own, which selects by a mask and so loses the count."""
    if r == 0:
        return x.new_empty(0)
    size, least_step = len(x), 0 if with_replacement else 1
    grids = torch.meshgrid([torch.arange(size, device=x.device)] * r, indexing="ij")
    rises = (torch.stack(grids).diff(dim=0) >= least_step).all(0)
    count = math.comb(size + (r - 1) * with_replacement, r)
    return x[torch.nonzero_static(rises, size=count)]


def _ctc_loss_of_lists(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    *options: Any,
    **named: Any,
) -> Tensor:
    """Replaces PyTorch's own, which makes real tensors of the lists and so writes to fake ones."""
    lengths = (
        torch.stack([torch.full((), n) for n in it]) for it in (input_lengths, target_lengths)
    )
    loss: Tensor = aten.ctc_loss.Tensor(log_probs, targets, *lengths, *options, **named)
    return loss


def _masked_select(usual: Callable[..., Tensor], x: Tensor, mask: Tensor) -> Tensor:
    """PyTorch's bound on the count forgets that the mask may have more elements."""
    return usual(*torch.broadcast_tensors(x, mask))  # type: ignore[no-untyped-call]


def _ctc_loss(_usual: Any, log_probs: Tensor, targets: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    """The second result only serves the gradient, and may be narrower."""
    frames, batch, _classes = log_probs.shape
    return log_probs.new_empty(batch), log_probs.new_empty(batch, frames, 2 * targets.shape[-1] + 1)


def _least_squares(
    _usual: Any, a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, ...]:
    """For a matrix of full rank. The model requires that where its residuals are used."""
    rows, columns = a.shape[-2:]
    is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[: -1 if is_vector else -2])  # type: ignore[no-untyped-call]
    sides = () if is_vector else (b.shape[-1],)
    driver = driver or ("gelsy" if a.device.type == "cpu" else "gels")
    has_residuals = driver != "gelsy" and rows > columns
    values = (*batch, torch.sym_min(rows, columns)) if driver in ("gelsd", "gelss") else (0,)  # type: ignore[no-untyped-call]
    return (
        a.new_empty((*batch, columns, *sides)),
        a.real.new_empty((*batch, *(sides or (1,))) if has_residuals else (0,)),
        a.new_empty((0,) if driver == "gels" else batch, dtype=torch.int64),
        a.real.new_empty(values),
    )


def _reflections(_usual: Any, a: Tensor) -> tuple[Tensor, Tensor]:
    count = torch.sym_min(*a.shape[-2:])  # type: ignore[no-untyped-call]
    return a.new_empty(a.mT.shape).mT, a.new_empty((*a.shape[:-2], count))


_usual_split = all_decompositions()[aten.split.Tensor]


def _split(x: Tensor, width: int, dim: int = 0) -> Any:
    """An empty axis gives one empty part. PyTorch 2.11's rule counts none, and then fails."""
    try:
        return _usual_split(x, width, dim)
    except IndexError:
        if x.shape[dim] != 0:
            raise
        return (x.detach(),)


# They stand in for PyTorch's own, as shape rules and as decompositions.
COMPOSITES: dict[Any, Callable[..., Tensor]] = {
    aten.max_pool1d.default: _max_pool_as_image,
    aten.cov.default: _covariance,
    aten.combinations.default: _combinations,
    aten.ctc_loss.IntList: _ctc_loss_of_lists,
}
_RULES: dict[Any, Callable[..., Any]] = {
    aten.masked_select.default: _masked_select,
    aten._ctc_loss.default: _ctc_loss,
    aten._ctc_loss.Tensor: _ctc_loss,
    aten.linalg_lstsq.default: _least_squares,
    aten.geqrf.default: _reflections,
}


@contextlib.contextmanager
def mended() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for operator, kernel in COMPOSITES.items():
            stack.enter_context(composite_kernel(operator, kernel))
        for operator, rule in _RULES.items():
            stack.enter_context(shape_rule(operator, rule))
        stack.enter_context(patch.dict(all_decompositions(), {aten.split.Tensor: _split}))
        stack.enter_context(keeping_linalg_checks())
        yield
