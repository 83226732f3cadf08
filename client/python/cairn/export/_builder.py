"""The C++ builder, as converters written in Python see it."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import torch

Array = np.ndarray[Any, Any]


class Name(str):
    """A value's name, which knows its value."""

    value: Any

    @classmethod
    def of(cls, value: Any) -> "Name":
        name = cls(value.name)
        name.value = value
        return name


def to_array(onnx_type: int, shape: Sequence[int], data: bytes) -> Array:
    return np.frombuffer(data, onnx.helper.tensor_dtype_to_np_dtype(onnx_type)).reshape(shape)


class _Operators:
    def __init__(self, builder: "GraphBuilder") -> None:
        self._builder = builder

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int | Sequence[str] = 1, **attributes: Any) -> Any:
            return self._builder.make_node(op_type, inputs, outputs, **attributes)

        return add


class GraphBuilder:
    """The ONNX graph that a converter adds nodes to.

    Its values go by their names. `g.op.Relu(x, outputs=outputs)` is short for `g.make_node("Relu",
    [x], outputs)`.
    """

    def __init__(self, builder: Any, exported: Any = None) -> None:
        self._builder, self._exported = builder, exported
        self._named: dict[str, Any] = {}
        self._numbers = itertools.count()
        self.op = _Operators(self)

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each domain that the model imports."""
        return dict(self._builder.opsets)

    @property
    def main_opset(self) -> int:
        """The version of ONNX's own operators."""
        return self.opsets[""]

    def add_domain(self, domain: str, version: int = 1) -> None:
        """Imports a domain, unless it is there already."""
        self._builder.opsets = {domain: version} | self.opsets

    def unique_name(self, prefix: str) -> str:
        """A name with this prefix that no value has yet."""
        names = (f"{prefix}_{number}" for number in self._numbers)
        return next(name for name in names if not self.has_name(name))

    def make_initializer(self, name: str, value: Any) -> str:
        """Adds an array, a tensor or a number as a constant. An empty `name` is made up."""
        if isinstance(value, torch.Tensor):
            value = value.detach().cpu().numpy()
        array = np.asarray(value, np.float32 if type(value) is float else None)
        onnx_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        made = self._builder.constant(name or "constant", onnx_type, array.shape, array.tobytes())
        if name:
            self._named[name] = made
        return Name.of(made)

    def make_node(
        self,
        op_type: str,
        inputs: Any,
        outputs: int | str | Sequence[str] = 1,
        domain: str = "",
        name: str = "",
        **attributes: Any,
    ) -> Any:
        """Adds a node, and returns its output's name, or a tuple if there are several.

        An input is a name, an array, a tensor, a number (of the first named input's type), or None
        or "" if it is left out. `outputs` is their names or their number.
        """
        inputs = [inputs] if isinstance(inputs, str) else list(inputs)
        names = [""] * outputs if isinstance(outputs, int) else outputs
        names = [names] if isinstance(names, str) else names
        if not names:
            raise ValueError(f"a {op_type} node needs an output")
        serialized = {}
        for key, value in attributes.items():
            if isinstance(value, np.ndarray):
                value = onnx.numpy_helper.from_array(value)
            if isinstance(value, onnx.GraphProto):
                raise NotImplementedError("a converter written in Python cannot make subgraphs")
            if value is not None:
                serialized[key] = onnx.helper.make_attribute(key, value).SerializeToString()
        values = [self._input(it, inputs) for it in inputs]
        made = self._builder.add(domain, op_type, values, serialized, len(names), name)
        for wanted, value in zip(names, made, strict=True):
            if wanted:
                self._builder.rename(value, wanted)
                self._named[wanted] = value
        return Name.of(made[0]) if len(made) == 1 else tuple(map(Name.of, made))

    def _input(self, given: Any, siblings: list[Any]) -> Any:
        if given is None or (isinstance(given, str) and not given):
            return None
        if type(given) in (bool, int, float):
            types = (self.get_type(it) for it in siblings if isinstance(it, str) and it)
            if like := next((it for it in types if it not in (0, onnx.TensorProto.BOOL)), None):
                given = np.array(given, onnx.helper.tensor_dtype_to_np_dtype(like))
        value = self.value(given if isinstance(given, str) else self.make_initializer("", given))
        if value.is_complex:
            raise NotImplementedError(f"'{given}' is complex; apply torch.view_as_real to it first")
        return value

    def value(self, name: str) -> Any:
        """The C++ builder's object for a name. Raises KeyError."""
        if isinstance(name, Name):
            return name.value
        if found := self._named.get(name) or self._builder.find(name):
            return found
        raise KeyError(f"the graph has no value named '{name}'")

    def has_name(self, name: str) -> bool:
        """Whether the graph has a value of this name."""
        return name in self._named or self._builder.find(name) is not None

    def has_type(self, name: str) -> bool:
        """Whether the type of the value's elements is known."""
        return self.get_type(name) != 0

    def get_type(self, name: str) -> int:
        """The type of the value's elements, as numbered in onnx.TensorProto; 0 if it is unknown."""
        return int(self.value(name).type)

    def set_type(self, name: str, onnx_type: int) -> None:
        """Declares the type of the value's elements, as numbered in onnx.TensorProto."""
        self.value(name).type = onnx_type

    def has_shape(self, name: str) -> bool:
        """Whether the value's shape is known."""
        return self.value(name).shape is not None

    def get_shape(self, name: str) -> tuple[int | str, ...]:
        """The value's shape. A size that varies is an expression, as text."""
        if not self.has_shape(name):
            raise ValueError(f"the shape of '{name}' is not known; give it with set_shape")
        return tuple(self.value(name).shape)

    def set_shape(self, name: str, shape: Sequence[int | str | None]) -> None:
        """Declares the value's shape. A size is a number, an expression, or None if unknown."""
        self.value(name).shape = shape

    has_rank = has_shape

    def get_rank(self, name: str) -> int:
        """How many axes the value has."""
        return len(self.get_shape(name))

    def get_constant(self, name: str) -> Array | None:
        """The value's elements if it is a constant, and else None."""
        value = self.value(name)
        data = value.data
        return None if data is None else to_array(value.type, value.shape, data)

    def pretty_text(self) -> str:
        """The graph so far, as text to read."""
        return str(self._builder.text())

    def to_onnx(self) -> onnx.ModelProto:
        """The finished model. Only a builder that `to_onnx` returned has one."""
        if self._exported is None:
            raise RuntimeError("the graph is still being built")
        return onnx.ModelProto.FromString(self._exported.serialize(None)[0])
