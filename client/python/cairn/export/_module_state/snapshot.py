"""Takes a module back to an earlier moment, with all that it keeps in Python."""

import collections
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from torch import Tensor

from . import state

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


def _is_unchanged(container: Any, contents: list[Any]) -> bool:
    now = _contents(container)
    return len(now) == len(contents) and all(map(operator.is_, now, contents))


def _refill(container: Any, contents: list[Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        count = len(contents) // 2
        for key, value in zip(contents[:count], contents[count:], strict=True):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(contents)


class Snapshot:
    """A moment of a module to return to: all that a State covers, its parameters and its buffers.

    Tensors that are still as in an `earlier` snapshot share its copies.
    """

    def __init__(self, mod: torch.nn.Module, earlier: "Snapshot | None" = None) -> None:
        self._containers: list[tuple[Any, list[Any]]] = []
        self._objects: list[tuple[Any, dict[str, Any]]] = []
        self._arrays: list[tuple[numpy.ndarray[Any, Any], numpy.ndarray[Any, Any]]] = []
        # By id: a tensor, a view that keeps its memory if `.data` is assigned, and its values.
        self.tensors: dict[int, tuple[Tensor, Tensor, Tensor]] = {}
        weights = [*mod.parameters(), *mod.buffers()]
        self._lazy = [it for it in weights if torch.nn.parameter.is_lazy(it)]
        self.state = state.State(mod)
        for holder in [*self.state.holders, *weights]:
            if is_dense(holder):
                known = earlier.tensors.get(id(holder)) if earlier else None
                values = known[2] if known and _is_equal(holder, known[2]) else holder.data.clone()
                self.tensors[id(holder)] = holder, holder.data, values
            elif isinstance(holder, numpy.ndarray):
                self._arrays.append((holder, holder.copy()))
            elif isinstance(holder, _CONTAINERS):
                self._keep_container(holder)
            elif not isinstance(holder, Tensor | tuple):
                self._keep_object(holder)

    def _keep_container(self, container: Any) -> None:
        self._containers.append((container, _contents(container)))

    def _keep_object(self, holder: Any) -> None:
        if isinstance(holder, torch.nn.modules.lazy.LazyModuleMixin):
            return  # It changes its class at the first call, and may stay as that leaves it.
        if isinstance(holder, torch.nn.Module):  # Its tables of weights, children and hooks.
            for table in vars(holder).values():
                if isinstance(table, dict | set):
                    self._keep_container(table)
        if type(attributes := state.own_dict(holder)) is dict:
            self._keep_container(attributes)
        values = {name: it for name, it, change in state.parts("", holder) if change}
        self._objects.append((holder, values))

    def _undoings(self) -> Iterator[Callable[[], Any]]:
        """A step back for each thing that has changed."""
        for container, contents in self._containers:
            if not _is_unchanged(container, contents):
                yield functools.partial(_refill, container, contents)
        for holder, values in self._objects:
            for name, value, change in list(state.parts("", holder)):
                if change and values.get(name, value) is not value:
                    yield functools.partial(change, values[name])
        for array, elements in self._arrays:
            if array.shape == elements.shape and array.tobytes() != elements.tobytes():
                yield functools.partial(numpy.copyto, array, elements)
        for tensor, memory, stored in self.tensors.values():
            if not is_same_memory(tensor, memory):
                yield functools.partial(setattr, tensor, "data", memory)
            if not _is_equal(memory, stored):
                yield functools.partial(memory.copy_, stored)

    def is_current(self) -> bool:
        return next(self._undoings(), None) is None

    def put_back(self) -> None:
        """Takes the module back.

        A lazy weight that did not exist yet goes back to the values that it had when this method
        first saw it.
        """
        for it in filter(is_dense, self._lazy):
            if id(it) not in self.tensors:
                self.tensors[id(it)] = it, it.data, it.data.clone()
        for undo in self._undoings():
            undo()
