"""Tells whether two captures of one module, at different sizes, compute their values alike.

Tests on random inputs show whether they move data alike. They may not show a mask that hides
nothing on those inputs, or a clamp that they do not reach.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .. import _rewrite
from .._pytorch.private_torch import HigherOrderOperator

aten = torch.ops.aten
_MOVING = {
    *(aten.alias, aten.clone, aten.contiguous, aten.detach, aten.expand, aten.reshape),
    *(aten.slice, aten.squeeze, aten.unsqueeze, aten.view),
}
_SIZE = object()  # It may be a node in one capture, and a number in the other.


@dataclass(eq=False)
class Outline:
    """One call of a graph. It is a copy, which later changes to the graph do not touch."""

    target: Any
    arguments: list[Any]


def outline_of(module: GraphModule, is_root: bool = True) -> Outline:
    made: dict[Node, Any] = {}
    for node in module.graph.nodes:
        keywords = [it for _, it in sorted(node.kwargs.items()) if not isinstance(it, bool)]
        given: Any = torch.fx.map_arg([list(node.args), keywords], made.__getitem__)
        if isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int):
            made[node] = _SIZE
        elif node.op == "get_attr":
            inner = getattr(module, node.target)
            made[node] = outline_of(inner, False) if isinstance(inner, GraphModule) else None
        elif node.op == "placeholder":
            made[node] = Outline(node.name if is_root else None, [])
        elif getattr(node.target, "overloadpacket", None) in _MOVING:
            made[node] = given[0][0]
        elif isinstance(node.target, HigherOrderOperator):
            made[node] = Outline(node.target, [it for it in given[0] if it is not _SIZE])
        else:
            made[node] = Outline(node.target, list(given))
    effects = [it for it in module.graph.nodes if it.op == "output" or _rewrite.writes(it)]
    return Outline(None, [made[it] for it in effects])


def are_alike(first: Outline, second: Outline) -> bool:
    """Whether both compute alike. A flag such as is_causal may differ, as any test shows that."""
    waiting: list[tuple[Any, Any]] = [(first, second)]
    seen: set[tuple[int, int]] = set()
    while waiting:
        a, b = waiting.pop()
        if isinstance(a, Outline) and isinstance(b, Outline):
            if (id(a), id(b)) not in seen:
                seen.add((id(a), id(b)))
                waiting += [(a.target, b.target), (a.arguments, b.arguments)]
        elif isinstance(a, list | tuple) and isinstance(b, list | tuple):
            # Arguments that have their default are left out at the end.
            if any(
                not isinstance(it, bool | None) and it != 0 for it in [*a[len(b) :], *b[len(a) :]]
            ):
                return False
            waiting += zip(a, b, strict=False)
        elif _SIZE in (a, b):
            if isinstance(a, Outline) or isinstance(b, Outline):
                return False
        elif not (isinstance(a, bool) and isinstance(b, bool)) and a != b:
            return False
    return True
