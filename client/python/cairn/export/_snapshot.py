"""Takes a module back to an earlier moment, with all that it keeps in Python."""

import collections
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch import Tensor

from . import _state

_CONTAINERS = (dict, list, set, collections.deque)


def is_dense(tensor: Any) -> bool:
    """Whether it is a tensor of the usual kind, with values in memory."""
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        return False
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized
    return tensor.layout == torch.strided and not is_special


def is_same_memory(first: Tensor, second: Tensor) -> bool:
    return first.data_ptr() == second.data_ptr() and first.shape == second.shape


def _is_equal(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype, first.device) != (second.shape, second.dtype, second.device):
        return False
    if torch.equal(first, second):
        return True
    return bool(((first == second) | (first.isnan() & second.isnan())).all())


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _refill(container: Any, contents: list[Any]) -> None:
    now = _contents(container)
    if len(now) == len(contents) and all(map(operator.is_, now, contents)):
        return
    container.clear()
    if isinstance(container, dict):
        count = len(contents) // 2
        for key, value in zip(contents[:count], contents[count:], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


def _reassign(holder: Any, values: dict[str, Any]) -> None:
    for name, value, change in list(_state.parts("", holder)):
        if change and values.get(name, value) is not value:
            change(values[name])


def _rewrite_array(array: numpy.ndarray[Any, Any], values: numpy.ndarray[Any, Any]) -> None:
    if array.shape == values.shape and array.tobytes() != values.tobytes():
        array[...] = values


class Snapshot:
    """Of all that a State covers, and of the parameters and buffers.

    Tensors that are still as in an `earlier` snapshot share its copies.
    """

    def __init__(self, mod: torch.nn.Module, earlier: "Snapshot | None" = None) -> None:
        self._steps: list[Callable[[], None]] = []
        # By id: a tensor, a view that keeps its memory if `.data` is assigned, and its values.
        self.tensors: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        weights = [*mod.parameters(), *mod.buffers()]
        self._lazy = [it for it in weights if torch.nn.parameter.is_lazy(it)]
        for holder in [*_state.State(mod).holders, *weights]:
            if is_dense(holder):
                known = earlier.tensors.get(id(holder)) if earlier else None
                values = known[2] if known and _is_equal(holder, known[2]) else holder.data.clone()
                self.tensors[id(holder)] = holder, holder.data, values
            elif isinstance(holder, numpy.ndarray):
                self._steps.append(functools.partial(_rewrite_array, holder, holder.copy()))
            elif isinstance(holder, _CONTAINERS):
                self._keep_container(holder)
            elif not isinstance(holder, Tensor | tuple):
                self._keep_object(holder)

    def _keep_container(self, container: Any) -> None:
        self._steps.append(functools.partial(_refill, container, _contents(container)))

    def _keep_object(self, holder: Any) -> None:
        if isinstance(holder, torch.nn.modules.lazy.LazyModuleMixin):
            return  # It changes its class at the first call, and may stay as that leaves it.
        if isinstance(holder, torch.nn.Module):  # Its tables of weights, children and hooks.
            for table in vars(holder).values():
                if isinstance(table, dict | set):
                    self._keep_container(table)
        if type(attributes := _state.own_dict(holder)) is dict:
            self._keep_container(attributes)
        values = {name: it for name, it, change in _state.parts("", holder) if change}
        self._steps.append(functools.partial(_reassign, holder, values))

    def put_back(self) -> None:
        """A lazy weight goes back to the values that it had when this first found it made."""
        for it in filter(is_dense, self._lazy):
            if id(it) not in self.tensors:
                self.tensors[id(it)] = it, it.data, it.data.clone()
        for step in self._steps:
            step()
        for tensor, memory, values in self.tensors.values():
            if not is_same_memory(tensor, memory):
                tensor.data = memory
            if not _is_equal(memory, values):
                memory.copy_(values)
