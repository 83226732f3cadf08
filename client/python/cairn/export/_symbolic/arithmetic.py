"""Keeps the formulas of sizes short and in whole numbers.

Each layer's size holds that of the layer before it. With a rounded quotient and a max() in each, as
"same" padding has, PyTorch takes minutes to reason about them.
"""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

import sympy
from torch import SymFloat, SymInt
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._pytorch.private_torch import DIVISIONS, is_never_negative, python_text

_LONGEST_PERIOD = 4096
_QUOTIENT = "cairn_quotient"  # An attribute of a SymFloat: a whole numerator and denominator.


def _whole(number: Any) -> int | None:
    is_whole = type(number) is int or (type(number) is float and number.is_integer())
    return int(number) if is_whole else None


def _dividing(divide: Callable[..., Any]) -> Callable[..., Any]:
    def divided(size: SymInt, divisor: Any) -> Any:
        result = divide(size, divisor)
        if isinstance(result, SymFloat) and (whole := _whole(divisor)) and whole > 0:
            vars(result)[_QUOTIENT] = size, whole
        return result

    return divided


def _shifting(shift: Callable[..., Any], combine: Callable[..., Any]) -> Callable[..., Any]:
    def shifted(number: SymFloat, offset: Any) -> Any:
        result, whole = shift(number, offset), _whole(offset)
        if _QUOTIENT in vars(number) and whole is not None and isinstance(result, SymFloat):
            size, divisor = vars(number)[_QUOTIENT]
            vars(result)[_QUOTIENT] = combine(size, whole * divisor), divisor
        return result

    return shifted


def _rounding(usual: Callable[..., Any], name: str) -> Callable[..., Any]:
    def rounded(number: SymFloat) -> Any:
        size, divisor = vars(number).get(_QUOTIENT, (None, None))
        if size is None or (name == "trunc" and not is_never_negative(size)):
            return usual(number)
        return (size + (divisor - 1) if name == "ceil" else size) // divisor

    return rounded


def _period(formula: sympy.Expr) -> int | None:
    """A step of its one symbol by which the formula always grows by the same amount."""
    if formula.is_Integer or formula.is_Symbol:
        return 1
    periods = [_period(it) or 0 for it in formula.args]
    if isinstance(formula, DIVISIONS) and formula.args[1].is_Integer:
        return periods[0] * abs(int(formula.args[1])) or None
    is_multiple = formula.is_Mul and len(formula.args) == 2 and formula.args[0].is_Integer
    return math.lcm(*periods) or None if formula.is_Add or is_multiple else None


@functools.lru_cache(maxsize=1024)
def _sign(formula: sympy.Expr) -> int:
    """1 or -1 if it has that sign or is zero at every size, and 0 if that is not known."""
    if len(formula.free_symbols) != 1 or not formula.has(*DIVISIONS):
        return 0
    period = _period(formula)
    if period is None or period > _LONGEST_PERIOD or free_unbacked_symbols(formula):
        return 0
    value_at = eval(f"lambda size: {python_text(formula, lambda _: 'size')}")
    values = [*map(value_at, range(period)), value_at(period) - value_at(0)]
    return 1 if min(values) >= 0 else -1 if max(values) <= 0 else 0


def _choosing(usual: Callable[..., Any], winning_sign: int) -> Callable[..., Any]:
    def chosen(size: SymInt, other: Any) -> Any:
        if type(other) not in (int, SymInt):
            return usual(size, other)
        sign = _sign(sympy.sympify(size) - sympy.sympify(other))
        return usual(size, other) if not sign else size if sign == winning_sign else other

    return chosen


@contextlib.contextmanager
def whole_arithmetic() -> Iterator[None]:
    """ceil, floor and int of `size / 4` become integer divisions, and a needless max() goes."""
    changes: list[tuple[type, str, Callable[..., Any]]] = [
        (SymInt, "truediv", _dividing),
        (SymInt, "sym_max", functools.partial(_choosing, winning_sign=1)),
        (SymInt, "sym_min", functools.partial(_choosing, winning_sign=-1)),
        (SymFloat, "add", functools.partial(_shifting, combine=operator.add)),
        (SymFloat, "radd", functools.partial(_shifting, combine=operator.add)),
        (SymFloat, "sub", functools.partial(_shifting, combine=operator.sub)),
    ]
    changes += [
        (SymFloat, it, functools.partial(_rounding, name=it)) for it in ("ceil", "floor", "trunc")
    ]
    with contextlib.ExitStack() as stack:
        for kind, name, change in changes:
            method = f"__{name}__"
            stack.enter_context(patch.object(kind, method, change(getattr(kind, method))))
        yield
