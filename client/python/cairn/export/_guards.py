"""What capture assumed of the inputs' sizes, and which of it the graph really depends on."""

import contextlib
import enum
import functools
import inspect
import math
import operator
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import sympy
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx import Node, Proxy
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols

from . import _private_torch, _rewrite, _slicing
from ._axes import VALUE, Inputs, Place, Sizes, size_at
from ._errors import is_users, users_line
from ._private_torch import PythonReferenceAnalysis, python_text, sympy_interp

aten = torch.ops.aten


class Source(enum.Enum):
    """Of a guard. If a condition has several, the first counts."""

    DECLARED = enum.auto()  # A range in dynamic_shapes.
    BRANCH = enum.auto()  # Python looked at a size.
    FOREGONE = enum.auto()  # So too, but PyTorch answered from what it assumed, and left no guard.
    SLICE = enum.auto()  # The shape rule of a slice whose bounds vary.
    SHAPE_RULE = enum.auto()
    BEND = enum.auto()  # No assumption, but a place to test: where a min() or max() changes sides.
    TEST = enum.auto()  # cairn made it from what its tests showed.


@dataclass(frozen=True)
class Guard:
    """A condition on sizes, outside of which the graph may be wrong."""

    condition: sympy.Basic
    places: dict[sympy.Symbol, Place] = field(compare=False)
    source: Source = field(compare=False)
    origin: str = field(default="", compare=False)  # Such as the line of the branch.

    @property
    def is_branch(self) -> bool:
        return self.source in (Source.BRANCH, Source.FOREGONE)

    @functools.cached_property
    def key(self) -> str:
        """The condition in Python. Unlike its symbols, this is the same in every capture."""
        return python_text(self.condition, lambda it: f"sizes[{self.places[it]}]")

    @functools.cached_property
    def evaluate(self) -> Callable[[Sizes], Any]:
        scope = {"math": math, "torch": torch}
        return cast(Callable[[Sizes], Any], eval(f"lambda sizes: {self.key}", scope))

    def holds(self, sizes: Sizes) -> bool:
        try:
            return bool(self.evaluate(sizes))
        except (ZeroDivisionError, ValueError):
            return False

    def text(self, inputs: Inputs) -> str:
        return python_text(self.condition, lambda it: inputs.spell(self.places[it]))

    def describe(self, inputs: Inputs) -> str:
        return self.text(inputs) + (f" ({self.origin})" if self.origin else "")


def _symbol(place: Place) -> sympy.Symbol:
    return sympy.Symbol(f"size{place}", integer=True)


def guard_on(
    places: Sequence[Place], condition: Callable[..., sympy.Basic], source: Source, origin: str = ""
) -> Guard:
    symbols = {_symbol(place): place for place in places}
    return Guard(condition(*symbols), symbols, source, origin)


def unless_at(sizes: Sizes, origin: str) -> Guard:
    """Excludes that the axes have all of these sizes."""

    def condition(*symbols: sympy.Symbol) -> sympy.Basic:
        return sympy.Or(*map(sympy.Ne, symbols, sizes.values()))

    return guard_on(list(sizes), condition, Source.TEST, origin)


def either(guards: Sequence[Guard], origin: str) -> Guard:
    """They may be from different captures."""
    places = {_symbol(place): place for it in guards for place in it.places.values()}
    ways = (it.condition.xreplace({k: _symbol(at) for k, at in it.places.items()}) for it in guards)
    return Guard(sympy.Or(*ways), places, Source.TEST, origin)


def declared_guards(inputs: Inputs) -> list[Guard]:
    guards = []
    for place, axis in inputs.axes.items():
        for bound, relation in ((axis.least, sympy.Le), (axis.most, sympy.Ge)):
            if bound is not None and (relation is sympy.Ge or bound > 1):
                condition = functools.partial(relation, bound)
                guards.append(guard_on([place], condition, Source.DECLARED, "dynamic_shapes"))
    return guards


class GuardLog:
    """Hears of every guard. PyTorch's own records lose some, and do not say what made them."""

    def __init__(self) -> None:
        self._heard: list[tuple[ShapeEnv, sympy.Basic, Source, str]] = []
        self._places: dict[tuple[int, sympy.Symbol], Place] = {}

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            _private_torch.hearing_guards(self._hear_guard),
            _private_torch.hearing_answers(self._hear_answer),
        ):
            yield

    def _hear_guard(self, env: ShapeEnv, condition: sympy.Basic) -> None:
        if _slicing.is_guessing():
            self._heard.append((env, condition, Source.SLICE, ""))
        else:
            origin = _branching_line(_private_torch.LAYERS_FILES)
            source = Source.BRANCH if origin else Source.SHAPE_RULE
            self._heard.append((env, condition, source, origin))

    def _hear_answer(self, env: ShapeEnv, condition: Callable[[], sympy.Basic]) -> None:
        if origin := _branching_line():
            self._heard.append((env, condition(), Source.FOREGONE, origin))

    def identify(self, inputs: Inputs, traced: Sequence[Any]) -> None:
        """`traced` are the symbolic stand-ins for the graph's inputs."""
        by_leaf = dict(zip(inputs.fed(), traced, strict=True))
        for place in inputs.axes:
            size = size_at(by_leaf[place[0]], place[1])
            if isinstance(size, torch.SymInt):
                symbol = _private_torch.first_symbol(size)
                self._places.setdefault((id(size.node.shape_env), symbol), place)

    def guards(self, inputs: Inputs) -> list[Guard]:
        """Those on the inputs' sizes alone. Conditions on data stay in the graph as assertions."""
        by_text: dict[str, Guard] = {}
        for env, condition, source, origin in self._heard:
            symbols = condition.free_symbols
            if symbols and all((id(env), symbol) in self._places for symbol in symbols):
                places = {it: self._places[id(env), it] for it in symbols}
                guard = Guard(condition, places, source, origin)
                known = by_text.setdefault(guard.text(inputs), guard)
                if source.value < known.source.value:
                    by_text[guard.text(inputs)] = guard
        return list(by_text.values())

    def bends(self, inputs: Inputs, sizes: Iterable[sympy.Expr]) -> list[Guard]:
        """For each min() and max() in these sizes, that no other of its arguments decides it."""
        places = {symbol: place for (_, symbol), place in self._places.items()}
        example, found = inputs.sizes(), []
        for bend in _private_torch.minima_and_maxima(dict.fromkeys(sizes)):
            if bend.free_symbols <= places.keys():
                own = {it: places[it] for it in bend.free_symbols}
                sides = {
                    relation: [
                        Guard(relation(bend, it, evaluate=False), own, Source.BEND)
                        for it in bend.args
                    ]
                    for relation in (sympy.Eq, sympy.Ne)
                }
                winning = [it for it in sides[sympy.Eq] if it.holds(example)]
                found += [it for it in sides[sympy.Ne] if it.holds(example)]
                found += winning if len(winning) > 1 else []
        return list(dict.fromkeys(found))


