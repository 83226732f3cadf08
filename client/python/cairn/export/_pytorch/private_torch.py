"""Every private name of PyTorch's that this package uses, with the reason.

A new PyTorch may change any of them, so this is the file to look at when one fails.
tests/versions runs them under the oldest and the newest version. Operators such as
`aten._assert_scalar` do not count as private, since they are part of a stored graph.
"""

import contextlib
import copy
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from traceback import StackSummary
from typing import Any
from unittest.mock import patch

import sympy
import torch
import torch._dynamo
import torch._export.serde.serialize
import torch._subclasses.fake_impls
import torch.export._trace
import torch.fx.experimental._config
from torch._export.passes._node_metadata_hook import _node_metadata_hook, _set_node_metadata_hook

# To tell a program that cannot be stored from a fault of ours.
from torch._export.serde.serialize import SerializeError

# The only way to say that an operator without a result must stay in a graph.
from torch._higher_order_ops import effects

# The classes of what graphs call and users name as a dispatcher's keys.
from torch._library.custom_ops import CustomOpDef
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket

# Tensors without data, with which capture runs. Users may give them too.
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.export import ExportedProgram, ModuleCallEntry

# The class of Dim.AUTO and its like, and the only way to say that an int argument varies.
from torch.export.dynamic_shapes import _DimHint as DimHint
from torch.export.dynamic_shapes import _IntWrapper as IntWrapper
from torch.fx import GraphModule, Node
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

# Arguments must be flattened exactly as torch.export does it.
from torch.utils import _pytree as pytree

# The only way to reach the random operators that others, such as an LSTM, call in C++.
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# Guards hold PyTorch's own functions of sizes, which only these can print and evaluate.
from torch.utils._sympy.functions import FloorDiv, Max, Min, Mod, PythonMod
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = [
    "DimHint",
    "FakeTensor",
    "FakeTensorMode",
    "HigherOrderOperator",
    "IntWrapper",
    "OpOverload",
    "SerializeError",
    "TorchDispatchMode",
    "pytree",
    "unset_fake_temporarily",
]

Patch = contextlib.AbstractContextManager[Any]

# Operators. PyTorch has no public way to ask about them.


def registered_name(operator: Any) -> str:
    """As in "aten::add.Tensor" for one overload, and "aten::add" for all."""
    if isinstance(operator, OpOverload):
        return str(operator._name)
    if isinstance(operator, OpOverloadPacket):
        return str(operator._qualified_op_name)
    if isinstance(operator, CustomOpDef):
        return str(operator._qualname)
    return str(operator)


def all_registered_names() -> list[str]:
    return torch._C._dispatch_get_all_op_names()


def schema(operator: OpOverload) -> torch.FunctionSchema:
    return operator._schema


def all_decompositions() -> dict[Any, Callable[..., Any]]:
    """The public table stops at Core ATen, and leaves out many operators beyond it."""
    return torch._decomp.decomposition_table


@contextlib.contextmanager
def composite_kernel(operator: OpOverload, kernel: Callable[..., Any]) -> Iterator[None]:
    """For a while, gives the operator another shape rule. torch.library cannot replace one."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    with patch.dict(operator.py_kernels, {key: kernel}):
        operator._dispatch_cache.clear()
        try:
            yield
        finally:
            operator._dispatch_cache.clear()


def unique_shape_rule() -> Patch:
    """PyTorch 2.11's own gives the indices and the counts of torch.unique the input's type."""
    rule = torch._subclasses.fake_impls._unique

    def corrected(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        values, *others = rule(*args, **kwargs)
        return values, *(it.new_empty(it.shape, dtype=torch.int64) for it in others)

    return patch.object(torch._subclasses.fake_impls, "_unique", corrected)


@contextlib.contextmanager
def keeping_linalg_checks() -> Iterator[None]:
    """PyTorch 2.11 drops the check for a singular matrix as dead code, since it has no result."""
    check = torch.ops.aten._linalg_check_errors.default
    with contextlib.ExitStack() as stack:
        if effects._get_effect(check) is None:
            registration = effects._register_effectful_op(check, effects._EffectType.ORDERED)
            stack.callback(registration.destroy)
        yield


def shape_rule(operator: OpOverload, rule: Callable[..., Any]) -> Patch:
    """`rule` gets PyTorch's own, which may only refuse, and then the operator's arguments."""
    rules = torch._subclasses.fake_impls.op_implementations_dict
    usual = rules.get(operator, torch._subclasses.fake_impls.dyn_shape)

    def replaced(mode: FakeTensorMode, func: Any, *args: Any, **kwargs: Any) -> Any:
        return rule(functools.partial(usual, mode, func), *args, **kwargs)

    return patch.dict(rules, {operator: replaced})


# Guards. PyTorch's records of them lose some, and do not say which line made them.

_TORCH = Path(torch.__file__).parent
# Where PyTorch's Python stands for the module's, and not for an operator's shape rule.
LAYERS_FILES = f"{_TORCH}/nn"
METHODS_FILES = (f"{_TORCH}/_tensor.py", f"{_TORCH}/overrides.py")  # Between a call and a mode.
DYNAMOS_FILES = f"{_TORCH}/_dynamo/variables"
_PLUMBING = (
    __file__,
    f"{Path(__file__).parents[1]}/_symbolic",
    f"{_TORCH}/fx/experimental",
    f"{_TORCH}/__init__.py",
    f"{_TORCH}/utils/_stats.py",
)
_SHAPE_RULES = f"{_TORCH}/fx/experimental/proxy_tensor.py"


def only_passes_guards_on(filename: str) -> bool:
    """Whether the file's frames lie between a condition and the guard that it leaves."""
    return filename.startswith(_PLUMBING) and filename != _SHAPE_RULES


