"""What a module remembers from call to call outside its buffers, which no graph can follow."""

import collections
import contextlib
import functools
import io
import itertools
import logging
import operator
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor

from ..._users_code.errors import is_own
from .._calling import probes, randomness, running
from .._calling.axes import Inputs
from .._errors import CaptureError

_PLAIN = (int, float, complex, str, bytes, numpy.generic, type(None))
_NO_STATE = (logging.Filterer, io.IOBase, types.ModuleType, torch.fx.Graph, torch.nn.Parameter)
_METHODS = (types.FunctionType, staticmethod, classmethod, property)
_OF_EVERY_MODULE = vars(torch.nn.Module()).keys() - {"training"}
_MANY = 64  # So many plain values in one container are kept as one entry.
_FAR_AHEAD = (1_001, 1_000_003, 1_000_000_000)  # Calls.

# A name for messages, a value, and a function that replaces it.
_Part = tuple[str, Any, Callable[[Any], None] | None]


@dataclass
class _Entry:
    value: Any
    change: Callable[[Any], None] | None = None


def _names_in(code: types.CodeType) -> set[str]:
    inner = (it for it in code.co_consts if isinstance(it, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _parts_of_function(function: types.FunctionType) -> Iterator[_Part]:
    """The variables that it names, which go by their own names."""
    code, scope = function.__code__, function.__globals__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield name, cell.cell_contents, functools.partial(setattr, cell, "cell_contents")
    if not is_own(code.co_filename):
        return
    yield "its defaults", (function.__defaults__, function.__kwdefaults__), None
    names = _names_in(code)
    for name in sorted(names & scope.keys()):
        if not isinstance(found := scope[name], types.ModuleType):
            yield name, found, functools.partial(scope.__setitem__, name)
        elif is_own(vars(found).get("__file__")):
            for inner in sorted(names & vars(found).keys()):
                change = functools.partial(setattr, found, inner)
                yield f"{name}.{inner}", vars(found)[inner], change


def own_dict(value: Any) -> Any:
    """Its `__dict__` or None, whatever its class makes of unknown attributes."""
    with contextlib.suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")
    return None


def _attributes(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = dict(own_dict(value) or {})
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    if isinstance(value, torch.nn.Module):
        found = {name: it for name, it in found.items() if name not in _OF_EVERY_MODULE}
        found |= value.named_children()
    return found


def parts(name: str, value: Any) -> Iterator[_Part]:
    if isinstance(value, type):
        file = getattr(sys.modules.get(value.__module__), "__file__", "<stdin>")
        for key, it in vars(value).items() if is_own(file) else ():
            if callable(it) or not key.startswith("__"):
                yield f"{value.__name__}.{key}", it, functools.partial(setattr, value, key)
        yield from ((it.__name__, it, None) for it in value.__bases__)
        return
    if isinstance(value, dict | list | tuple | collections.deque):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for key, it in list(items):
            change = functools.partial(operator.setitem, value, key)
            yield f"{name}[{key!r}]", it, None if isinstance(value, tuple) else change
    elif isinstance(value, types.FunctionType):
        for key, it, assign in _parts_of_function(value):
            yield f"{key} in {value.__name__}()", it, assign
    elif isinstance(value, types.MethodType):
        yield name, (value.__self__, value.__func__), None
    elif isinstance(value, functools.partial):
        yield name, (value.func, value.args, value.keywords), None
    elif isinstance(value, staticmethod | classmethod | property):
        yield name, value.fget if isinstance(value, property) else value.__func__, None
    elif isinstance(value, types.GeneratorType) and value.gi_frame:
        yield name, dict(value.gi_frame.f_locals), None
    for key, it in _attributes(value).items():
        yield f"{name}.{key}", it, functools.partial(object.__setattr__, value, key)
    yield type(value).__name__, type(value), None


def _copy_of(value: Any) -> Any:
    """What stands for a value that has no parts to look into, or None."""
    if isinstance(value, Tensor):
        is_plain = type(value) is Tensor and value.layout == torch.strided and not value.is_meta
        return value.detach().clone() if is_plain else "a tensor"
    if isinstance(value, numpy.ndarray):
        return value.tobytes()
    if isinstance(value, set | bytearray):
        return tuple(value)
    if isinstance(value, itertools.count):
        return repr(value)
    if isinstance(value, dict | list | tuple) and len(value) > _MANY:
        elements = tuple(value.values() if isinstance(value, dict) else value)
        return elements if all(isinstance(it, _PLAIN) for it in elements) else None
    return None


def _is_same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, Tensor):
        return first.shape == second.shape and not running.differences(first, second).any()
    return bool(first == second or (first != first and second != second))


class State:
    """A copy of all that a module can reach, but for its parameters and buffers.

    That is its attributes and whatever they hold, and the variables that its user's code names.
    """

    def __init__(self, mod: torch.nn.Module) -> None:
        self.entries: dict[tuple[str, int], _Entry] = {}
        self.holders: list[Any] = []  # All that it reached, but for plain values.
        self._namesakes: collections.Counter[str] = collections.Counter()
        # Of a class's methods only those count that some code names. The rest of a large library
        # would take long to go through.
        self._named = {"forward", "__call__"}
        self._unnamed: dict[str, list[_Part]] = collections.defaultdict(list)
        self._waiting: collections.deque[_Part] = collections.deque([("self", mod, None)])
        seen = {id(it): it for it in mod.buffers()}  # It holds on to them, so no id is reused.
        while self._waiting:
            name, value, change = self._waiting.popleft()
            if isinstance(value, _PLAIN):
                self._add(name, _Entry(value, change))
            elif id(value) not in seen and not issubclass(type(value), _NO_STATE):
                seen[id(value)] = value
                self.holders.append(value)
                self._look_into(name, value)

    def _look_into(self, name: str, value: Any) -> None:
        if (copy := _copy_of(value)) is not None:
            self._add(name, _Entry(copy))
            return
        if isinstance(value, dict | list | collections.deque | Iterator):
            self._add(f"the length of {name}", _Entry(operator.length_hint(value)))
        if isinstance(value, types.FunctionType) and is_own(value.__code__.co_filename):
            for new in sorted(_names_in(value.__code__) - self._named):
                self._named.add(new)
                self._waiting.extend(self._unnamed.pop(new, ()))
        for part in parts(name, value):
            is_method = isinstance(value, type) and isinstance(part[1], _METHODS)
            key = part[0].rpartition(".")[2]
            (self._unnamed[key] if is_method and key not in self._named else self._waiting).append(
                part
            )

    def _add(self, name: str, entry: _Entry) -> None:
        self._namesakes[name] += 1  # Two functions or classes may have one name.
        self.entries[name, self._namesakes[name]] = entry

    def changes_since(self, earlier: "State") -> list[str]:
        return [
            key[0]
            for key, entry in self.entries.items()
            if key in earlier.entries and not _is_same(earlier.entries[key].value, entry.value)
        ]

    def added_since(self, earlier: "State") -> list[str]:
        return [key[0] for key in self.entries if key not in earlier.entries]

    @contextlib.contextmanager
    def counted_ahead(self, earlier: "State", calls: int) -> Iterator[None]:
        """For a while, each number that changed since `earlier` has changed that often again."""
        with contextlib.ExitStack() as stack:
            for key, entry in self.entries.items():
                before = earlier.entries.get(key, entry).value
                is_number = {type(before), type(entry.value)} <= {int, float}
                if is_number and entry.change and before != entry.value:
                    entry.change(entry.value + calls * (entry.value - before))
                    stack.callback(entry.change, entry.value)
            yield


def refuse_memory(
    mod: torch.nn.Module, example: Inputs, before: State, first: list[Tensor]
) -> None:
    """Raises CaptureError if a result depends on the calls before it.

    `before` is the state ahead of the call on `example` that gave `first`. A cache does no harm,
    and neither does a count that is only kept for a log.
    """

    def repeats() -> bool:
        try:
            again = running.run_module(mod, example)
        except Exception:
            return False
        return not running.Comparison(mod).fault_between_calls(example, first, again)

    warm = State(mod)
    is_right, later = repeats(), State(mod)
    for calls in _FAR_AHEAD if later.changes_since(warm) else ():
        with later.counted_ahead(warm, calls):
            is_right = is_right and repeats()
    if is_right:
        probes.probe(mod, example, example.sizes(), seed=1)
        later = State(mod)
        if repeats():
            return
    names = later.changes_since(warm) or later.changes_since(before) or later.added_since(before)
    if not names:
        raise CaptureError(
            f"{type(mod).__name__} gives different results in two calls, though PyTorch's seed is "
            "the same. A graph can keep no state of Python's, and can draw only from torch.rand "
            "and its like"
        )
    raise CaptureError(
        f"{type(mod).__name__} has a state: {names[0]} changes with each call, and its result "
        "depends on that. A graph would keep one value for ever; pass the state in and out instead"
    )


def refuse_own_seed(mod: torch.nn.Module, example: Inputs) -> list[Tensor] | None:
    """Raises CaptureError if the module makes a draw that is the same under every outer seed.

    Gives the module's results if it has drawn nothing.
    """
    results: list[Tensor] | None = None

    def draws(seed: int) -> dict[bytes, str]:
        nonlocal results
        log = randomness.DrawLog()
        with contextlib.suppress(Exception), log:  # Not every module can run while it is watched.
            results = running.run_module(mod, example, seed)
        return log.lines_by_state

    first = draws(1)
    for state, line in draws(2).items() if first else ():
        if state in first:
            raise CaptureError(
                f"{type(mod).__name__} draws from a seed of its own{line and f' ({line})'}. A "
                "graph keeps no seed, and would draw other numbers in each call; draw them in "
                "__init__ and keep them in a buffer (register_buffer)"
            )
    return None if first else results