def _branching_line(*also: str) -> str:
    """The user's line, if it is their code that asks, or that of the files in `also`."""
    frame = inspect.currentframe()
    while frame is not None:
        name = frame.f_code.co_filename
        if name != __file__ and not _private_torch.only_passes_guards_on(name):
            if name.startswith(_private_torch.DYNAMOS_FILES):
                frames = _private_torch.dynamos_stack()
            elif is_users(name) or name.startswith(also):
                frames = traceback.extract_stack(frame)
            else:
                return ""
            return users_line(frames) or "a Python branch"
        frame = frame.f_back
    return ""


def input_nodes(program: ExportedProgram) -> list[Node]:
    nodes = program.graph.find_nodes(op="placeholder")
    return [
        node
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind is InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
    ]


def _is_of_input_sizes(node: Any) -> bool:
    if not isinstance(node, Node):
        return True
    if node.op == "placeholder":
        return not free_unbacked_symbols(node.meta["val"])
    is_size = node.target is aten.sym_size.int or _rewrite.operator_name(node.target) is None
    return is_size and all(map(_is_of_input_sizes, node.all_input_nodes))


def _is_inherited_minimum(test: Any) -> bool:
    """A size from data that must equal an input's is also asserted to be no 0 or 1, as that is."""
    if test.target is not operator.ge or test.args[1] != 2:
        return False
    return any(
        user.target is operator.eq
        and any(map(_is_of_input_sizes, user.all_input_nodes))
        and any(it.target is aten._assert_scalar.default for it in user.users)
        for user in test.args[0].users
    )


def _erase(node: Node) -> None:
    sources = node.all_input_nodes
    node.graph.erase_node(node)
    for source in sources:
        if (
            source.op == "call_function"
            and not source.users
            and not _private_torch.is_erased(source)
        ):
            _erase(source)


def remove_guards(program: ExportedProgram) -> None:
    for node in _rewrite.calls(program.graph_module):
        if node.target is aten._assert_scalar.default:
            if _is_of_input_sizes(node.args[0]) or _is_inherited_minimum(node.args[0]):
                _erase(node)
        elif node.target is aten._assert_tensor_metadata.default:
            node.graph.erase_node(node)
    for module in _rewrite.graph_modules(program.graph_module):
        module.recompile()
    of_inputs = [it for it in program.range_constraints if not free_unbacked_symbols(it)]
    _private_torch.forget_guards(program, of_inputs)


class _Arithmetic(PythonReferenceAnalysis):
    """Adds what PyTorch's cannot record."""

    @staticmethod
    def int_truediv(a: Any, b: Any) -> Any:
        return a / b

    @staticmethod
    def trunc_to_int(x: Any, dtype: Any) -> Any:
        return x.tracer.create_proxy("call_function", math.trunc, (x,), {})


def enforce(program: ExportedProgram, inputs: Inputs, guards: Sequence[Guard]) -> None:
    """Adds an assertion for each guard, ahead of all other calls."""
    graph = program.graph
    nodes = dict(zip(inputs.fed(), input_nodes(program), strict=True))
    first = next(node for node in graph.nodes if node.op != "placeholder")
    tracer = torch.fx.proxy.GraphAppendingTracer(graph)

    @functools.cache
    def size(leaf: int, axis: int) -> Any:
        if axis == VALUE:
            return nodes[leaf]
        return graph.call_function(aten.sym_size.int, (nodes[leaf], axis))

    with _rewrite.adding_nodes(program.graph_module), graph.inserting_before(first):
        for guard in guards:
            sizes = {it: Proxy(size(*place), tracer) for it, place in guard.places.items()}
            test = sympy_interp(_Arithmetic, sizes, guard.condition).node
            if isinstance(test.meta["val"], bool):  # The inputs' declared shapes say it already.
                _erase(test)
                size.cache_clear()
                continue
            message = f"the model was captured only for {guard.describe(inputs)}"
            graph.call_function(aten._assert_scalar.default, (test, message))
