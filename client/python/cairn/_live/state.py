"""What a module and its step remember in Python, such as a count of calls.

Building them under one seed gives the same objects in every process. So these are numbered then,
and the state is how each has changed since.
"""

import collections
import contextlib
import copy
import io
import itertools
import json
import logging
import operator
import sys
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor

from .._users_code.errors import UserError, is_own
from .values import CannotStoreError, Codec, generator_state, set_generator_state

_PLAIN = (int, float, complex, str, bytes, type(None), numpy.generic, torch.dtype, torch.device)
_NO_STATE = (logging.Filterer, io.IOBase)
_ABSENT = object()
# Optimisers whose state_dict() the trainer keeps.
saved_by_themselves: list[torch.optim.Optimizer] = []
_MOST_NAMED = 10


def _is_own_scope(value: Any) -> bool:
    module = sys.modules.get(value.__module__) if isinstance(value, type) else value
    return is_own(getattr(module, "__dict__", {}).get("__file__"))


def _slots(value: Any) -> dict[str, Any]:
    members = (it for kind in type(value).__mro__ for it in vars(kind).get("__slots__", ()))
    return {it: getattr(value, it) for it in members if it[:2] != "__" and hasattr(value, it)}


def _contents(holder: Any) -> dict[Any, Any]:
    """The parts of an object that can be replaced in it, by their keys."""
    if isinstance(holder, dict):
        return dict(holder)
    if isinstance(holder, list | collections.deque):
        return dict(enumerate(holder))
    if isinstance(holder, types.CellType):
        with contextlib.suppress(ValueError):  # It has no value yet.
            return {"cell_contents": holder.cell_contents}
        return {}
    if isinstance(holder, type | types.ModuleType):
        scope = vars(holder) if _is_own_scope(holder) else {}
        return {key: it for key, it in scope.items() if not key.startswith(("__", "_abc_"))}
    if isinstance(holder, Tensor):
        return {"requires_grad": holder.requires_grad} if holder.is_leaf else {}
    if isinstance(holder, types.FunctionType) and not is_own(holder.__code__.co_filename):
        return {}
    found = _slots(holder)
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(holder, "__dict__")
    if isinstance(holder, torch.optim.Optimizer) and holder in saved_by_themselves:
        del found["state"], found["param_groups"]
    return found


def _fixed_parts(holder: Any) -> Iterable[Any]:
    """What it leads to besides its contents."""
    if isinstance(holder, tuple):
        return holder
    if isinstance(holder, types.FunctionType):
        defaults = [holder.__defaults__, holder.__kwdefaults__]
        if not is_own(holder.__code__.co_filename):
            return holder.__closure__ or ()
        return [
            *(holder.__closure__ or ()),
            *defaults,
            sys.modules.get(holder.__module__),
            holder.__code__,
        ]
    if isinstance(holder, types.CodeType):  # Of functions that may be made later.
        return [it for it in holder.co_consts if isinstance(it, types.CodeType)]
    if isinstance(holder, type):
        own = vars(holder).values() if _is_own_scope(holder) else ()
        return [*holder.__bases__, *(it for it in own if isinstance(it, types.FunctionType))]
    if isinstance(holder, types.ModuleType | Tensor | numpy.ndarray):
        return ()
    wrapped = (getattr(type(holder), it, None) and getattr(holder, it) for it in _WRAPPED)
    return [type(holder), *wrapped]


_WRAPPED = ("__self__", "__func__", "func", "args", "keywords")  # Of methods and partial functions.


def _inner_value(holder: Any) -> Any:
    """A copy of what changes within it without being replaced, or None."""
    if isinstance(holder, Tensor):
        return holder.detach().clone() if holder.layout == torch.strided else None
    if isinstance(holder, numpy.ndarray | set):
        return holder.copy()
    if isinstance(holder, itertools.count):
        return repr(holder)
    if isinstance(holder, types.GeneratorType):
        frame = holder.gi_frame
        return repr(
            frame
            and [frame.f_lasti, *(it for it in frame.f_locals.values() if isinstance(it, _PLAIN))]
        )
    return generator_state(holder)


def _put_inner_value(holder: Any, value: Any) -> None:
    if isinstance(holder, Tensor):
        is_like = holder.shape == value.shape and 0 not in holder.stride()
        holder.data = holder.data.copy_(value) if is_like else value  # Its views follow a copy.
    elif isinstance(holder, numpy.ndarray):
        holder[...] = value
    elif isinstance(holder, set):
        holder.clear()
        holder.update(value)
    elif isinstance(holder, itertools.count):
        now, goal = (json.loads(f"[{it[6:-1]}]") for it in (repr(holder), value))
        for _ in range(round((goal[0] - now[0]) / (*now, 1)[1])):
            next(holder)
    else:
        set_generator_state(holder, value)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (
        isinstance(first, _PLAIN) and type(first) is type(second) and bool(first == second)
    )


