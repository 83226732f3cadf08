"""The sizes that capture recorded for the values inside a graph.

The converter and ONNX Runtime simplify by them: a slice whose result is as long as its argument is
left out. But PyTorch worked them out under all its guards, and with no size of 0 or 1 in mind. So
wherever a graph is tested, its recorded sizes are too, and those that do not hold are forgotten.
"""

import collections
import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import sympy
import torch
from torch import SymInt, Tensor
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .. import _rewrite
from .._calling import running
from .._calling.axes import VALUE, Place, Sizes
from .._errors import REQUIREMENT, CaptureError, users_line_in_text
from .._pytorch import private_torch

aten = torch.ops.aten
_SQUEEZES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
_FEW_ELEMENTS = 2**27
# A node, the place of a value among its results, and an axis of that value or VALUE.
Spot = tuple[Node, int, int]


def _results(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _sizes(value: Any) -> dict[int, Any]:
    if isinstance(value, Tensor):
        return dict(enumerate(value.shape))
    return {VALUE: value} if isinstance(value, SymInt) or type(value) is int else {}


def expressions(program: ExportedProgram) -> Iterator[sympy.Expr]:
    for node in _rewrite.calls(program.graph_module):
        for value in _results(node.meta.get("val")):
            yield from (it.node.expr for it in _sizes(value).values() if isinstance(it, SymInt))


def _assert_not_one(squeeze: Node, axis: int) -> None:
    """Asserts in the graph that the axis is not 1, as no test is sure to hit that in the data."""
    graph, line = squeeze.graph, users_line_in_text(squeeze.meta.get("stack_trace", ""))
    message = (
        f"{REQUIREMENT}data for which the squeeze within {line} has no axis of size 1 to remove"
    )
    assert graph.owning_module is not None
    with _rewrite.adding_nodes(graph.owning_module), graph.inserting_before(squeeze):
        size = graph.call_function(aten.sym_size.int, (squeeze.args[0], axis))
        test = graph.call_function(operator.ne, (size, 1))
        if not isinstance(test.meta["val"], bool):
            graph.call_function(aten._assert_scalar.default, (test, message))


def settle_squeezes(program: ExportedProgram) -> None:
    """Has each squeeze name the axes that it removed, since in ONNX a rank cannot vary.

    A graph that depends on losing another axis, where that happens to be 1, then fails its tests.
    """
    for node in _rewrite.calls(program.graph_module):
        if node.target in _SQUEEZES and (shape := node.all_input_nodes[0].meta["val"].shape):
            given = _results(node.args[1]) if len(node.args) > 1 else range(len(shape))
            fixed = [it for it in given if not isinstance(shape[it], SymInt)]
            for axis in given:
                if free_unbacked_symbols(shape[axis]):
                    _assert_not_one(node, axis % len(shape))
            removed = len(shape) - node.meta["val"].dim()
            if len(fixed) < len(given) and removed == sum(shape[it] == 1 for it in fixed):
                node.target, node.args = aten.squeeze.dims, (node.args[0], fixed)
    for module in _rewrite.graph_modules(program.graph_module):
        module.recompile()


@functools.lru_cache(maxsize=4096)
def _formula(size: sympy.Expr) -> Callable[[dict[str, int]], Any]:
    source = private_torch.python_text(size, lambda it: f"symbols[{it.name!r}]")
    formula: Callable[[dict[str, int]], Any] = eval(
        f"lambda symbols: {source}", {"math": math, "torch": torch}
    )
    return formula


def lightness(program: ExportedProgram, shared: dict[Place, str]) -> Callable[[Sizes], bool]:
    """Gives a function that tells whether the graph needs little memory at some input sizes."""
    shapes: collections.Counter[tuple[Any, ...]] = collections.Counter()
    for node in _rewrite.calls(program.graph_module):
        results = _results(node.meta.get("val"))
        found = [tuple(it.shape) for it in results if isinstance(it, Tensor)]
        if "scaled_dot_product" in str(node.target):  # Its scores are no value of the graph.
            query, key = (cast(Node, it).meta["val"].shape for it in node.args[:2])
            found.append((*query[:-1], key[-2]))
        shapes.update(tuple(map(sympy.sympify, shape)) for shape in found)

    def is_light(sizes: Sizes) -> bool:
        symbols = {name: sizes[place] for place, name in shared.items()}
        try:
            counts = (n * math.prod(_formula(it)(symbols) for it in s) for s, n in shapes.items())
            return bool(sum(counts) <= _FEW_ELEMENTS)
        except (KeyError, ZeroDivisionError, ValueError):  # Such as a size from the data.
            return False

    return is_light


class SizeChecker(running.Interpreter):
    """Runs a graph once, and adds to `wrong` each size that is not as it was recorded."""

    def __init__(
        self, module: GraphModule, wrong: set[Spot], symbols: dict[str, int] | None = None
    ) -> None:
        super().__init__(module)
        self._wrong, self._symbols = wrong, {} if symbols is None else symbols

    def get_attr(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        found = super().get_attr(target, args, kwargs)
        # An associative scan calls its function on many rows at once.
        if not isinstance(found, GraphModule) or target.startswith("associative_scan"):
            return found
        return lambda *given: SizeChecker(found, self._wrong, self._symbols).run(*given)

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        recorded = n.meta.get("val")
        if n.op == "placeholder":
            self._learn_symbols(recorded, result)
        elif n.op == "call_function" and recorded is not None:
            if len(_results(recorded)) != len(_results(result)):
                raise CaptureError(f"{n.name} has another number of parts than in the example")
            for place, pair in enumerate(zip(_results(recorded), _results(result), strict=True)):
                self._wrong |= {(n, place, axis) for axis in self._wrong_axes(n, *pair)}
        return result

    def _learn_symbols(self, recorded: Any, value: Any) -> None:
        for size, real in zip(_sizes(recorded).values(), _sizes(value).values(), strict=False):
            if isinstance(size, SymInt) and size.node.expr.is_Symbol and type(real) is int:
                self._symbols.setdefault(size.node.expr.name, real)

    def _wrong_axes(self, node: Node, recorded: Any, value: Any) -> Iterator[int]:
        sizes, real = _sizes(recorded), _sizes(value)
        if isinstance(recorded, Tensor) and isinstance(value, Tensor) and len(sizes) != len(real):
            raise CaptureError(f"{node.name} has other axes than in the example")
        for axis in sizes.keys() & real.keys():
            if type(real[axis]) is int and not self._is_right(sizes[axis], real[axis]):
                yield axis

    def _is_right(self, size: Any, real: int) -> bool:
        if not isinstance(size, SymInt):
            return bool(size == real)
        if free_unbacked_symbols(size):  # It comes from the data, and assertions stand for it.
            return True
        try:
            return bool(_formula(size.node.expr)(self._symbols) == real)
        except (KeyError, ZeroDivisionError, ValueError):
            return False


def occur_in(wrong: set[Spot], conditions: Sequence[sympy.Basic]) -> bool:
    """Whether one of these sizes is a part of one of the conditions."""
    sizes = (_sizes(_results(node.meta["val"])[place])[axis] for node, place, axis in wrong)
    parts = {it.node.expr for it in sizes if isinstance(it, SymInt) and it.node.expr.free_symbols}
    return any(condition.has(part) for condition in conditions for part in parts)


def forget(program: ExportedProgram, wrong: set[Spot]) -> None:
    """Gives each of these sizes a symbol of its own, of which nothing is known."""
    if not wrong:
        return
    mode = private_torch.fake_mode_of(program)
    for node in _rewrite.calls(program.graph_module):
        recorded = node.meta.get("val")
        results = _results(recorded)
        for place, value in enumerate(results):
            sizes = _sizes(value)
            unknown = [axis for axis in sizes if (node, place, axis) in wrong]
            if not unknown:
                continue
            sizes |= {axis: private_torch.unknown_size(mode) for axis in unknown}
            is_number = VALUE in sizes
            results[place] = sizes[VALUE] if is_number else _resized(mode, value, sizes)
            node.meta["val"] = results if isinstance(recorded, list | tuple) else results[0]


def _resized(mode: Any, like: Tensor, sizes: dict[int, Any]) -> Tensor:
    """Keeps the order of the axes in memory, which as_strided and resampling depend on."""
    with mode, mode.shape_env.suppress_guards():
        hints = [it.node.hint if isinstance(it, SymInt) else it for it in like.stride()]
        order = sorted(sizes, key=lambda axis: -(hints[axis] or 0))
        strides: list[Any] = list(like.stride())
        dense, old_dense, has_gaps = 1, 1, False
        for axis in reversed(order):
            has_gaps |= str(like.shape[axis]) != "1" and str(strides[axis]) != str(old_dense)
            strides[axis] = private_torch.unknown_size(mode) if has_gaps else dense
            dense, old_dense = dense * sizes[axis], old_dense * like.shape[axis]
        return torch.empty_strided(
            list(sizes.values()), strides, dtype=like.dtype, device=like.device
        )
