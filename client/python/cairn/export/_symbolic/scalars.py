"""Follows tensors of one element that are computed from sizes and constants alone.

Some modules keep a stride in a buffer, and work out their padding with tensor operations. To
PyTorch the result is data, on which no branch can be taken. Here each such tensor also has a
formula, which stands in for it wherever Python or an operator wants a number. The graph still
computes the tensor, and checks that rounding has not made it differ from the formula.
"""

import operator
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import SymBool, SymInt, Tensor
from torch.overrides import TorchFunctionMode

from .._errors import REQUIREMENT, users_line
from .._pytorch import private_torch
from .._pytorch.private_torch import FakeTensor, is_never_negative, pytree

_TAKING_SIZES = {
    *("view", "reshape", "expand", "repeat", "narrow", "unfold", "split", "pad", "roll"),
    *("zeros", "ones", "arange", "new_zeros", "new_ones", "getitem"),
}
_KEEPING_THE_VALUE = {
    *("tensor", "as_tensor", "scalar_tensor", "to", "type", "long", "int", "float", "double"),
    *("clone", "detach", "cpu", "squeeze", "max", "min"),
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")


@dataclass(frozen=True)
class _Ratio:
    top: Any  # An int, a SymInt, a bool or a SymBool.
    bottom: int = 1

    def over(self, other: "_Ratio") -> tuple[Any, Any, int]:
        """Brings both over one denominator. Gives the two numerators and that denominator."""
        if self.bottom == other.bottom:
            return self.top, other.top, self.bottom
        return self.top * other.bottom, other.top * self.bottom, self.bottom * other.bottom


def _of_one(name: str, a: _Ratio) -> _Ratio | None:
    if name == "ceil":
        return _Ratio((a.top + (a.bottom - 1)) // a.bottom)
    if name == "floor":
        return _Ratio(a.top // a.bottom)
    return _Ratio(-a.top, a.bottom) if name == "neg" else None


def _of_two(name: str, a: _Ratio, b: _Ratio) -> _Ratio | None:
    left, right, bottom = a.over(b)
    combine: dict[str, Callable[[Any, Any], Any]] = {"add": operator.add, "sub": operator.sub}
    combine |= dict.fromkeys(("max", "maximum", "clamp_min"), torch.sym_max)
    combine |= dict.fromkeys(("min", "minimum", "clamp_max"), torch.sym_min)
    if name in combine:
        return _Ratio(combine[name](left, right), bottom)
    if name in _COMPARISONS:
        return _Ratio(getattr(operator, name)(left, right))
    if name == "mul":
        return _Ratio(a.top * b.top, a.bottom * b.bottom)
    if type(right) is not int or right <= 0:
        return None
    if name in ("div", "truediv"):
        return _Ratio(left, right)
    if name in ("floordiv", "floor_divide"):
        return _Ratio(left // right)
    return _Ratio(left % right, bottom) if name in ("mod", "remainder") else None


def _whole_value(tensor: Tensor) -> int | None:
    if tensor.numel() != 1 or tensor.is_complex() or tensor.is_meta:
        return None
    with private_torch.untraced():
        value = tensor.item()
    return value if isinstance(value, int) else int(value) if value.is_integer() else None


def constant_buffers(mod: torch.nn.Module) -> dict[str, int]:
    """The values of those that hold one whole number, for use before capture replaces them."""
    real = ((name, it) for name, it in mod.named_buffers() if not isinstance(it, FakeTensor))
    return {name: value for name, it in real if (value := _whole_value(it)) is not None}


class Scalars(TorchFunctionMode):
    def __init__(self, mod: torch.nn.Module, buffers: dict[str, int]) -> None:
        super().__init__()
        # By id: the tensor, how often it had been written to, and its formula.
        self._known: dict[int, tuple[Tensor, int, _Ratio]] = {}
        self._checked: set[int] = set()
        for name, buffer in mod.named_buffers():
            if name in buffers:
                self._note(buffer, _Ratio(buffers[name]))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        if name in ("item", "index", "bool") and func is not Tensor.bool and len(args) == 1:
            number = self._number(args[0])
            if number is not args[0]:
                return {"bool": bool, "index": operator.index}.get(name, lambda it: it)(number)
        if name in _TAKING_SIZES or name == "setitem":
            first = 0 if name in ("zeros", "ones", "arange") else 1
            end = 2 if name == "setitem" else len(args)
            args = (*args[:first], *map(self._with_numbers, args[first:end]), *args[end:])
        writes = getattr(func, "__name__", "").removesuffix("__").endswith("_")
        result = func(*args, **kwargs)
        is_new = isinstance(result, Tensor) and id(result) not in self._known and not writes
        if is_new and all(type(it) is int and it == 1 for it in result.shape):
            self._note(result, self._formula(name, args, kwargs, result))
        return result

    def _note(self, tensor: Tensor, formula: _Ratio | None) -> None:
        if formula is not None:
            self._known[id(tensor)] = tensor, private_torch.times_written(tensor), formula

    def _read(self, value: Any) -> _Ratio | None:
        if not isinstance(value, Tensor):
            is_whole = isinstance(value, int | SymInt) or (type(value) is float and value % 1 == 0)
            return _Ratio(int(value) if type(value) is float else value) if is_whole else None
        if type(value) is Tensor and id(value) not in self._known:  # A plain attribute.
            whole = _whole_value(value)
            return None if whole is None else _Ratio(whole)
        _, writes, formula = self._known.get(id(value), (value, None, None))
        return formula if formula and writes == private_torch.times_written(value) else None

    def _formula(self, name: str, args: Any, kwargs: Any, result: Tensor) -> _Ratio | None:
        given = [self._read(it) for it in args]
        if not given or (first := given[0]) is None or isinstance(first.top, SymBool):
            return None
        if name in _KEEPING_THE_VALUE and (name not in ("max", "min") or len(args) == 1):
            if result.is_floating_point() or first.bottom == 1:
                return None if result.dtype is torch.bool else first
            return _of_one("floor", first) if is_never_negative(first.top) else None
        if name == "clamp" and len(args) == 1 and len(kwargs) == 1:
            [(bound, value)] = kwargs.items()
            name, given = f"clamp_{bound}", [first, self._read(value)]
        elif name == "div" and kwargs == {"rounding_mode": "floor"}:
            name = "floordiv"
        elif kwargs:
            return None
        if len(given) == 1:
            return _of_one(name, first)
        if len(given) != 2 or (second := given[1]) is None or isinstance(second.top, SymBool):
            return None
        if name.startswith("r") and name != "remainder":
            return _of_two(name[1:], second, first)
        return _of_two(name, first, second)

    def _number(self, value: Any) -> Any:
        """The formula of a tensor of integers or truth values, or else the value as it is."""
        formula = self._read(value) if isinstance(value, Tensor) else None
        if formula is None or value.is_floating_point():
            return value
        # A truth value is about to decide a branch, and ONNX takes no symbolic one for an operand.
        number = bool(formula.top) if value.dtype is torch.bool else formula.top
        if isinstance(formula.top, SymInt | SymBool) and id(value) not in self._checked:
            self._checked.add(id(value))
            line = users_line(traceback.extract_stack())
            message = f"{REQUIREMENT}sizes that are computed without a rounding error, at {line}"
            private_torch.assert_value(value == number, message)
        return number

    def _with_numbers(self, argument: Any) -> Any:
        def convert(leaf: Any) -> Any:
            if isinstance(leaf, slice):
                return slice(*map(self._number, (leaf.start, leaf.stop, leaf.step)))
            is_size = isinstance(leaf, Tensor) and leaf.dim() == 0 and leaf.dtype is not torch.bool
            return self._number(leaf) if is_size else leaf

        return pytree.tree_map(convert, argument)