def _is_equal(first: Any, second: Any) -> bool:
    if isinstance(first, Tensor):
        return first.shape == second.shape and torch.equal(first, second)
    if isinstance(first, dict):
        return all(map(_is_equal, first.values(), second.values()))
    if isinstance(first, tuple):
        return all(map(_is_equal, first, second))
    return numpy.array_equal(first, second) if isinstance(first, numpy.ndarray) else first == second


def _put(holder: Any, changed: dict[Any, Any], removed: list[Any]) -> None:
    if isinstance(holder, list | collections.deque):
        items = _contents(holder) | changed
        holder.clear()
        holder.extend(items[place] for place in range(len(items) - len(removed)))
        return
    assign, delete = (setattr, delattr)
    if isinstance(holder, dict):
        assign, delete = operator.setitem, operator.delitem  # type: ignore[assignment]
    elif not isinstance(
        holder, type | Tensor
    ):  # A class of the user's may do anything in __setattr__.
        assign, delete = object.__setattr__, object.__delattr__
    for key in removed:
        delete(holder, key)
    for key, value in changed.items():
        assign(holder, key, value)


@dataclass
class _Holder:
    name: str
    value: Any
    contents: dict[Any, Any]
    inner: Any


class State:
    """The state of all that `roots` lead to, but for the `weights`, which the trainer keeps."""

    def __init__(self, roots: dict[str, Any], weights: Iterable[Tensor], device: torch.device):
        self._holders: list[_Holder] = []
        self._warned: set[str] = set()
        kept_elsewhere, seen = set(map(id, weights)), set()
        waiting = collections.deque(roots.items())
        while waiting:
            name, value = waiting.popleft()
            if isinstance(value, _PLAIN + _NO_STATE) or id(value) in seen:
                continue
            seen.add(id(value))
            inner = None if id(value) in kept_elsewhere else _inner_value(value)
            self._holders.append(holder := _Holder(name, value, _contents(value), inner))
            scope = (
                getattr(value, "__name__", name)
                if isinstance(value, type | types.ModuleType)
                else name
            )
            holder.name = scope
            waiting.extend(
                (f"{scope}.{key}", it)
                for key, it in holder.contents.items()
                if not isinstance(it, _PLAIN)
            )
            waiting.extend((name, it) for it in _fixed_parts(value))
        self._codec = Codec([it.value for it in self._holders], device)

    def save(self) -> str:
        """The changes since it was built, as JSON. The text is empty if there are none."""
        changes = [it for place in range(len(self._holders)) for it in self._changes(place)]
        return json.dumps(changes) if changes else ""

    def restore(self, text: str) -> None:
        self._revert()
        for place, name, what, *stored in json.loads(text or "[]"):
            if place >= len(self._holders) or self._holders[place].name != name:
                raise UserError(
                    f"the module was saved with a state in {name}, but is now built of other "
                    "objects; use the versions of the packages that it was trained with"
                )
            holder, values = self._holders[place].value, list(map(self._codec.decode, stored))
            if what == "inner":
                _put_inner_value(holder, *values)
            elif what == "contents":
                _put(holder, dict(values[1:]), values[0])
            else:
                print(f"warning: {values[0]} could not be saved, and starts afresh")

    def _revert(self) -> None:
        """Puts everything back to how it was built, except for iterators, which cannot go back."""
        for holder in self._holders:
            now, first = _contents(holder.value), holder.contents
            changed = {k: it for k, it in first.items() if not _is_same(now.get(k, _ABSENT), it)}
            if (added := [key for key in now if key not in first]) or changed:
                _put(holder.value, changed, added)
            can_return = holder.inner is not None and not isinstance(holder.value, Iterator)
            if can_return and not _is_equal(holder.inner, _inner_value(holder.value)):
                _put_inner_value(holder.value, copy.deepcopy(holder.inner))

    def _changes(self, place: int) -> Iterator[list[Any]]:
        holder = self._holders[place]
        now, lost, changed = _contents(holder.value), [], []
        for key, value in now.items():
            if not _is_same(holder.contents.get(key, _ABSENT), value):
                try:
                    changed.append(self._codec.encode((key, value)))
                except (CannotStoreError, RecursionError):
                    lost.append(f"{holder.name}.{key}")
        removed = [key for key in holder.contents if key not in now]
        if (changed or removed) and not (
            lost and isinstance(holder.value, list | collections.deque)
        ):
            yield [place, holder.name, "contents", self._codec.encode(removed), *changed]
        if holder.inner is not None and not _is_equal(
            holder.inner, inner := _inner_value(holder.value)
        ):
            if isinstance(holder.value, types.GeneratorType):
                lost.append(holder.name)
            else:
                yield [place, holder.name, "inner", self._codec.encode(inner)]
        for name in lost[:_MOST_NAMED]:
            if name not in self._warned:
                self._warned.add(name)
                print(f"warning: {name} cannot be saved, so a resumed training starts it afresh")
            yield [place, holder.name, "lost", name]
