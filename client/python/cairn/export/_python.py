"""Keeps sizes symbolic through Python's own functions, which would make plain numbers of them."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import SymFloat, SymInt, Tensor

from ._errors import is_users
from ._private_torch import FakeTensor


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else len(value)


class _Converting(type):
    """Makes a class stand for its base, int or float, in calls and in isinstance."""

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.__mro__[1])

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        kind = cls.__mro__[1]
        value = args[0].item() if args and isinstance(args[0], Tensor) else next(iter(args), None)
        if not isinstance(value, SymInt | SymFloat):
            return kind(*args, **kwargs)
        convert: Any = torch.sym_int if kind is int else torch.sym_float
        return convert(value)


class _Int(int, metaclass=_Converting):
    pass


class _Float(float, metaclass=_Converting):
    pass


@contextlib.contextmanager
def _shadowing(mod: torch.nn.Module, builtins: dict[str, Any]) -> Iterator[None]:
    """Only in the files that define the module's parts."""
    files = {sys.modules.get(kind.__module__) for it in mod.modules() for kind in type(it).__mro__}
    scopes = [vars(it) for it in files if it and is_users(getattr(it, "__file__", None) or "<")]
    scopes.append(getattr(mod.forward, "__globals__", {}))
    with contextlib.ExitStack() as stack:
        for scope in scopes:
            for name in builtins.keys() - scope.keys():
                scope[name] = builtins[name]
                stack.callback(scope.pop, name)
        yield


def symbolic_len(mod: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
    return _shadowing(mod, {"len": _len})


@contextlib.contextmanager
def symbolic_numbers(mod: torch.nn.Module) -> Iterator[None]:
    """For int(), float(), math.sqrt(), and lengths that are made a list or an array for packing.

    Code can tell the stand-ins from the originals, so they are only for a second try.
    """
    sqrt, tolist = math.sqrt, FakeTensor.tolist

    def root(value: Any) -> Any:
        return torch.sym_sqrt(value) if isinstance(value, SymInt | SymFloat) else sqrt(value)

    def listed(tensor: FakeTensor) -> Any:
        return (
            tensor if tensor.dim() == 1 and isinstance(tensor.shape[0], SymInt) else tolist(tensor)
        )

    with (
        _shadowing(mod, {"int": _Int, "float": _Float}),
        patch.object(math, "sqrt", root),
        patch.object(FakeTensor, "tolist", listed),
        patch.object(FakeTensor, "numpy", lambda tensor: tensor, create=True),
    ):
        yield