def hearing_guards(hear: Callable[[ShapeEnv, sympy.Basic], None]) -> Patch:
    log_guard = ShapeEnv._log_guard

    def log(env: ShapeEnv, prefix: str, condition: Any, forcing_spec: bool) -> None:
        if "suppressed" not in prefix:
            hear(env, condition)
        log_guard(env, prefix, condition, forcing_spec)

    return patch.object(ShapeEnv, "_log_guard", log)


_RELATIONS = {
    "eq": (sympy.Ne, sympy.Eq),
    "ne": (sympy.Eq, sympy.Ne),
    "lt": (sympy.Ge, sympy.Lt),
    "le": (sympy.Gt, sympy.Le),
    "gt": (sympy.Le, sympy.Gt),
    "ge": (sympy.Lt, sympy.Ge),
}


@contextlib.contextmanager
def hearing_answers(hear: Callable[[ShapeEnv, Callable[[], sympy.Basic]], None]) -> Iterator[None]:
    """Hears of each condition on sizes that becomes a bool without leaving a guard.

    `size == 0` is false as soon as it is written, since PyTorch's symbols are positive. So each
    comparison keeps its two sides. `hear` gets a function that gives the condition which held.
    """
    guard_bool = SymNode.guard_bool

    def remembering(name: str) -> Callable[[SymNode, SymNode], SymNode]:
        compare = getattr(SymNode, name)

        def compared(left: SymNode, right: SymNode) -> SymNode:
            result: SymNode = compare(left, right)
            vars(result)["cairn_question"] = name, left, right
            return result

        return compared

    def condition(node: SymNode, answer: bool) -> sympy.Basic:
        name, left, right = vars(node).get("cairn_question", (None, None, None))
        if name is None or left.is_bool() or not (left.expr - right.expr).free_symbols:
            return node.expr if answer else sympy.Not(node.expr)
        return _RELATIONS[name][answer](left.expr, right.expr, evaluate=False)

    def answered(node: SymNode, file: str, line: int) -> bool:
        env: Any = node.shape_env
        before = len(env.guards), env.num_deferred_runtime_asserts
        answer = guard_bool(node, file, line)
        if before == (len(env.guards), env.num_deferred_runtime_asserts):
            hear(env, functools.partial(condition, node, answer))
        return answer

    with contextlib.ExitStack() as stack:
        for name in _RELATIONS:
            stack.enter_context(patch.object(SymNode, name, remembering(name)))
        stack.enter_context(patch.object(SymNode, "guard_bool", answered))
        yield


def assuming_of_data(
    answer: Callable[[sympy.Basic, dict[sympy.Symbol, int]], bool | None],
) -> Patch:
    """Where PyTorch cannot decide a condition, `answer` may. The graph then asserts that answer.

    It also gets the example's values of the symbols that have one.
    """
    guard_bool = SymNode.guard_bool

    def answered(node: SymNode, file: str, line: int) -> bool:
        try:
            return guard_bool(node, file, line)
        except GuardOnDataDependentSymNode:
            env: Any = node.shape_env
            hints = env.backed_var_to_val if hasattr(env, "backed_var_to_val") else env.var_to_val
            if (outcome := answer(node.expr, hints)) is None:
                raise
        env.guard_or_defer_runtime_assert(node.expr if outcome else sympy.Not(node.expr), "")
        return outcome

    return patch.object(SymNode, "guard_bool", answered)


