"""Replaces calls that capture cannot follow by others that do the same."""

from types import EllipsisType
from typing import Any, cast

import torch
from torch import SymBool, SymFloat, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.overrides import TorchFunctionMode

from .assertions import truth

_DATA: Any = Tensor.data


def _assign_data(tensor: Tensor, values: Tensor) -> None:
    with torch.no_grad():
        tensor.copy_(values)


def _tensor_of_number(number: Any, dtype: Any = None, device: Any = None, **_: Any) -> Tensor:
    """PyTorch's own would fix the size that the number comes from."""
    usual = {SymInt: torch.int64, SymBool: torch.bool}.get(type(number), torch.get_default_dtype())
    if isinstance(number, SymFloat):  # So would scalar_tensor, in PyTorch 2.11.
        one: Any = torch.ones((), dtype=torch.float64, device=device)
        return cast(Tensor, one * number).to(dtype or usual)
    return torch.scalar_tensor(number, dtype=dtype or usual, device=device)


def as_number(value: Any) -> Any:
    """The element of a tensor, which may be a symbolic number. Anything else stays as it is."""
    return value.item() if isinstance(value, Tensor) else value


def _with_numbers(index: Any) -> tuple[Any, ...]:
    """PyTorch 2.11 fixes a slice's bound if that is a tensor."""
    return tuple(
        slice(as_number(it.start), as_number(it.stop), it.step) if isinstance(it, slice) else it
        for it in (index if isinstance(index, tuple) else (index,))
    )


def _read_at(tensor: Tensor, index: Any) -> Tensor:
    return tensor[index if isinstance(index, list) else _with_numbers(index)]


def _assign_at(tensor: Tensor, index: Any, values: Any) -> None:
    """PyTorch can read at an index that is known only when the graph runs, but not write there."""
    parts = _with_numbers(index)
    bounds = [n for it in parts for n in ((it.start, it.stop) if isinstance(it, slice) else (it,))]
    is_view = all(isinstance(it, int | SymInt | EllipsisType | None) for it in bounds)
    if not is_view or not free_unbacked_symbols([it for it in bounds if isinstance(it, SymInt)]):
        tensor[index] = values
    elif isinstance(values, Tensor):
        tensor[parts].copy_(values)
    else:
        tensor[parts].fill_(values)


def _narrow(input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    return torch.narrow(input, dim, as_number(start), as_number(length))


def _are_equal(first: Tensor, second: Tensor) -> Any:
    return first.shape == second.shape and (first == second).all().item()


def _are_close(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


_REPLACEMENTS: dict[Any, Any] = {
    _DATA.__get__: Tensor.detach,
    _DATA.__set__: _assign_data,
    Tensor.__bool__: truth,
    Tensor.__getitem__: _read_at,
    Tensor.__setitem__: _assign_at,
    torch.narrow: _narrow,
    Tensor.narrow: _narrow,
    torch.equal: _are_equal,
    Tensor.equal: _are_equal,
    torch.allclose: _are_close,
    Tensor.allclose: _are_close,
}


class Replacements(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # It reads the functions given to torch.cond.
            return func(*args, **kwargs)
        if func in (torch.tensor, torch.as_tensor) and args:
            if isinstance(args[0], SymInt | SymFloat | SymBool):
                return _tensor_of_number(*args, **kwargs)
            if isinstance(args[0], list | tuple) and any(isinstance(it, SymInt) for it in args[0]):
                return torch.tensor(
                    args[0], **dict(zip(("dtype", "device"), args[1:], strict=False)), **kwargs
                )
        return _REPLACEMENTS.get(func, func)(*args, **kwargs)
