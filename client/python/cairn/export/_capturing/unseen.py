"""Looks for branches on a size that the module takes only when it is not being captured.

`isinstance(size, int)`, `torch.compiler.is_compiling()` or a caught exception lead capture past
such a branch, so it leaves no guard. The numbers in the user's code say where to look.
"""

import dis
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch

from ..._users_code.errors import is_own
from .._calling.axes import Sizes
from .._limits.guards import Guard, Source, guard_on
from .._limits.sizes import Group, SizeSpace, all_hold
from .._module_state.snapshot import Snapshot
from .._module_state.state import State

# With these, code can tell a symbolic size from a number, or capture from a real call.
_TELLING_NAMES = {
    *("isinstance", "type", "hasattr", "__class__", "is_tensor", "isscalar"),
    *("is_compiling", "is_dynamo_compiling", "is_exporting", "is_in_onnx_export"),
    *("is_tracing", "is_fx_tracing", "is_torchdynamo_compiling", "suppress"),
}
_LARGEST = 2**21
_FACTORS_FOR_LOOPS = (1 / 16, 1 / 4, 1 / 2, 2, 4, 16, 64)
_MOST_NUMBERS = 12
_ORIGIN = (
    "beyond that the module takes a path that capture does not see, such as one behind "
    "isinstance(size, int), is_compiling() or try, or it reads a list that a loop fills"
)


def _with_inner(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for it in code.co_consts:
        if isinstance(it, types.CodeType):
            yield from _with_inner(it)


def _constants(code: types.CodeType) -> Iterator[Any]:
    """Also those within others. Python 3.14 keeps numbers below 256 in the instructions instead."""
    yield from (it.arg for it in dis.get_instructions(code) if it.opname == "LOAD_SMALL_INT")
    waiting = list(code.co_consts)
    while waiting:
        constant = waiting.pop()
        if isinstance(constant, tuple | frozenset):
            waiting += constant
        elif isinstance(constant, slice):
            waiting += [constant.start, constant.stop, constant.step]
        else:
            yield constant


def _can_tell(code: types.CodeType) -> bool:
    may_catch = bool(getattr(code, "co_exceptiontable", True))
    return may_catch or not _TELLING_NAMES.isdisjoint(code.co_names)


def _numbers(mod: torch.nn.Module, has_loops: bool) -> list[int]:
    """The numbers that the user's code holds or names, if that code can tell it is captured."""
    state = State(mod)
    functions = [it for it in state.holders if isinstance(it, types.FunctionType)]
    own = [it for it in functions if is_own(it.__code__.co_filename)]
    codes = [code for it in own for code in _with_inner(it.__code__)]
    if not has_loops and not any(map(_can_tell, codes)):
        return []
    names = {name for code in codes for name in (*code.co_names, *code.co_freevars)} | {"its"}
    values = [it for code in codes for it in _constants(code)]
    for (name, _), entry in state.entries.items():  # Such as "self.a.limit" or "LIMIT in f()".
        if name.partition(" ")[0].rpartition(".")[2].partition("[")[0] in names:
            values.append(entry.value)
    found = sorted({int(it) for it in values if type(it) in (int, float) and 2 <= it <= _LARGEST})
    return found[::-1][:_MOST_NUMBERS] or [2]


def _last_right(is_wrong: Callable[[int], bool], start: int, values: Sequence[int]) -> int | None:
    """The last right size on the way from `start` through `values`, or None if none is wrong."""
    right = start
    for value in values:
        if is_wrong(value):
            while abs(value - right) > 1:
                middle = (value + right) // 2
                right, value = (right, middle) if is_wrong(middle) else (middle, value)
            return right
        right = value
    return None


def unseen_guards(
    mod: torch.nn.Module,
    space: SizeSpace,
    needed: Sequence[Guard],
    is_right: Callable[[Sizes], bool | None],
    has_loops: bool,
) -> list[Guard]:
    """Guards that keep the graph to the sizes around the example at which it is right.

    With `has_loops` it always looks, since a list that a loop fills is shorter during capture.
    """
    if not (numbers := _numbers(mod, has_loops)):
        return []
    # The multiples are for a branch on a subsampled length.
    values = {it + step for it in numbers for step in (-1, 0, 1)}
    values |= {factor * (numbers[0] + 2) for factor in (2, 4, 8)}
    found: list[Guard] = []
    present = Snapshot(mod)

    def is_wrong(group: Group, value: int) -> bool:
        sizes = space.mended(needed, space.resized(group, value))
        if not all_hold([*needed, *found], sizes) or not space.is_affordable(sizes):
            return False
        try:
            return is_right(sizes) is False
        finally:
            present.put_back()  # A table may have grown.

    for group in space.groups:
        start = space.example[group[0]]
        passes = {int(start * it) + 1 for it in _FACTORS_FOR_LOOPS if has_loops}
        above = sorted(it for it in values | passes if it > start)
        below = sorted((it for it in values | passes if 1 < it < start), reverse=True)
        for way, relation in ((above, sympy.Ge), (below, sympy.Le)):
            if (bound := _last_right(functools.partial(is_wrong, group), start, way)) is not None:
                condition = functools.partial(relation, bound)
                found.append(guard_on(group[:1], condition, Source.TEST, _ORIGIN))
    return found
