"""Keeps calls of chosen modules whole, as one operator each, for converters of the user's own."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from .._errors import CaptureError
from .._pytorch.private_torch import pytree

_numbers = itertools.count()


def _call_whole(
    module: torch.nn.Module, forward: Callable[..., Any], kept: dict[str, torch.nn.Module]
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.tree_flatten((args, kwargs))
        if any(isinstance(leaf, torch.fx.Proxy) for leaf in leaves):
            raise CaptureError(f"{type(module).__name__} must be in tracing_module_leaves too")
        if any(isinstance(leaf, torch.SymInt) for leaf in leaves):
            raise CaptureError(f"{type(module).__name__} is given a size, so it cannot stay whole")
        results: list[pytree.TreeSpec] = []

        def run(tensors: list[Tensor]) -> list[Tensor]:
            given = iter(tensors)
            values = [next(given) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
            args, kwargs = pytree.tree_unflatten(values, structure)
            with disable_proxy_modes_tracing():
                outputs, result = pytree.tree_flatten(forward(*args, **kwargs))
                results[:] = [result]
                return [output.clone() for output in outputs]

        name = f"cairn_capture::module_{next(_numbers)}"
        operator = torch.library.custom_op(name, run, mutates_args=())
        operator.register_fake(run)
        kept[name] = module
        outputs = operator([leaf for leaf in leaves if isinstance(leaf, Tensor)])
        return pytree.tree_unflatten(outputs, results[0])

    return call


@contextlib.contextmanager
def keeping_whole(
    root: torch.nn.Module, kinds: Iterable[type]
) -> Iterator[dict[str, torch.nn.Module]]:
    """Yields the modules by their operators' names, as they are called."""
    kept: dict[str, torch.nn.Module] = {}
    kinds = tuple(kinds)

    def outermost(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
        for child in module.children():
            yield from [child] if isinstance(child, kinds) else outermost(child)

    with contextlib.ExitStack() as stack:
        for module in set(outermost(root)):
            whole = _call_whole(module, module.forward, kept)
            stack.enter_context(patch.object(module, "forward", whole))
        yield kept
