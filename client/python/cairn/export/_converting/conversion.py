"""Hands a captured program to the C++ converter."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .._calling.axes import Inputs
from .._capturing.captured import Captured
from .._dispatcher import Chooser, Dispatcher, converts, spellings
from .._errors import CaptureError, ExportError, UnsupportedOperatorError
from .._limits import guards
from .._limits.guards import Guard
from .._model_options import FunctionOptions, OptimizationOptions
from .._native import native
from .._pytorch.private_torch import DIVISIONS, SerializeError, registered_name

_ALL = {"*"}
_BAR_WIDTH = 30


def opset_settings(target: int | Mapping[str, int] | None) -> dict[str, Any]:
    oldest, default, newest = native.OPSETS
    others = dict(target) if isinstance(target, Mapping) else {"": target}
    opset = others.pop("ai.onnx", others.pop("", None))
    opset = default if opset is None else opset
    if not isinstance(opset, int) or not oldest <= opset <= newest:
        raise ValueError(f"target_opset must be from {oldest} to {newest}, not {opset!r}")
    return {"opset": opset, "other_opsets": others}


def pass_settings(options: OptimizationOptions) -> dict[str, Any]:
    patterns = options.pattern_names()
    if unknown := sorted(set(patterns or ()) - set(native.PATTERNS)):
        raise ValueError(f"there are no patterns {unknown}; choose from {list(native.PATTERNS)}")
    switches = ("remove_unused", "remove_identity", "constant_folding", "remove_duplicates")
    limit = {"max_iterations": options.max_iter} if options.max_iter >= 0 else {}
    return {"patterns": patterns, **limit, **{it: bool(getattr(options, it)) for it in switches}}


def function_settings(options: FunctionOptions) -> dict[str, Any]:
    return {
        "embed_below": options.external_threshold if options.move_initializer_to_constant else 0,
        "merge_allowed": options.merge_allowed,
        "rename_allowed": options.rename_allowed,
    }


def module_functions(mod: torch.nn.Module, chosen: bool | Iterable[type]) -> set[str]:
    if isinstance(chosen, bool):
        return _ALL if chosen else set()
    kinds = (chosen,) if isinstance(chosen, type) else tuple(chosen)
    if not all(isinstance(kind, type) for kind in kinds):
        raise TypeError(f"export_modules_as_functions must be True or module classes: {chosen!r}")
    classes = {type(it) for it in mod.modules() if isinstance(it, kinds)}
    return {f"{it.__module__}.{it.__qualname__}" for it in classes}


def operator_functions(captured: Captured) -> set[str]:
    chosen = captured.options.aten_as_function
    if not chosen or chosen is True:
        return _ALL if chosen else set()
    keys = {registered_name(it) for it in chosen}
    nodes = (node for it in captured.branches for node in it.program.graph.nodes)
    used = {registered_name(node.target) for node in nodes}
    return {operator for operator in used if not keys.isdisjoint(spellings(operator))}


def progress(verbose: int, bar: bool) -> Callable[[int, int, str, str], None] | None:
    def show(done: int, total: int, operator: str, scope: str) -> None:
        if verbose > 1:
            print(f"[to_onnx] {done + 1}/{total} {operator} {scope}".rstrip())
        if bar:
            filled = "#" * (_BAR_WIDTH * (done + 1) // total)
            end = "\n" if done + 1 == total else ""
            print(f"\r[{filled:<{_BAR_WIDTH}}] {done + 1}/{total}", end=end, file=sys.stderr)

    return show if bar or verbose > 1 else None


def _give_nodes_to_carried_numbers(program: torch.export.ExportedProgram) -> None:
    """Makes tensors of the numbers in `while_loop(..., (0, x))`, as a .pt2 cannot hold both."""
    for module in program.graph_module.modules():
        graph: Any = module.graph
        for loop in graph.find_nodes(op="call_function", target=torch.ops.higher_order.while_loop):
            carried = list(loop.args[2])
            for i, start in enumerate(carried):
                if isinstance(start, int):
                    with graph.inserting_before(loop):
                        node = graph.call_function(torch.ops.aten.full.default, ([], start))
                    node.meta = loop.meta | {"val": torch.full([], start)}
                    node.meta.pop("unbacked_bindings", None)
                    carried[i] = node
            loop.update_arg(2, tuple(carried))


def _save(captured: Captured, path: Path) -> bytes:
    _give_nodes_to_carried_numbers(captured.program)
    try:
        captured.save(path)
    except SerializeError as error:
        cause = str(error).strip().splitlines()[-1]
        raise CaptureError(f"PyTorch cannot store the captured program: {cause}") from error
    return bytes(path)


def _text(guard: Guard, inputs: Inputs) -> str:
    """The guard as a condition in Python. It is false where it would divide by zero."""
    divisors = {it.args[1] for it in guard.condition.atoms(*DIVISIONS) if it.args[1].free_symbols}
    texts = sorted(f"{replace(guard, condition=it).text(inputs)} != 0" for it in divisors)
    return " and ".join(f"({it})" for it in (*texts, guard.text(inputs)))


def _conditions(captured: Captured) -> tuple[list[str], list[tuple[str, str]]]:
    """The condition of each branch, and those of the whole model with their messages."""
    names = dict(zip(captured.traced.fed(), captured.input_names, strict=True))
    spelt = replace(
        captured.example, names=[names.get(i, "") for i in range(len(captured.example.names))]
    )
    conditions = [it.conditions for it in captured.branches]
    shared = set.intersection(*({guard.key for guard in it} for it in conditions))
    own = [
        " and ".join(_text(guard, spelt) for guard in it if guard.key not in shared) or "True"
        for it in conditions
    ]
    common = (it for it in conditions[0] if it.key in shared)
    required = [(_text(it, spelt), it.describe(captured.example)) for it in common]
    required.append((" or ".join(f"({it})" for it in own), captured.describe_branches()))
    return own, required


def convert(
    captured: Captured,
    dispatcher: Dispatcher | None = None,
    on_node: Callable[[int, int, str, str], None] | None = None,
    **settings: Any,
) -> Any:
    """Gives the C++ converter's result. Raises native.Refusal."""
    kept = {name: it for branch in captured.branches for name, it in branch.kept_modules.items()}
    chooser = Chooser(dispatcher, kept) if dispatcher else None
    settings["input_axes"] = captured.axis_names
    settings["allow_untyped_output"] = captured.options.allow_untyped_output
    with tempfile.TemporaryDirectory(prefix="cairn-export-") as folder:
        if not captured.others:
            return native.convert(
                _save(captured, Path(folder, "0.pt2")), chooser, on_node, settings
            )
        conditions, required = _conditions(captured)
        files = []
        for number, branch in enumerate(captured.branches):
            guards.remove_guards(branch.program)  # The conditions stand for them.
            files.append((_save(branch, Path(folder, f"{number}.pt2")), conditions[number]))
            guards.enforce(branch.program, branch.traced, branch.guards.needed)
        return native.convert_branches(files, required, chooser, on_node, settings)


def convert_or_decompose(
    captured_for: Callable[[Callable[[str], bool]], Captured],
    converted: Callable[[Captured], Any],
    dispatcher: Dispatcher | None,
) -> tuple[Captured, Any]:
    """Captures again, with more decomposed, for as long as that changes what is refused."""
    refused: set[str] = set()
    # A user's fallback may convert anything, so it sees each operator before that is decomposed.
    hopeful = dispatcher is not None and type(dispatcher).fallback is not Dispatcher.fallback
    kept: set[str] = set()

    def has_converter(operator: str) -> bool:
        users = hopeful or (dispatcher is not None and converts(dispatcher, operator))
        if (users or operator in native.OPERATORS) and operator not in refused:
            kept.add(operator)
            return True
        return False

    failure = None
    while True:
        try:
            captured = captured_for(has_converter)
        except ExportError:
            if failure is None:
                raise
            raise failure from None
        try:
            return captured, converted(captured)
        except native.Refusal as refusal:
            operators = set("".join(refusal.args[1:]).split())
            if not operators:
                raise
            failure = UnsupportedOperatorError(refusal.args[0], operators)
        if not operators & kept - refused:
            raise failure
        refused |= operators
