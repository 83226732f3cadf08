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

from .. import _rewrite
from .._calling.axes import VALUE, Inputs, Place, Sizes, size_at
from .._errors import REQUIREMENT, FixedAxisError, is_users, users_line
from .._pytorch import private_torch, slicing
from .._pytorch.private_torch import python_text
from . import wording

aten = torch.ops.aten


class Source(enum.Enum):
    """Where a guard comes from. If a condition has several sources, the first of these counts."""

    DECLARED = enum.auto()  # A range in dynamic_shapes.
    BRANCH = enum.auto()  # Python looked at a size.
    FOREGONE = enum.auto()  # As BRANCH, but PyTorch had assumed the answer, and left no guard.
    SLICE = enum.auto()  # The shape rule of a slice whose bounds vary.
    SHAPE_RULE = enum.auto()  # PyTorch's rule for the shape of another operator's result.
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

    @property
    def fixes_a_length(self) -> bool:
        """Whether it says that a number of frames or of parts is one number, as a loop does."""
        sides = self.condition.args if isinstance(self.condition, sympy.Eq) else ()
        return any(it.is_Integer and it > 0 for it in sides) and "%" not in self.key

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
        places = sorted(set(self.places.values()))
        return wording.describe(self.text(inputs), self.holds, places, inputs, self.origin)


def _symbol(place: Place) -> sympy.Symbol:
    return sympy.Symbol(f"size{place}", integer=True)


def guard_on(
    places: Sequence[Place], condition: Callable[..., sympy.Basic], source: Source, origin: str = ""
) -> Guard:
    symbols = {_symbol(place): place for place in places}
    return Guard(condition(*symbols), symbols, source, origin)


def unless_at(sizes: Sizes, origin: str) -> Guard:
    """A guard that holds unless the axes have all of these sizes."""

    def condition(*symbols: sympy.Symbol) -> sympy.Basic:
        return sympy.Or(*map(sympy.Ne, symbols, sizes.values()))

    return guard_on(list(sizes), condition, Source.TEST, origin)


def either(guards: Sequence[Guard], origin: str) -> Guard:
    """A guard that holds if any of these does. They may be from different captures."""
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
    """Notes each guard as PyTorch makes it. Its own records lose some, and give no cause."""

    def __init__(self) -> None:
        self._axes_must_vary = False
        self._heard: list[tuple[ShapeEnv, sympy.Basic, Source, str]] = []
        self._places: dict[tuple[int, sympy.Symbol], Place] = {}
        self._fixed_axis: FixedAxisError | None = None

    @contextlib.contextmanager
    def refusing_fixed_axes(self) -> Iterator[None]:
        """Raises FixedAxisError as soon as a guard fixes an axis.

        Waiting for the end could take minutes, if a loop is being unrolled.
        """
        self._axes_must_vary = True
        try:
            yield
        finally:
            self._axes_must_vary = False
            if self._fixed_axis:  # The module or PyTorch may have caught it.
                raise self._fixed_axis

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with (
            private_torch.hearing_guards(self._hear_guard),
            private_torch.hearing_answers(self._hear_answer),
        ):
            yield

    def _hear_guard(self, env: ShapeEnv, condition: sympy.Basic) -> None:
        if self._axes_must_vary and _fixes_an_axis(condition):
            line = users_line(traceback.extract_stack())
            self._fixed_axis = self._fixed_axis or FixedAxisError(line)
            raise self._fixed_axis
        if slicing.is_guessing():
            self._heard.append((env, condition, Source.SLICE, ""))
        else:
            origin = branching_line(private_torch.LAYERS_FILES)
            source = Source.BRANCH if origin else Source.SHAPE_RULE
            self._heard.append((env, condition, source, origin))

    def _hear_answer(self, env: ShapeEnv, condition: Callable[[], sympy.Basic]) -> None:
        if origin := branching_line():
            self._heard.append((env, condition(), Source.FOREGONE, origin))

    def identify(self, inputs: Inputs, traced: Sequence[Any]) -> None:
        """Learns which symbol is which axis. `traced` stand in for the inputs."""
        by_leaf = dict(zip(inputs.fed(), traced, strict=True))
        for place in inputs.varying():
            size = size_at(by_leaf[place[0]], place[1])
            if isinstance(size, torch.SymInt):
                symbol = private_torch.first_symbol(size)
                self._places.setdefault((id(size.node.shape_env), symbol), place)

    def guards(self, inputs: Inputs) -> list[Guard]:
        """The guards on the inputs' sizes alone. Conditions on data stay in the graph."""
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
        """Guards that end where a min() or max() in these sizes switches to another argument."""
        places = {symbol: place for (_, symbol), place in self._places.items()}
        example, found = inputs.sizes(), []
        for bend in private_torch.minima_and_maxima(dict.fromkeys(sizes)):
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


