"""Traces a module with TorchScript, unless the trace would keep a value that can change."""

import re
import traceback
import warnings
from pathlib import Path
from typing import Any

import torch

from .._calling import running
from .._calling.axes import Inputs
from .._errors import CaptureError, is_users
from .._pytorch import private_torch
from .._pytorch.private_torch import pytree

_KEPT_VALUE = "Converting a tensor|Iterating"  # How the warnings of TorchScript's tracer start.
_GIVING_VALUES = ("__index__", "__len__", "__array__", "equal", "allclose", "is_nonzero")


class _Flat(torch.nn.Module):
    """Takes and gives only tensors, as TorchScript's tracer needs."""

    def __init__(self, model: torch.nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.model, self._inputs = model, inputs

    def forward(self, *fed: torch.Tensor) -> Any:
        args, kwargs = self._inputs.arguments(fed)
        leaves = [it for it in pytree.tree_leaves(self.model(*args, **kwargs)) if it is not None]
        return leaves[0] if len(leaves) == 1 else tuple(leaves)


class _RefusingValues(torch.overrides.TorchFunctionMode):
    """Refuses the user's calls that give Python a value, which TorchScript's trace would keep.

    Its tracer warns of most of them, in `heard`.
    """

    def __init__(self, heard: list[warnings.WarningMessage]) -> None:
        super().__init__()
        self._heard = heard
        self.refusal: CaptureError | None = None  # It is raised later, or the module may catch it.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = len(self._heard)
        result = func(*args, **(kwargs or {}))
        said = (str(it.message) for it in self._heard[before:] if it.filename == __file__)
        is_silent = getattr(func, "__name__", "") in _GIVING_VALUES
        if is_silent or any(re.match(_KEPT_VALUE, it) for it in said):
            callers = reversed(traceback.extract_stack()[:-1])
            caller = next(
                it for it in callers if not it.filename.startswith(private_torch.METHODS_FILES)
            )
            self.refuse(caller.filename, caller.lineno)
        return result

    def refuse(self, filename: str, line: int | None) -> None:
        if is_users(filename) and self.refusal is None:
            self.refusal = CaptureError(
                f"{Path(filename).name}:{line} turns a tensor or a size into a Python value, "
                "which TorchScript's trace would fix for ever"
            )


def trace(mod: torch.nn.Module, inputs: Inputs) -> Any:
    """It takes the leaves of `inputs.flat()`. Raises CaptureError."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        watch = _RefusingValues(heard)
        with running.restoring_buffers(mod), torch.no_grad(), watch:
            leaves = tuple(inputs.flat().leaves)
            traced = private_torch.torchscript_trace(_Flat(mod, inputs), leaves)
    # Iteration does not pass through that mode, so its warning still names the user's line.
    for warning in heard:
        if re.match(_KEPT_VALUE, str(warning.message)):
            watch.refuse(warning.filename, warning.lineno)
    if watch.refusal:
        raise watch.refusal
    return traced
