"""Captures a Python loop whose count is a size, as in `for t in range(x.shape[1])`.

The first pass, or the first two, run as they are. One more then runs with a symbolic index, and
stands for all the others. A tensor that it takes from the pass before is carried: the next pass
gets the tensor that the same call made in this one. loop_graph.py makes a loop of the marks.
"""

import collections
import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.overrides import TorchFunctionMode

from .._errors import LoopError, users_line
from .._pytorch import private_torch
from .._pytorch.private_torch import pytree
from . import loop_graph
from .assertions import instructions_from
from .loop_graph import UNKNOWN

_MOST_UNROLLED = 128  # Each such count takes a branch, and each pass takes time to capture.
_JOINS = {torch.stack: True, torch.cat: False, torch.concat: False}  # Whether they stack.
# The call that made a tensor: its place in the loop's code, its name, how many such calls came
# before it in the pass, and the tensor's place among its results.
_Origin = tuple[int, str, int, int]
# The axes of carried tensors whose sizes change, by the loop's line and the tensor's origin.
Growth = set[tuple[str, _Origin, int]]


class LearntGrowth(Exception):
    """A carried tensor changes its size. That is noted now, so capture must start again."""


@dataclass
class Counted:
    """A sequence whose length is a size."""

    loops: "Loops"
    count: Any
    item: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return self.loops.passes(self)

    def __reversed__(self) -> "Counted":
        return Counted(self.loops, self.count, lambda i: self.item(self.count - 1 - i))

    def __len__(self) -> int:
        return 0 if self.count <= 0 else int(self.count)

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return [self.item(i) for i in range(len(self))[at]]
        if not -self.count <= at < self.count:
            raise IndexError(f"index {at} is out of range")
        return self.item(at + self.count if at < 0 else at)


def _tensors(values: Any) -> list[Tensor]:
    return [it for it in pytree.tree_leaves(values) if isinstance(it, Tensor)]


def _is_equal(size: Any, other: Any) -> bool:
    return statically_known_true(size == other)


class _Pass:
    """The tensors that one pass makes, and the earlier ones that it writes to."""

    def __init__(self) -> None:
        self.made: dict[_Origin, Tensor] = {}
        self.origins: dict[int, _Origin] = {}  # By id.
        self.calls: collections.Counter[tuple[int, str]] = collections.Counter()
        self._taken: dict[int, tuple[Tensor, int]] = {}  # With how often each had been written to.

    def note_arguments(self, arguments: Any) -> None:
        for it in _tensors(arguments):
            if id(it) not in self.origins:
                self._taken.setdefault(id(it), (it, private_torch.times_written(it)))

    def note_results(self, place: int, name: str, results: Any) -> None:
        for number, it in enumerate(tensors := _tensors(results)):
            if id(it) not in self.origins and id(it) not in self._taken:
                self.origins[id(it)] = origin = place, name, self.calls[place, name], number
                self.made[origin] = it
        self.calls[place, name] += bool(tensors)

    def written(self) -> list[Tensor]:
        changed = (it for it, n in self._taken.values() if private_torch.times_written(it) != n)
        return list({id(it): it for it in map(private_torch.base_of, changed)}.values())


