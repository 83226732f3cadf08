"""Defines the operators, with autograd and autocast. Their kernels are in the compiled library.

This is the one file of cairn.ops that uses private names of PyTorch's. An operator that keeps more
for its backward pass than it returns must step below autograd by itself, autocast has no public way
to cast one argument alone, and a schema's arguments have no public accessor.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from ._library import Text, native, operators

_library = torch.library.Library("cairn", "FRAGMENT")  # type: ignore[no-untyped-call]
# A live module runs in the trainer's process, where definitions.cc has done all this.
_IS_IN_TRAINER = hasattr(operators, "ctc_loss")


@dataclass
class Operator:
    name: str
    defaults: dict[str, Any]  # Of all arguments, in order; None for one that has none.
    result_count: int
    differentiable: list[str] = field(default_factory=list)
    differentiable_results: int = 0

    def named(self, values: Sequence[Any]) -> dict[str, Any]:
        """The dispatcher leaves out the last arguments if they have their defaults."""
        return self.defaults | dict(zip(self.defaults, values, strict=False))

    def inputs(self, values: Sequence[Any]) -> list[Tensor]:
        """The tensors that can get a gradient."""
        given = zip(self.defaults, values, strict=False)
        return _tensors_in([value for name, value in given if name in self.differentiable])


def _tensors_in(values: Sequence[Any]) -> list[Tensor]:
    flat = (it for value in values for it in (value if isinstance(value, list) else [value]))
    return [it for it in flat if isinstance(it, Tensor)]


def _map_tensors(values: Sequence[Any], replace: Callable[[Any], Any], kind: type) -> list[Any]:
    return [
        _map_tensors(value, replace, kind)
        if isinstance(value, list)
        else (replace(value) if isinstance(value, kind) else value)
        for value in values
    ]


class _Saved:
    """Stands for an argument that autograd holds."""


@contextmanager
def _below_autograd() -> Iterator[None]:
    try:
        with torch._C._AutoDispatchBelowAutograd():
            yield
    except RuntimeError as error:
        # PyTorch's stable interface cannot raise this type, by which programs shrink their batches.
        if type(error) is RuntimeError and str(error).startswith("CUDA out of memory"):
            raise torch.OutOfMemoryError(str(error)) from None
        raise


class _Passes(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operator, values: Sequence[Any], *_: Tensor) -> tuple[Tensor, ...]:
        with _below_autograd():
            results = getattr(operators, f"_{op.name}_forward").default(*values)
        ctx.save_for_backward(*results, *_tensors_in(values))
        ctx.op, ctx.kept = op, len(results)
        ctx.outline = _map_tensors(values, lambda _: _Saved(), Tensor)
        ctx.mark_non_differentiable(*results[op.differentiable_results : op.result_count])
        return tuple(results[: op.result_count])

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        op, saved = ctx.op, ctx.saved_tensors
        tensors = iter(saved[ctx.kept :])
        values = _map_tensors(ctx.outline, lambda _: next(tensors), _Saved)
        needed = ctx.needs_input_grad[2:]
        wanted = [i for i, is_needed in enumerate(needed) if is_needed]
        with _below_autograd():
            computed = getattr(operators, f"_{op.name}_backward").default(
                saved[: ctx.kept], given[: op.differentiable_results], wanted, *values
            )
        if torch.is_grad_enabled():
            computed = [_Final.apply(it, *given, *op.inputs(values)) for it in computed]  # type: ignore[no-untyped-call]
        gradients = dict(zip(wanted, computed, strict=True))
        return None, None, *map(gradients.get, range(len(needed)))


class _Final(torch.autograd.Function):
    """Makes a second derivative an error, where it would be a silent zero."""

    @staticmethod
    def forward(_ctx: Any, gradient: Tensor, *_sources: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(_ctx: Any, *_: Tensor) -> None:
        raise RuntimeError("the second derivatives of cairn's operators are not implemented")


def _differentiate(op: Operator, *values: Any) -> Any:
    inputs = op.inputs(values)
    if any(unpack_dual(it).tangent is not None for it in inputs):  # type: ignore[no-untyped-call]
        raise NotImplementedError(
            f"cairn::{op.name} has no forward-mode derivative; use backward()"
        )
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        results = _Passes.apply(op, values, *inputs)  # type: ignore[no-untyped-call]
        return results[0] if op.result_count == 1 else results
    with _below_autograd():
        return getattr(operators, op.name).default(*values)


def _autocast(op: Operator, key: str, lower: bool, first: Tensor, *rest: Any) -> Any:
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    with torch._C._ExcludeDispatchKeyGuard(keys):
        device = first.device.type
        if first.is_floating_point() and first.dtype != torch.float64:
            first = first.to(torch.get_autocast_dtype(device) if lower else torch.float32)
        return getattr(operators, op.name).default(first, *rest)


def _define(schema: str, under_autocast: str, *gradient: str) -> Operator:
    name = schema.partition("(")[0]
    for it in () if _IS_IN_TRAINER else (schema, *gradient[:2]):
        _library.define(it, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
    parsed = getattr(operators, name).default._schema
    op = Operator(name, {it.name: it.default_value for it in parsed.arguments}, len(parsed.returns))
    kernels: dict[str, Any] = {"Autograd": torch.library.fallthrough_kernel}
    if gradient:
        op.differentiable_results, op.differentiable = int(gradient[2]), list(gradient[3:])
        kernels["Autograd"] = partial(_differentiate, op)
    if under_autocast != "unchanged":
        for key in ("AutocastCPU", "AutocastCUDA", "AutocastPrivateUse1"):
            kernels[key] = partial(_autocast, op, key, under_autocast == "lower")
    for key, kernel in () if _IS_IN_TRAINER else kernels.items():
        _library.impl(name, kernel, key)  # type: ignore[no-untyped-call]
    return op


def define_all() -> list[Operator]:
    native.cairn_list_operators(lines := Text())
    return [_define(*line.split("\t")) for line in str(lines).splitlines()]
