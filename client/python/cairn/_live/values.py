"""Python's values as JSON. Unlike a pickle, it can bring in no code that the user's files lack."""

import base64
import collections
import enum
import inspect
import itertools
import random
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

_SEQUENCES: dict[str, Any] = {it.__name__: it for it in (list, tuple, set, frozenset, torch.Size)}
_MAPPINGS: dict[str, Any] = {
    it.__name__: it for it in (dict, collections.OrderedDict, collections.Counter)
}
_NEW_GENERATOR: dict[str, Callable[[], Any]] = {
    "Random": random.Random,
    "RandomState": numpy.random.RandomState,
    "Generator": numpy.random.default_rng,
}
_FUNCTION_SCOPES = (torch, torch.nn.functional)


class CannotStoreError(Exception):
    pass


def generator_state(value: Any) -> Any:
    """The state of a generator of random numbers, or None for any other value."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if isinstance(value, numpy.random.Generator):
        return value.bit_generator.state
    return (
        value.get_state() if isinstance(value, numpy.random.RandomState | torch.Generator) else None
    )


def set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, numpy.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _is_operation(function: Any) -> bool:
    """Whether the function only computes with tensors, unlike torch.load, say."""
    return (
        isinstance(function, types.BuiltinFunctionType)
        or function.__module__ == "torch.nn.functional"
    )


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Codec:
    """Turns values into JSON and back.

    The `known` objects are stored as their positions. Tensors from a GPU return to `device`.
    """

    def __init__(self, known: Sequence[Any], device: torch.device) -> None:
        self._known, self._device = known, device
        self._places = {id(it): place for place, it in enumerate(known)}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if id(value) in self._places:
            return ["known", self._places[id(value)]]
        if kind in _SEQUENCES.values():
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
            return [kind.__name__, *map(self.encode, items)]
        if kind in _MAPPINGS.values():
            return [kind.__name__, *map(self.encode, value.items())]
        if kind is collections.deque:
            return ["deque", value.maxlen, *map(self.encode, value)]
        if kind is collections.defaultdict and value.default_factory in (int, float, list, dict):
            return ["defaultdict", self.encode(value.default_factory()), self.encode(dict(value))]
        if kind is bytes:
            return ["bytes", _text(value)]
        if isinstance(value, Tensor) and value.layout == torch.strided:
            raw = value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()
            return ["tensor", str(value.dtype), list(value.shape), value.is_cpu, _text(raw)]
        if isinstance(value, numpy.ndarray | numpy.generic) and not value.dtype.hasobject:
            shape = list(value.shape) if isinstance(value, numpy.ndarray) else None
            return ["array", value.dtype.str, shape, _text(value.tobytes())]
        if (
            isinstance(value, enum.Enum)
            and self._read_enum(*(names := [kind.__module__, kind.__name__, value.name])) is value
        ):
            return ["enum", *names]
        if kind is torch.dtype:
            return ["dtype", str(value)]
        if kind is torch.device:
            return ["device", value.type == "cpu"]
        if kind is itertools.count:
            return ["count", *map(float, repr(value)[6:-1].split(","))]
        if kind is not torch.Generator and (state := generator_state(value)) is not None:
            return ["generator", kind.__name__, self.encode(state)]
        name = getattr(value, "__name__", "")
        for place, scope in enumerate(_FUNCTION_SCOPES):
            if callable(value) and vars(scope).get(name) is value and _is_operation(value):
                return ["operation", place, name]
        if vars(torch.nn).get(kind.__name__) is kind and isinstance(value, torch.nn.Module):
            return ["layer", kind.__name__, self.encode(vars(value))]
        if kind is types.FunctionType and not value.__kwdefaults__:
            cells = [it.cell_contents for it in value.__closure__ or ()]
            parts = (value.__code__, sys.modules.get(value.__module__), value.__defaults__, cells)
            return ["function", *map(self.encode, parts)]
        is_plain_object = inspect.getattr_static(kind, "__new__") is object.__new__ and hasattr(
            value, "__dict__"
        )
        if id(kind) in self._places and is_plain_object:
            return ["object", self._places[id(kind)], self.encode(vars(value))]
        raise CannotStoreError(f"a {kind.__name__}")

    def decode(self, stored: Any) -> Any:
        if not isinstance(stored, list):
            return stored
        kind, *parts = stored
        if kind in _SEQUENCES or kind in _MAPPINGS:
            items = [self.decode(it) for it in parts]
            return _SEQUENCES[kind](items) if kind in _SEQUENCES else _MAPPINGS[kind](dict(items))
        return getattr(self, f"_read_{kind}")(*parts)

    def _read_known(self, place: int) -> Any:
        return self._known[place]

    def _read_deque(self, most: int | None, *items: Any) -> Any:
        return collections.deque(map(self.decode, items), most)

    def _read_defaultdict(self, default: Any, items: Any) -> Any:
        return collections.defaultdict(type(self.decode(default)), self.decode(items))

    def _read_bytes(self, text: str) -> bytes:
        return base64.b64decode(text)

    def _read_tensor(self, dtype: str, shape: list[int], on_cpu: bool, text: str) -> Tensor:
        tensor = torch.empty(shape, dtype=self._read_dtype(dtype))
        tensor.view(-1).view(torch.uint8).numpy()[:] = memoryview(base64.b64decode(text))
        return tensor.to(self._read_device(on_cpu))

    def _read_array(self, dtype: str, shape: list[int] | None, text: str) -> Any:
        values = numpy.frombuffer(base64.b64decode(text), dtype).copy()
        return values[0] if shape is None else values.reshape(shape)

    def _read_dtype(self, name: str) -> Any:
        return getattr(torch, name.removeprefix("torch."))

    def _read_device(self, is_cpu: bool) -> torch.device:
        return torch.device("cpu") if is_cpu else self._device

    def _read_count(self, *numbers: float) -> Any:
        return itertools.count(*(int(it) if it.is_integer() else it for it in numbers))

    def _read_generator(self, kind: str, state: Any) -> Any:
        set_generator_state(generator := _NEW_GENERATOR[kind](), self.decode(state))
        return generator

    def _read_enum(self, module: str, kind: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), kind, None)
        return found.__members__.get(name) if isinstance(found, enum.EnumMeta) else None

    def _read_operation(self, scope: int, name: str) -> Any:
        found = vars(_FUNCTION_SCOPES[scope])[name]
        return found if _is_operation(found) else None

    def _read_layer(self, name: str, attributes: Any) -> Any:
        vars(made := torch.nn.Module.__new__(vars(torch.nn)[name])).update(self.decode(attributes))
        return made

    def _read_function(self, *parts: Any) -> Any:
        code, module, defaults, cells = map(self.decode, parts)
        closure = tuple(map(types.CellType, cells))
        return types.FunctionType(code, vars(module), None, defaults, closure)

    def _read_object(self, kind: int, attributes: Any) -> Any:
        vars(made := object.__new__(self._known[kind])).update(self.decode(attributes))
        return made