class _Loop:
    def __init__(self, frame: FrameType, growth: Growth) -> None:
        self.frame, self._growth = frame, growth
        self.line = users_line(traceback.extract_stack(frame))
        self.before, self.current = _Pass(), _Pass()
        self._index: Tensor | None = None
        self._slots: dict[int, tuple[Tensor, Tensor]] = {}  # By id: a first value, and its mark.
        self._lasts: dict[int, Tensor] = {}

    def next_pass(self) -> None:
        self.before, self.current = self.current, _Pass()

    def _numbers(self) -> dict[str, Any]:
        return {k: it for k, it in self.frame.f_locals.items() if type(it) in (int, float, bool)}

    def begin(self, first: int, count: Any) -> Any:
        """Starts the pass that stands for all from `first` on, and gives its index."""
        self._written, self._numbers_before = self.current.written(), self._numbers()
        self.next_pass()
        self._index = loop_graph.begin(torch.empty(0), first, count, self.line)
        self._passes = count - first
        index = self._index.item()
        private_torch.assert_size(index >= first)
        private_torch.assert_size(index < count)
        for tensor in self._written:
            tensor.copy_(self._carry(tensor, list(tensor.shape)))
        return index

    def _carry(self, start: Tensor, shape: list[Any]) -> Tensor:
        mark: Tensor = loop_graph.carried(self._index, start, shape, len(self._slots))
        self._slots[id(start)] = start, mark
        return mark

    def within(self, tensor: Tensor) -> Tensor:
        """What the current pass gets in place of this argument."""
        origin = self.before.origins.get(id(tensor))
        if self._index is None or origin is None:
            return tensor
        if id(tensor) not in self._slots:
            grows = [(self.line, origin, axis) in self._growth for axis in range(tensor.dim())]
            self._carry(
                tensor, [UNKNOWN if it else n for n, it in zip(tensor.shape, grows, strict=True)]
            )
        return self._slots[id(tensor)][1]

    def _left_for(self, start: Tensor, mark: Tensor) -> Tensor:
        if (origin := self.before.origins.get(id(start))) is None:
            return start  # The pass has written to it.
        left = self.current.made.get(origin)
        if left is None or (left.dtype, left.dim()) != (start.dtype, start.dim()):
            raise LoopError(self.line, "a tensor changes its type or its axes from pass to pass")
        sizes = enumerate(zip(left.shape, mark.shape, strict=True))
        if (
            new := {(self.line, origin, axis) for axis, it in sizes if not _is_equal(*it)}
            - self._growth
        ):
            self._growth |= new
            raise LearntGrowth
        return left

    def end(self) -> None:
        if +self.before.calls != +self.current.calls:
            raise LoopError(self.line, "its passes do not all make the same calls")
        for name, value in self._numbers().items():
            if self._numbers_before.get(name, value) != value:
                raise LoopError(self.line, f"it counts in `{name}`; compute that from the index")
        left = [self._left_for(*it) for it in self._slots.values()]
        self._ended = loop_graph.end(self._index, left)
        for tensor in self._written:
            tensor.copy_(loop_graph.last(self._ended, tensor, list(tensor.shape)))

    def _twin(self, tensor: Tensor) -> Tensor | None:
        """What the same call made in the pass before."""
        origin = self.current.origins.get(id(tensor))
        return None if origin is None else self.before.made.get(origin)

    def _steady_shape(self, tensor: Tensor) -> list[Any]:
        twin = self._twin(tensor)
        known = twin.shape if twin is not None and twin.dim() == tensor.dim() else None
        return [
            known[axis]
            if known and _is_equal(known[axis], size)
            else UNKNOWN
            if free_unbacked_symbols(size)
            else size
            for axis, size in enumerate(tensor.shape)
        ]

    def after(self, tensor: Tensor) -> Tensor:
        """What the code after the loop gets in place of this argument."""
        if id(tensor) in self.current.origins and id(tensor) not in self._lasts:
            self._lasts[id(tensor)] = loop_graph.last(
                self._ended, tensor, self._steady_shape(tensor)
            )
        return self._lasts.get(id(tensor), tensor)

    def joined(self, parts: list[Tensor], place: int, dim: int, stack: bool) -> Tensor | None:
        """The values of all passes, if parts[place] and a neighbour were listed by two passes."""
        part, twin = parts[place], self._twin(parts[place])
        is_forwards = place > 0 and parts[place - 1] is twin
        if twin is None or not (
            is_forwards or any(it is twin for it in parts[place + 1 : place + 2])
        ):
            return None
        axis, shape = dim % (part.dim() + stack), list(twin.shape)
        width = 1 if stack else self._steady_shape(part)[axis]
        is_known = isinstance(width, SymInt) or width != UNKNOWN
        shape[axis : axis + 1 - stack] = [width * self._passes if is_known else UNKNOWN]
        result: Tensor = loop_graph.joined(self._ended, part, shape, axis, stack)
        if is_forwards:
            return result
        if not _is_equal(width, 1):
            raise LoopError(self.line, "its results are concatenated in reverse")
        return result.flip(axis)