def _fixes_an_axis(condition: sympy.Basic) -> bool:
    if not isinstance(condition, sympy.Eq) or len(condition.free_symbols) != 1:
        return False
    is_linear = not condition.atoms(
        sympy.Function, sympy.Pow, sympy.Float
    ) and not private_torch.minima_and_maxima([condition])
    return is_linear and not free_unbacked_symbols(condition)


def branching_line(*also: str) -> str:
    """The user's line that asks about a size, or nothing if it is an operator that asks.

    Code in the files `also` counts as asking for the user.
    """
    frame = inspect.currentframe()
    while frame is not None:
        name = frame.f_code.co_filename
        if name != __file__ and not private_torch.only_passes_guards_on(name):
            if name.startswith(private_torch.DYNAMOS_FILES):
                frames = private_torch.dynamos_stack()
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
    """Whether it asserts a least size for data only because that must equal an input's size."""
    if test.target is not operator.ge or not isinstance(test.args[1], int) or test.args[1] < 2:
        return False
    return any(
        user.target is operator.eq
        and any(map(_is_of_input_sizes, user.all_input_nodes))
        and any(it.target is aten._assert_scalar.default for it in user.users)
        for user in test.args[0].users
    )


def _says_no_size_is_negative(test: Any) -> bool:
    is_of_size = (
        test.target is operator.ge and getattr(test.args[0], "target", 0) is aten.sym_size.int
    )
    return is_of_size and test.args[1] == 0


def _erase(node: Node) -> None:
    sources = node.all_input_nodes
    node.graph.erase_node(node)
    for source in sources:
        if (
            source.op == "call_function"
            and not source.users
            and not private_torch.is_erased(source)
        ):
            _erase(source)


def _traced_sizes(program: ExportedProgram, inputs: Inputs) -> dict[Place, Any]:
    """The size of each axis as capture recorded it: a SymInt, or a number if it is fixed."""
    nodes = dict(zip(inputs.fed(), input_nodes(program), strict=True))
    return {
        at: size_at(nodes[at[0]].meta["val"], at[1]) if at[0] in nodes else size
        for at, size in inputs.sizes().items()
    }


def varying_axes(program: ExportedProgram, inputs: Inputs) -> dict[Place, str]:
    """The axes that were to vary and do so in the program, each with its symbol or formula."""
    sizes = _traced_sizes(program, inputs)
    return {
        at: str(size.node.expr)
        for at in inputs.varying()
        if isinstance(size := sizes[at], torch.SymInt) and size.node.expr.free_symbols
    }


def shape_guards(program: ExportedProgram, inputs: Inputs) -> list[Guard]:
    """What the program's input shapes say: that an axis is fixed, or follows from others."""
    sizes = {at: sympy.sympify(size) for at, size in _traced_sizes(program, inputs).items()}
    firsts = {size: at for at, size in reversed(sizes.items()) if size.is_Symbol}
    guards = []
    for at, size in sizes.items():
        if firsts.get(size) != at and size.free_symbols <= firsts.keys():
            places = {_symbol(at): at} | {it: firsts[it] for it in size.free_symbols}
            condition = sympy.Eq(_symbol(at), size, evaluate=False)
            guards.append(Guard(condition, places, Source.TEST))
    return guards


def remove_guards(program: ExportedProgram) -> None:
    for node in _rewrite.calls(program.graph_module):
        if node.target is aten._assert_scalar.default:
            test = node.args[0]
            if (
                _is_of_input_sizes(test)
                or _is_inherited_minimum(test)
                or _says_no_size_is_negative(test)
            ):
                _erase(node)
        elif node.target is aten._assert_tensor_metadata.default:
            node.graph.erase_node(node)
    for module in _rewrite.graph_modules(program.graph_module):
        module.recompile()
    of_inputs = [it for it in program.range_constraints if not free_unbacked_symbols(it)]
    private_torch.forget_guards(program, of_inputs)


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
            if any(inputs.axes[it].is_fixed for it in guard.places.values()):
                continue  # Only a branch has such an axis, and its condition stands for this guard.
            sizes = {it: Proxy(size(*place), tracer) for it, place in guard.places.items()}
            test = private_torch.record_formula(guard.condition, sizes).node
            if isinstance(test.meta["val"], bool):  # The inputs' declared shapes say it already.
                _erase(test)
                size.cache_clear()
                continue
            message = REQUIREMENT + guard.describe(inputs)
            graph.call_function(aten._assert_scalar.default, (test, message))
