"""Turns the marked pass of a Python loop into one call with a body.

The marks are operators without a kernel, so the graph stays flat while PyTorch works on it.
worker/export/converters/counted_loop.cc converts the call.
"""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

from .. import _rewrite
from .._errors import LoopError
from .._pytorch.private_torch import HigherOrderOperator

aten = torch.ops.aten
UNKNOWN = -1  # In a shape: a size that differs from pass to pass.
_LAST_VALUE = -1  # In place of an axis to join along.
_library = torch.library.Library("cairn_loop", "DEF")  # type: ignore[no-untyped-call]


def _mark(schema: str, result: Callable[..., Tensor]) -> Any:
    name = _library.define(schema + " -> Tensor")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"cairn_loop::{name}", result, lib=_library)
    return getattr(torch.ops.cairn_loop, name).default


def _shaped(mark: Tensor, like: Tensor, shape: Sequence[Any], *_: Any) -> Tensor:
    context = torch.library.get_ctx()
    known = [isinstance(it, torch.SymInt) or it != UNKNOWN for it in shape]
    return like.new_empty(
        [n if k else context.new_dynamic_size() for n, k in zip(shape, known, strict=True)]
    )


def _index(like: Tensor, *_: Any) -> Tensor:
    return like.new_empty((), dtype=torch.int64)


# Gives the number of the pass.
begin = _mark("begin(Tensor like, SymInt first, SymInt end, str line)", _index)
# Gives what the pass before left in that slot, which at first is `start`.
carried = _mark("carried(Tensor index, Tensor start, SymInt[] shape, int slot)", _shaped)
# `left` has a value for each slot.
end = _mark("end(Tensor index, Tensor[] left)", _index)
# These give a value of the last pass, and the values of all passes stacked or concatenated.
last = _mark("last(Tensor ended, Tensor value, SymInt[] shape)", _shaped)
joined = _mark("joined(Tensor ended, Tensor value, SymInt[] shape, int axis, bool stack)", _shaped)


class _CountedLoop(HigherOrderOperator):
    def __call__(
        self, body: Any, first: int, stop: int, slots: int, axes: list[int], *operands: Any
    ) -> tuple[Tensor, ...]:
        state, passes = operands[:slots], []
        for number in range(first, stop):
            results = body(torch.tensor(number), *state, *operands[slots:])
            state = results[:slots]
            passes.append(results[slots:])
        return tuple(
            values[-1] if axis == _LAST_VALUE else torch.cat(values, axis)
            for axis, values in zip(axes, zip(*passes, strict=True), strict=True)
        )


_counted_loop = _CountedLoop("counted_loop")  # type: ignore[no-untyped-call]


def is_mark(name: str) -> bool:
    return name.startswith("cairn_loop::")


def roll(program: ExportedProgram) -> None:
    """Raises LoopError if something that a pass computes leaves the loop without a mark."""
    for module in _rewrite.graph_modules(program.graph_module):
        graph = module.graph
        # The copies that put a mark into a tensor which the loop writes to.
        for copy in graph.find_nodes(op="call_function", target=aten.copy.default):
            if copy.args[1].target in (carried, last):
                copy.replace_all_uses_with(copy.args[1])
                graph.erase_node(copy)
        for index in graph.find_nodes(op="call_function", target=begin):
            _roll(module, index)
        module.recompile()
    outputs = program.graph.output_node().args[0]
    for spec, output in zip(program.graph_signature.output_specs, outputs, strict=True):
        if isinstance(output, Node):
            spec.arg = dataclasses.replace(spec.arg, name=output.name)


def _is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def _body_and_exits(graph: Graph, index: Node) -> tuple[list[Node], list[Node]]:
    """What does not depend on the pass is computed once, outside, unless it is random."""
    ending = next((it for it in index.users if it.target is end), None)
    body, exits = {index: None}, []
    for node in graph.nodes:
        is_within = ending is not None and index < node < ending
        if node.target in (last, joined) and node.args[0] is ending:
            exits.append(node)
        elif (is_within and _is_random(node)) or not body.keys().isdisjoint(node.all_input_nodes):
            body[node] = None
            is_late = ending is not None and node > ending
            if node.op == "output" or (is_late and isinstance(node.meta.get("val"), Tensor)):
                raise LoopError(
                    str(index.args[3]), "it leaves early, or its index is used after it"
                )
    return list(body), exits


def _bounds(node: Any, index: Node) -> bool:
    """Whether it asserts that the index is within the loop's range, which only capture needs."""
    if node.target is not aten._assert_scalar.default or len(node.args[0].args) != 2:
        return False
    test, (number, bound) = node.args[0], node.args[0].args
    is_bound = (test.target, bound) in ((operator.ge, index.args[1]), (operator.lt, index.args[2]))
    return is_bound and number in index.users


def _roll(module: GraphModule, index: Node) -> None:
    graph = module.graph
    body, exits = _body_and_exits(graph, index)
    if exits:
        ending: Any = exits[0].args[0]
        slots: list[Any] = [it for it in index.users if it.target is carried]
        slots.sort(key=lambda it: it.args[3])
        calls = [it for it in body if it not in (index, ending, *slots) and not _bounds(it, index)]
        results = [*(ending.args[1][it.args[3]] for it in slots), *(it.args[1] for it in exits)]
        used = [*(source for it in calls for source in it.all_input_nodes), *results]
        outer = [it for it in dict.fromkeys(used) if it not in body]
        name = f"body_of_{index.name}"
        module.add_module(name, _function([index, *slots, *outer], calls, results, exits))
        axes = [_LAST_VALUE if it.target is last else it.args[3] for it in exits]
        operands = (*(it.args[1] for it in slots), *outer)
        with graph.inserting_before(ending):
            arguments = (graph.get_attr(name), *index.args[1:3], len(slots), axes, *operands)
            loop = graph.call_function(_counted_loop, arguments)
            loop.meta = _origin(index) | {"val": tuple(it.meta["val"] for it in exits)}
            for place, node in enumerate(exits):
                result = graph.call_function(operator.getitem, (loop, place))
                result.meta = node.meta
                node.replace_all_uses_with(result)
    for node in reversed([*body, *exits]):
        graph.erase_node(node)


def _origin(node: Node) -> dict[str, Any]:
    return {key: node.meta[key] for key in ("stack_trace", "nn_module_stack") if key in node.meta}


def _function(
    inputs: list[Node], calls: list[Node], results: list[Node], exits: list[Node]
) -> GraphModule:
    """The last results are those of the exits."""
    graph, copies = Graph(), dict[Node, Node]()
    for node in inputs:
        copies[node] = graph.placeholder(node.name)
        copies[node].meta["val"] = node.meta["val"]
    for node in calls:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    outputs = [copies[it] for it in results]
    for place, node in enumerate(exits, len(results) - len(exits)):
        if node.target is joined and node.args[4]:
            value = outputs[place].meta["val"].unsqueeze(node.args[3])
            outputs[place] = graph.call_function(
                aten.unsqueeze.default, (outputs[place], node.args[3])
            )
            outputs[place].meta = _origin(node) | {"val": value}
    graph.output(tuple(outputs))
    return GraphModule(torch.nn.Module(), graph)
