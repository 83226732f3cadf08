"""Changes to a captured graph that keep its meaning."""

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef

from ._pytorch import private_torch, rnn, shape_rules, slicing
from ._pytorch.private_torch import HigherOrderOperator, OpOverload, schema

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]

# They write to their running statistics while training, though their schemas do not say so.
_NORMS = (aten.batch_norm.default, aten.instance_norm.default)
_TRANSPOSES = (aten.transpose.int, aten.permute.default, aten.t.default)
_GIVES_BOOL = re.compile(r"(eq|ne|[lg][te]|logical_\w+)_")
_ASSERTIONS = (
    aten._assert_scalar.default,
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._linalg_check_errors.default,
)


def graph_modules(root: GraphModule) -> list[GraphModule]:
    return [module for module in root.modules() if isinstance(module, GraphModule)]


def calls(root: GraphModule) -> list[Node]:
    """Those of subgraphs too."""
    nodes = (node for module in graph_modules(root) for node in module.graph.nodes)
    return [node for node in nodes if node.op == "call_function"]


def operator_name(target: Any) -> str | None:
    """As the C++ graph spells it; None for Python's arithmetic on sizes."""
    if isinstance(target, HigherOrderOperator):
        return f"higher_order::{target.name()}"  # type: ignore[no-untyped-call]
    return target.name() if isinstance(target, OpOverload) else None  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def adding_nodes(module: GraphModule) -> Iterator[None]:
    with private_torch.describing_new_nodes(module):
        yield
    module.recompile()


def writes(node: Node) -> bool:
    if node.target in _NORMS:
        return node.args[3] is not None and bool(node.args[5])
    return isinstance(node.target, OpOverload) and schema(node.target).is_mutable


def default_table() -> Table:
    """PyTorch's decompositions into Core ATen, less those that unroll a recurrent layer."""
    table = torch.export.default_decompositions().materialize() | shape_rules.COMPOSITES
    return {op: rule for op, rule in table.items() if op not in rnn.WHOLE}


