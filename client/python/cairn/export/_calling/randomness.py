"""Replaces the random numbers of a module and of an ONNX model, so that the two can be compared.

Two right implementations may draw different numbers, from the same seed too. So every draw is
replaced by one fixed number, and whatever difference remains is a fault.
"""

import math
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import onnx
import onnx.parser
import torch
from torch import Tensor

from .._errors import users_line
from .._pytorch.private_torch import OpOverload, TorchDispatchMode, schema


class Draw(NamedTuple):
    uniform: float
    normal: float


# With the first, dropout keeps everything. The second takes the other side of `torch.rand(()) < p`.
DRAWS = (Draw(2**-10, -0.75), Draw(0.6171875, 0.5))


def _likeliest(given: dict[str, Any], draw: Draw) -> Tensor:
    order: Tensor = given["self"].argsort(dim=-1, descending=True, stable=True)
    return order[..., : 1 if given.get("replacement") else given["num_samples"]]


def _between(low: Any, high: Any, draw: Draw) -> Any:
    return low + draw.uniform * (high - low)


_FIXED: dict[str, Callable[[dict[str, Any], Draw], Any]] = {
    "bernoulli": lambda given, draw: draw.uniform < given["p" if "p" in given else "self"],
    "rand": lambda given, draw: draw.uniform,
    "uniform": lambda given, draw: _between(given["from"], given["to"], draw),
    "randint": lambda given, draw: math.floor(_between(given.get("low", 0), given["high"], draw)),
    "randn": lambda given, draw: draw.normal,
    "normal": lambda given, draw: given["mean"] + draw.normal * given["std"],
    "exponential": lambda given, draw: -math.log(1 - draw.uniform) / given["lambd"],
    "randperm": lambda given, draw: torch.arange(given["n"]),
    "multinomial": _likeliest,
}


class FixedDraws(TorchDispatchMode):
    """Within it, PyTorch's random operators give what they would for these draws."""

    supports_higher_order_operators = True

    def __init__(self, draw: Draw) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._draw = draw
        self.has_drawn = False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # torch.cond and its like compile their functions.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            return func(*(self._within(it) if callable(it) else it for it in args), **kwargs)
        name = func.overloadpacket.__name__.removesuffix("_")
        name = name.removesuffix("_like").removesuffix("_functional")
        if name == "native_dropout" and args[2] is not False:
            self.has_drawn = True
            keeps = self._draw.uniform < 1 - args[1]
            mask = torch.full_like(args[0], keeps, dtype=torch.bool)
            return args[0] * (1 / (1 - args[1]) if keeps else 0), mask
        if func.namespace != "aten" or name not in _FIXED:
            return func(*args, **kwargs)
        self.has_drawn = True
        parameters = schema(func).arguments
        given = {it.name: it.default_value for it in parameters}
        given |= {it.name: value for it, value in zip(parameters, args, strict=False)} | kwargs
        fixed = _FIXED[name](given, self._draw)
        result = func(*args, **kwargs)
        return result.copy_(fixed) if isinstance(fixed, Tensor) else result.fill_(fixed)

    def _within(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            with self:
                return function(*args)

        return call


class DrawLog(FixedDraws):  # type: ignore[no-untyped-call]
    """Changes no draw, but notes each one's line and the state of the generator before it."""

    def __init__(self) -> None:
        super().__init__(DRAWS[0])
        self.lines_by_state: dict[bytes, str] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, OpOverload):
            return super().__torch_dispatch__(func, types, args, kwargs)
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        own = [it for it in (*args, *kwargs.values()) if isinstance(it, torch.Generator)]
        generators = own or [torch.default_generator, *torch.cuda.default_generators]
        before = [it.get_state() for it in generators]
        result = func(*args, **kwargs)
        for generator, state in zip(generators, before, strict=True):
            if not torch.equal(generator.get_state(), state):
                line = users_line(traceback.extract_stack())
                self.lines_by_state[state.numpy().tobytes()] = line
        return result


def _stand_in(node: onnx.NodeProto, draw: Draw) -> str | None:
    """Nodes from the inputs i0, i1... to the outputs o0, o1..., in ONNX's text form."""
    if node.op_type in ("RandomUniformLike", "RandomNormalLike") and not node.attribute:
        number = draw.uniform if node.op_type == "RandomUniformLike" else draw.normal
        return f"""n = Constant<value_float = {number}>()  typed = CastLike(n, i0)
            shape = Shape(i0)  o0 = Expand(typed, shape)"""
    if node.op_type == "Dropout" and len(node.input) == 3:
        return f"""n = Constant<value_float = {draw.uniform}>()
            one = Constant<value_float = 1.0>()  zero = Constant<value_float = 0.0>()
            share = Sub(one, i1)  keeps = Less(n, share)  gain = Div(one, share)
            factor = Where(keeps, gain, zero)  typed = CastLike(factor, i0)  o0 = Mul(i0, typed)
            shape = Shape(i0)  o1 = Expand(keeps, shape)"""
    return None


def _fix_nodes(nodes: Any, draw: Draw) -> None:
    fixed: list[onnx.NodeProto] = []
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _fix_nodes(attribute.g.node, draw)
        text = _stand_in(node, draw)
        fixed += [node] if text is None else _in_place_of(node, text)
    del nodes[:]
    nodes.extend(fixed)


def _in_place_of(node: onnx.NodeProto, text: str) -> Iterable[onnx.NodeProto]:
    names = {f"i{i}": it for i, it in enumerate(node.input)}
    names |= {f"o{i}": it for i, it in enumerate(node.output)}
    for part in onnx.parser.parse_graph(f"fixed () => () {{ {text} }}").node:
        for values in (part.input, part.output):
            values[:] = [names.get(it) or f"{node.output[0]}/{it}" for it in values]
        yield part


def with_fixed_draws(model: onnx.ModelProto, draw: Draw) -> onnx.ModelProto:
    """A copy that computes what the module does within FixedDraws."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for nodes in (copy.graph.node, *(it.node for it in copy.functions)):
        _fix_nodes(nodes, draw)
    return copy