class Loops(TorchFunctionMode):
    """Watches PyTorch's calls, and marks the passes of loops over a size.

    `first_passes` run as they are. With None all do, which fixes their count.
    """

    def __init__(self, first_passes: int | None, growth: Growth) -> None:
        super().__init__()
        self._first_passes, self._growth = first_passes, growth
        self._active: _Loop | None = None
        self._finished: list[_Loop] = []
        self._is_marking = False
        self.has_rolled = False

    def range(self, *bounds: Any) -> Counted:
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        distance, stride = (stop - start, step) if step > 0 else (start - stop, -step)
        count = distance if _is_equal(stride, 1) else (distance + (stride - 1)) // stride
        return Counted(self, count, lambda i: start if _is_equal(i, 0) else start + i * step)

    def parts(self, tensor: Tensor, dim: int, width: int | None = None) -> Counted:
        """The tensor's parts as unbind gives them, or with a `width` as split does."""
        size, whole = tensor.shape[dim], (slice(None),) * (dim % tensor.dim())
        if width is None:
            return Counted(self, size, lambda i: tensor.select(dim, i))
        count = (size + (width - 1)) // width
        return Counted(self, count, lambda i: tensor[(*whole, slice(i * width, (i + 1) * width))])

    @contextlib.contextmanager
    def _marking(self) -> Iterator[None]:
        """The calls made here are no part of a pass."""
        self._is_marking = True
        try:
            yield
        finally:
            self._is_marking = False

    def passes(self, items: Counted) -> Iterator[Any]:
        frame, first = inspect.currentframe(), self._first_passes
        assert frame is not None and frame.f_back is not None
        frame = frame.f_back
        is_loop = instructions_from(frame.f_code, frame.f_lasti)[0].opname == "FOR_ITER"
        is_free = is_loop and self._active is None and isinstance(items.count, SymInt)
        if first is None and isinstance(items.count, SymInt) and items.count > _MOST_UNROLLED:
            line = users_line(traceback.extract_stack(frame))
            raise LoopError(line, f"it has over {_MOST_UNROLLED} passes, which differ")
        if first is None or not is_free or items.count <= first:
            yield from map(items.item, range(len(items)))
            return
        self._active = loop = _Loop(frame, self._growth)
        self.has_rolled = True
        try:
            for number in range(first):
                loop.next_pass()
                yield items.item(number)
            with self._marking():
                index = loop.begin(first, items.count)
            yield items.item(index)
            with self._marking():
                loop.end()
            self._finished.append(loop)
        finally:
            self._active = None

    def refuse_counting(self, value: Any) -> None:
        """Raises LoopError for len() of a list that a loop fills, which is too short in capture."""
        if not isinstance(value, list | tuple | collections.deque):
            return
        for loop in filter(None, [*self._finished, self._active]):
            ids = set(map(id, _tensors(list(value))))
            earlier = {at for key, at in loop.before.origins.items() if key in ids}
            now = {at for key, at in loop.current.origins.items() if key in ids}
            if earlier & now or (earlier and loop is self._active and isinstance(value, list)):
                raise LoopError(loop.line, "len() counts the results that it lists")

    def finished(self, values: Any) -> Any:
        """Replaces values of the pass that stands for all by those of the loop's last pass."""
        for loop in self._finished:
            if any(id(it) in loop.current.origins for it in _tensors(values)):
                values = pytree.tree_map_only(Tensor, loop.after, values)
        return values

    def results(self, values: Any) -> Any:
        with self._marking():
            return self.finished(values)

    def _join(self, func: Any, tensors: Any, dim: int = 0) -> Tensor | None:
        parts, stack = list(tensors), _JOINS[func]
        joined = {
            place: whole
            for loop in self._finished
            for place in range(len(parts))
            if (whole := loop.joined(parts, place, dim, stack)) is not None
        }
        if not joined:
            return None
        for place, part in enumerate(parts):
            if place not in joined:
                part = self.finished(part)
                joined[place] = part.unsqueeze(dim) if stack else part
        return torch.cat([joined[place] for place in range(len(parts))], dim)

    def _lazy_parts(self, func: Any, tensor: Tensor, *args: Any, dim: int = 0) -> Counted | None:
        """The arguments are those of unbind or of split."""
        width, *rest = (None, *args) if func.__name__ == "unbind" else args
        dim = rest[0] if rest else dim
        is_varying = isinstance(tensor.shape[dim], SymInt) and isinstance(width, int | None)
        return self.parts(tensor, dim, width) if is_varying else None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling() or self._is_marking:
            return func(*args, **kwargs)
        is_plain, loop = kwargs.keys() <= {"dim"}, self._active
        if is_plain and func in (Tensor.unbind, torch.unbind, Tensor.split, torch.split):
            parts = self._lazy_parts(func, self.finished(args[0]), *args[1:], **kwargs)
            if parts is not None and loop is None and self._first_passes is not None:
                return parts
        is_join = is_plain and loop is None and func in _JOINS
        if is_join and (whole := self._join(func, *args, **kwargs)) is not None:
            return whole
        args, kwargs = self.finished((args, kwargs))
        if loop is None:
            return func(*args, **kwargs)
        args, kwargs = pytree.tree_map_only(Tensor, loop.within, (args, kwargs))
        loop.current.note_arguments((args, kwargs))
        result = func(*args, **kwargs)
        loop.current.note_results(loop.frame.f_lasti, getattr(func, "__name__", ""), result)
        return result