def apply_decompositions(
    exported_program: ExportedProgram,
    decomposition_table: str | Table | None,
    backed_size_oblivious: bool | str = "auto",
) -> ExportedProgram:
    """A program without the table's operators and without in-place calls.

    The table is a dict, or "default" or "all" for PyTorch's; with None nothing changes. Recurrent
    layers stay whole unless a dict names them.
    """
    if decomposition_table is None:
        return exported_program
    if isinstance(decomposition_table, str):
        if decomposition_table not in ("default", "all"):
            raise ValueError(f"there is no table '{decomposition_table}'; use 'default' or 'all'")
        decomposition_table = default_table()
    if backed_size_oblivious == "auto":
        ranges = exported_program.range_constraints
        backed_size_oblivious = any(s.name[0] == "s" and r.lower < 2 for s, r in ranges.items())
    with (
        private_torch.size_oblivious(bool(backed_size_oblivious)),
        rnn.rnn_shape_rules(),
        shape_rules.mended(),
        slicing.slice_shape_rule(),
        private_torch.unique_shape_rule(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code.
        result: ExportedProgram = exported_program.run_decompositions(dict(decomposition_table))
    return result


def insert_contiguous_between_transpose_and_view(
    exported_program: ExportedProgram,
) -> ExportedProgram:
    """Changes the program itself, so that no view depends on the strides of a transposed tensor.

    A fused kernel's result can have strides that allow such a view, while its decomposition's do
    not. A view that something may write through is left alone, since a copy would lose the write.
    """
    for module in graph_modules(exported_program.graph_module):
        written = {_storage(n.args[0]) for n in module.graph.nodes if writes(n)}
        for view in module.graph.find_nodes(op="call_function", target=aten.view.default):
            source = view.args[0]
            if source.target not in _TRANSPOSES or _storage(source) in written:
                continue
            with module.graph.inserting_before(view):
                dense = module.graph.call_function(aten.contiguous.default, (source,))
            dense.meta = source.meta | {"val": source.meta["val"].contiguous()}
            view.replace_input_with(source, dense)
        module.recompile()
    return exported_program


def _storage(node: Any) -> StorageWeakRef | None:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return StorageWeakRef(value.untyped_storage()) if isinstance(value, torch.Tensor) else None  # type: ignore[no-untyped-call]


def _may_alias(node: Node, source: Node) -> bool:
    if not isinstance(node.target, OpOverload):
        return True
    declared = any(result.alias_info for result in schema(node.target).returns)
    return declared or _storage(node) == _storage(source)


def _out_of_place(node: Node, replaced: set[Node]) -> OpOverload | None:
    """The operator that does the same as `node`, if nothing else can see what it writes to.

    The `replaced` calls were in place, and now give a tensor of their own.
    """
    op, target = node.target, node.args[0] if node.args else None
    if not isinstance(op, OpOverload) or not isinstance(target, Node) or not _storage(target):
        return None
    name, overload = op.overloadpacket.__name__, schema(op).overload_name or "default"
    twin = getattr(getattr(aten, name.removesuffix("_"), None), overload, None)
    if not name.endswith("_") or not isinstance(twin, OpOverload):
        return None
    if op is aten.detach_.default:
        return twin
    dtype = target.meta["val"].dtype
    values = [it.meta.get("val") for it in node.all_input_nodes]
    keeps_type = dtype.is_floating_point and all(
        it.dtype in (dtype, torch.bool) for it in values if isinstance(it, torch.Tensor)
    )
    if torch.Tag.pointwise not in twin.tags or not keeps_type or _GIVES_BOOL.fullmatch(name):
        return None
    sources = () if target in replaced else target.all_input_nodes
    if target.op != "call_function" or any(_may_alias(target, it) for it in sources):
        return None
    others = [user for user in target.users if user is not node]
    return None if any(user > node or _may_alias(user, target) for user in others) else twin


def remove_inplace_nodes(graph: Graph) -> int:
    """How many in-place calls became ordinary ones, or -1 if some need PyTorch's own rewrite."""
    count, replaced = 0, set[Node]()
    for node in graph.nodes:
        if writes(node):
            if (twin := _out_of_place(node, replaced)) is None:
                return -1
            node.target = twin
            replaced |= {node} if twin is not aten.detach.default else set()
            count += 1
    return count


def _assertions_on(node: Node) -> set[Node] | None:
    """Those that a number reaches; None if it also reaches anything but arithmetic on numbers."""
    found = set()
    for user in node.users:
        if user.target in _ASSERTIONS:
            found.add(user)
            continue
        is_arithmetic = user.op == "call_function" and operator_name(user.target) is None
        if not is_arithmetic or (further := _assertions_on(user)) is None:
            return None
        found |= further
    return found


def remove_unused(root: GraphModule) -> None:
    """For a graph that is only run forwards. Assertions on values and sizes stay."""
    for module in graph_modules(root):
        # PyTorch asserts where in memory a slice starts, if a tensor's value decides that. A graph
        # has no such place.
        offset = torch.ops.aten.sym_storage_offset.default
        for node in module.graph.find_nodes(op="call_function", target=offset):
            for assertion in _assertions_on(node) or ():
                module.graph.erase_node(assertion)
        for node in reversed(module.graph.nodes):
            needed = node.users or writes(node) or node.target in _ASSERTIONS
            if node.op == "call_function" and not needed:
                if isinstance(node.target, HigherOrderOperator):
                    continue
                module.graph.erase_node(node)
        module.recompile()


def decompose_for(
    program: ExportedProgram, has_converter: Callable[[str], bool], oblivious: bool
) -> ExportedProgram:
    """Decomposes only the operators that have no converter, as far as PyTorch knows how."""

    def missing(program: ExportedProgram) -> set[Any]:
        names = {node.target: operator_name(node.target) for node in calls(program.graph_module)}
        return {op for op, name in names.items() if name and not has_converter(name)}

    if not missing(program) and not any(map(writes, calls(program.graph_module))):
        return program
    table = {op: rule for op, rule in default_table().items() if not has_converter(op.name())}
    insert_contiguous_between_transpose_and_view(program)
    program = apply_decompositions(program, table, oblivious)
    remove_unused(program.graph_module)
    further = private_torch.all_decompositions()
    if rest := {op: further[op] for op in missing(program) if op in further}:
        # These rules may fail, or end in primitives; then the user's operator is the one to name.
        with contextlib.suppress(Exception):
            deeper = apply_decompositions(program, table | rest, oblivious)
            if missing(deeper) <= missing(program):
                return deeper
    return program