DIVISIONS = (FloorDiv, Mod, PythonMod)


class _Printer(PythonPrinter):
    def __init__(self, spell: Callable[[sympy.Symbol], str]) -> None:
        super().__init__()
        self._spell = spell

    def _print_Symbol(self, expr: sympy.Symbol) -> str:
        return self._spell(expr)


def python_text(expression: sympy.Basic, spell: Callable[[sympy.Symbol], str]) -> str:
    return str(_Printer(spell).doprint(expression))


def recording_rounding() -> Patch:
    """To assert a condition, PyTorch records its formula as nodes, but fails on these functions."""

    def recording(function: Callable[..., Any]) -> Any:
        return staticmethod(
            lambda x, dtype: x.tracer.create_proxy("call_function", function, (x,), {})
        )

    rules = {
        f"{it.__name__}_to_int": recording(it) for it in (math.trunc, math.ceil, math.floor, round)
    }
    rules["int_truediv"] = staticmethod(lambda a, b: a / b)
    patched: Patch = patch.multiple(PythonReferenceAnalysis, create=True, **rules)
    return patched


def record_formula(formula: sympy.Basic, symbols: dict[sympy.Symbol, Any]) -> Any:
    """`symbols` are proxies, and so is the result."""
    with recording_rounding():
        return sympy_interp(PythonReferenceAnalysis, symbols, formula)


def minima_and_maxima(sizes: Iterable[sympy.Expr]) -> list[sympy.Expr]:
    return sorted({it for size in sizes for it in size.atoms(Min, Max)}, key=str)


def is_never_negative(size: int | torch.SymInt) -> bool:
    """Unlike PyTorch's own reasoning, it does not assume that sizes are at least 2."""
    if not isinstance(size, torch.SymInt):
        return size >= 0
    expression = size.node.expr
    known = {it: size.node.shape_env.var_to_range[it] for it in expression.free_symbols}
    ranges = {k: ValueRanges(1, it.upper) if it.lower == 2 else it for k, it in known.items()}
    return bool(bound_sympy(expression, ranges).lower >= 0)


def first_symbol(size: torch.SymInt) -> sympy.Symbol:
    """The one that guards name. `size.node.expr` has what it was later found to equal."""
    return size.node._expr


def dynamos_stack() -> StackSummary:
    """The user's frames, which Dynamo reads instead of running them."""
    return torch._guards.TracingContext.extract_stack()


def forget_guards(program: ExportedProgram, symbols: list[sympy.Symbol]) -> None:
    """Also lets `symbols` take any size. cairn then adds the guards that it finds to be needed."""
    program._guards_code = []
    program.range_constraints.update(dict.fromkeys(symbols, ValueRanges(0, int_oo)))


def size_oblivious(on: bool) -> Patch:
    """The only setting that keeps an axis of size 0 or 1 dynamic."""
    return torch.fx.experimental._config.patch(backed_size_oblivious=on)  # type: ignore[attr-defined, no-any-return]


# Graphs and programs, which PyTorch does not expect to be changed.


def describing_new_nodes(module: GraphModule) -> Patch:
    """Gives new nodes the shapes and origins that an exported program requires."""
    hook = functools.partial(_node_metadata_hook, metadata={"stack_trace": ""})
    return _set_node_metadata_hook(module, hook)


def fake_mode_of(program: ExportedProgram) -> Any:
    values = [node.meta.get("val") for node in program.graph.nodes]
    return next(it.fake_mode for it in reversed(values) if isinstance(it, FakeTensor))


def unknown_size(mode: FakeTensorMode) -> torch.SymInt:
    """A symbol like those for sizes from the data, but which no node has to account for."""
    assert mode.shape_env is not None
    with mode.shape_env.ignore_fresh_unbacked_symbols():
        size: torch.SymInt = mode.shape_env.create_unbacked_symint()
    mode.shape_env._constrain_range_for_size(size.node.expr)
    return size


def is_erased(node: Node) -> bool:
    return node._erased


def rename(node: Node, name: str) -> None:
    """Unlike an assignment, it keeps the graph's names valid and distinct."""
    node._rename(name)


