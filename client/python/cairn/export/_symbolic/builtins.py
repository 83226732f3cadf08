"""Keeps sizes symbolic through Python's own functions, which would make plain numbers of them."""

import builtins
import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
from torch import SymFloat, SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .._errors import is_users
from .._pytorch.private_torch import FakeTensor
from .calls import as_number
from .loops import Counted, Loops

Scope = dict[str, Any]  # The globals of a file.
_LISTED = "cairn_listed"  # An attribute of a tensor that stands for the list of its elements.


def scopes_of(mod: torch.nn.Module) -> list[Scope]:
    """Those of the files that define the module's parts."""
    files = {sys.modules.get(kind.__module__) for it in mod.modules() for kind in type(it).__mro__}
    scopes = [vars(it) for it in files if it and is_users(getattr(it, "__file__", None) or "<")]
    return [*scopes, getattr(mod.forward, "__globals__", {})]


@contextlib.contextmanager
def noting_scopes(scopes: list[Scope]) -> Iterator[None]:
    """Adds those of the functions that run meanwhile, but for Python's, PyTorch's and cairn's."""
    found: dict[str, Scope] = {}

    def note(frame: FrameType, event: str, argument: Any) -> None:
        found[frame.f_code.co_filename] = frame.f_globals

    debugger = sys.gettrace()
    sys.settrace(note)
    try:
        yield
    finally:
        sys.settrace(debugger)
    scopes += [scope for file, scope in found.items() if is_users(file)]


@contextlib.contextmanager
def _shadowing(scopes: Sequence[Scope], names: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for scope in scopes:
            for name in names.keys() - scope.keys():
                scope[name] = names[name]
                stack.callback(scope.pop, name)
        yield


def _stand_in(kind: type, call: Callable[..., Any]) -> type:
    """A class that is `kind` to isinstance, and `call` when it is called."""

    class StandingIn(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, kind)

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return call(*args, **kwargs)

        def __getattr__(cls, name: str) -> Any:
            return getattr(kind, name)

    return StandingIn(kind.__name__, (), {})


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else len(value)


def symbolic_len(scopes: Sequence[Scope]) -> contextlib.AbstractContextManager[None]:
    return _shadowing(scopes, {"len": _len})


def _number_class(kind: type, convert: Callable[[Any], Any]) -> type:
    def call(*args: Any, **kwargs: Any) -> Any:
        value = as_number(args[0]) if args else None
        if isinstance(value, SymInt | SymFloat):
            return convert(value)
        return kind(value) if args and isinstance(args[0], Tensor) else kind(*args, **kwargs)

    return _stand_in(kind, call)


def _is_float_from_data(number: Any) -> bool:
    return isinstance(number, SymFloat) and bool(free_unbacked_symbols(number))


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and isinstance(args[0], Tensor) and args[0].dim() == 1:
            result = getattr(args[0], name)()
            return result.item() if _LISTED in vars(args[0]) else result
        are_numbers = all(isinstance(it, int | float | SymInt | SymFloat) for it in args)
        if name != "sum" and are_numbers and not kwargs and any(map(_is_float_from_data, args)):
            # PyTorch would branch on it, and its sym_max takes such a number for a positive one.
            tensors = [torch.ones((), dtype=torch.float64) * it for it in args]
            return getattr(torch.stack(tensors), name)().item()
        return getattr(builtins, name)(*args, **kwargs)  # PyTorch has replaced two of them.

    return reduce


@contextlib.contextmanager
def symbolic_numbers(scopes: Sequence[Scope]) -> Iterator[None]:
    """For int(), float(), math.sqrt(), is_causal, and lengths that are made a list or an array.

    Code can tell the stand-ins from the originals, so they are only for a second try.
    """
    sqrt, tolist = math.sqrt, FakeTensor.tolist
    attend = torch.nn.functional.scaled_dot_product_attention

    def root(value: Any) -> Any:
        return torch.sym_sqrt(value) if isinstance(value, SymInt | SymFloat) else sqrt(value)

    def listed(tensor: FakeTensor) -> Any:
        if tensor.dim() != 1 or not isinstance(tensor.shape[0], SymInt):
            return tolist(tensor)
        copy = tensor.clone()
        vars(copy)[_LISTED] = True
        return copy

    def attention(*args: Any, **kwargs: Any) -> Any:
        flag = {"is_causal": bool(kwargs["is_causal"])} if "is_causal" in kwargs else {}
        return attend(*args, **kwargs | flag)

    numbers = {
        "int": _number_class(int, torch.sym_int),
        "float": _number_class(float, torch.sym_float),
    }
    with (
        _shadowing(scopes, numbers | {name: _reduction(name) for name in ("max", "min", "sum")}),
        patch.object(math, "sqrt", root),
        patch.object(torch.nn.functional, "scaled_dot_product_attention", attention),
        patch.object(FakeTensor, "tolist", listed),
        patch.object(FakeTensor, "numpy", lambda tensor: tensor, create=True),
    ):
        yield


def symbolic_loops(
    scopes: Sequence[Scope], loops: Loops
) -> contextlib.AbstractContextManager[None]:
    """For range(), and for enumerate(), zip() and len() of what has a symbolic length."""

    def counted(value: Any) -> Any:
        is_varying = isinstance(value, Tensor) and isinstance(next(iter(value.shape), 0), SymInt)
        return loops.parts(value, 0) if is_varying else value

    def own_range(*bounds: Any) -> Any:
        bounds = tuple(map(as_number, bounds))
        is_symbolic = any(isinstance(it, SymInt) for it in bounds)
        return loops.range(*bounds) if is_symbolic else range(*bounds)

    def own_enumerate(iterable: Any, start: Any = 0) -> Any:
        if not isinstance(items := counted(iterable), Counted):
            return enumerate(items, start)
        return Counted(loops, items.count, lambda i: (i + start, items.item(i)))

    def own_zip(*iterables: Any, **options: Any) -> Any:
        parts = [counted(it) for it in iterables]
        if not parts or not all(isinstance(it, Counted) for it in parts):
            return zip(*parts, **options)  # noqa: B905
        count = min(it.count for it in parts)
        return Counted(loops, count, lambda i: tuple(it.item(i) for it in parts))

    def own_len(value: Any) -> Any:
        loops.refuse_counting(value)
        return torch.sym_max(value.count, 0) if isinstance(value, Counted) else _len(value)  # type: ignore[no-untyped-call]

    calls = {range: own_range, enumerate: own_enumerate, zip: own_zip}
    stand_ins = {kind.__name__: _stand_in(kind, call) for kind, call in calls.items()}
    return _shadowing(scopes, stand_ins | {"len": own_len})