def saving() -> Patch:
    """Lets torch.export.save store these functions, which PyTorch captures but has left out there.

    It also spares it most of its time: it prints each of the few sizes many times over, and makes a
    canonical copy of the program that it then drops.
    """
    serialize = torch._export.serde.serialize
    printed = functools.lru_cache(maxsize=None, typed=True)(serialize._print_sympy)
    return patch.multiple(
        serialize,
        _SYM_OPS=serialize._SYM_OPS | {math.ceil, math.floor, round, abs, operator.abs},
        _print_sympy=lambda size: printed(size.node.expr if hasattr(size, "node") else size),
        canonicalize=lambda program, *_: program,
    )


def without_example(program: ExportedProgram, call: ModuleCallEntry) -> ExportedProgram:
    """A shallow copy, with `call` for its whole call graph."""
    bare = copy.copy(program)
    bare._example_inputs = None
    bare._module_call_graph = [call]
    return bare


# Capture


@contextlib.contextmanager
def lenient_export() -> Iterator[None]:
    def trust_hint(mask: Any, is_causal: bool | None = None, size: Any = None) -> bool:
        return is_causal is True  # Otherwise PyTorch reads the mask, only to choose a kernel.

    with (
        patch.object(torch.nn.modules.transformer, "_detect_is_causal_mask", trust_hint),
        # It would print the whole partial graph before the error that matters.
        patch.object(torch.export._trace, "print", lambda *args, **kwargs: None, create=True),
    ):
        yield


def dynamo_export(
    mod: torch.nn.Module, args: Any, kwargs: Mapping[str, Any], **options: Any
) -> GraphModule:
    """What the option `dynamo` asks for."""
    torch._dynamo.reset()
    with torch._dynamo.config.patch(
        allow_rnn=True, capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True
    ):
        return torch._dynamo.export(mod, **options)(*args, **kwargs).graph_module


def torchscript_trace(mod: torch.nn.Module, args: tuple[Any, ...]) -> Any:
    """PyTorch 2.16 still has the tracer, but no longer as torch.jit.trace."""
    return torch.jit._trace.trace(mod, args, check_trace=False)  # type: ignore[no-untyped-call]


def from_torchscript(
    traced: Any, args: tuple[Any, ...], export: Callable[[GraphModule], ExportedProgram]
) -> ExportedProgram:
    """What the option `jit` asks for. PyTorch's own last step would fix every size."""
    from torch._export.converter import TS2EPConverter

    converter = TS2EPConverter(traced, args)
    with patch.object(converter, "retrace_as_exported_program", lambda module, _: export(module)):
        return converter.convert()


def traced_by_dynamo(function: Callable[..., Any]) -> Patch:
    """Strict capture refuses to look inside some of PyTorch's functions."""
    rules = torch._dynamo.trace_rules.get_torch_obj_rule_map()
    return patch.dict(rules, {function: torch._dynamo.variables.UserFunctionVariable})


# Assertions on values and on sizes that become part of the graph. Python's would be a branch.
assert_value = torch._assert_async
assert_size: Callable[[Any], None] = torch._check

# The public functions run our stand-ins during capture, so the real packing is called directly.
pack_frames = torch._pack_padded_sequence
pad_frames = torch._pad_packed_sequence

# Tensors, modules and autograd


def times_written(tensor: torch.Tensor) -> int:
    """A count that each in-place call on it or on one of its views raises."""
    with torch._C.DisableTorchFunction():
        return tensor._version


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that it is a view of, or itself."""
    with torch._C.DisableTorchFunction():
        return tensor if tensor._base is None else tensor._base


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """For reading a real tensor in the middle of capture."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def rnn_weight_names(layer: torch.nn.RNNBase) -> list[str]:
    """In the order of the kernel's argument."""
    return layer._flat_weights_names


def buffer_table(module: torch.nn.Module) -> dict[str, torch.Tensor | None]:
    """To put back a buffer that a call replaced, without running the module's hooks."""
    return module._buffers


def has_gradient_hook(weight: torch.Tensor) -> bool:
    """A graph would lose it."""
    return bool(weight._backward_hooks or weight._post_accumulate_grad_hooks)


def function_of(node: Any) -> type:
    """The torch.autograd.Function that left this node in autograd's graph."""
    kind: type = node._forward_cls
    return kind


def is_control_flow(function: type) -> bool:
    """Whether an autograd function stands for torch.cond or its like, which a graph keeps."""
    return function.__module__.startswith(("torch._higher_order_ops", "torch._functorch"))
