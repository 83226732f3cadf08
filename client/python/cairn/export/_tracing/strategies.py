"""PyTorch's ways to get a graph from a module."""

import contextlib
import dataclasses
import inspect
import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import torch
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .. import _rewrite
from .._calling import running
from .._calling.axes import Inputs
from .._errors import CaptureError, FixedAxisError, explain_capture
from .._limits.guards import GuardLog, input_nodes
from .._pytorch import private_torch, rnn, shape_rules, slicing
from .._pytorch.private_torch import FakeTensorMode, pytree
from .._symbolic import loop_graph
from .._symbolic.aids import Aids
from . import torchscript
from .options import TracingOptions
from .outline import outline_of

Options = TypeVar("Options", bound=TracingOptions)
Result = TypeVar("Result")
_SAVED_WEIGHT_BYTES = 4 << 20


def first_success(
    options: Options,
    mod: torch.nn.Module,
    attempt: Callable[[Options], Result],
    verbose: int,
    then: Callable[[Exception], list[Options]] = lambda error: [],
) -> Result:
    """Calls `attempt` with the options, or with each of their fallbacks, until one succeeds.

    `then` gives further options to try after the first failure. The user did not ask for those, so
    their errors are not shown.
    """
    failures: list[tuple[Options, Exception]] = []
    waiting = options.get_fallback_options() if options.fallback else [options]
    while waiting:
        candidate = waiting.pop(0)
        if verbose:
            print(f"capturing {type(mod).__name__} with {candidate}")
        try:
            return attempt(candidate)
        except Exception as error:
            waiting += [] if failures or options.fallback else then(error)
            failures.append((candidate, error))
    causes = [f"\nwith {tried}: {explain_capture(error)}" for tried, error in failures]
    message = "".join(causes) if options.fallback else f" {explain_capture(failures[0][1])}"
    raise CaptureError(f"cannot capture {type(mod).__name__}:{message}") from failures[0][1]


def save(program: ExportedProgram, path: str | Path) -> None:
    """Writes a .pt2 file, without the example and the containers' types, which it may not hold."""
    signature = program.graph_signature
    inputs = pytree.tree_structure((tuple(0 for _ in signature.user_inputs), {}))
    outputs = pytree.tree_structure([0 for _ in signature.user_outputs])
    call = ModuleCallEntry("", ModuleCallSignature([], [], inputs, outputs))
    with open(path, "wb") as file, _without_logs(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with private_torch.saving():
            torch.export.save(private_torch.without_example(program, call), file)


def rename_inputs(captured: ExportedProgram | GraphModule, names: Sequence[str]) -> None:
    module = captured.graph_module if isinstance(captured, ExportedProgram) else captured
    if isinstance(captured, ExportedProgram):
        nodes = input_nodes(captured)
    else:
        nodes = captured.graph.find_nodes(op="placeholder")
    if len(names) > len(nodes):
        raise CaptureError(f"there are {len(names)} input_names for {len(nodes)} inputs")
    for node, name in zip(nodes, names, strict=False):
        old = node.name
        if name != old:
            private_torch.rename(node, name)
            node.target = node.name
        if isinstance(captured, ExportedProgram):
            captured.graph_signature.replace_all_uses(old, node.name)
    module.recompile()


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Silences PyTorch, which logs its internals and the errors that it then raises."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.ERROR))
    try:
        yield
    finally:
        logging.disable(disabled)


@contextlib.contextmanager
def _capturing() -> Iterator[None]:
    with (
        _without_logs(),
        rnn.whole_rnns(),
        shape_rules.mended(),
        slicing.slice_shape_rule(),
        private_torch.unique_shape_rule(),
        running.without_fast_attention(),
        private_torch.lenient_export(),
        private_torch.recording_rounding(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", r"(?s).*_flat_weights")
        warnings.filterwarnings("ignore", category=FutureWarning)
        warnings.filterwarnings("ignore", category=DeprecationWarning)
        yield


@contextlib.contextmanager
def _naming_keywords(mod: torch.nn.Module, kwargs: dict[str, Any]) -> Iterator[None]:
    """Gives forward a parameter for each keyword that would reach it through **kwargs.

    torch.export would lose track of such an argument's dynamic axes.
    """
    forward = mod.forward
    declared = inspect.signature(forward).parameters
    unnamed = [name for name in kwargs if name not in declared]
    if not unnamed:
        yield
        return

    def named(*args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    parameters = [it for it in declared.values() if it.kind is not it.VAR_KEYWORD]
    parameters += [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in unnamed]
    vars(named)["__signature__"] = inspect.Signature(parameters)
    with patch.object(mod, "forward", named):
        yield


class _SymbolicTracer(torch.fx.Tracer):
    """Makes a placeholder for each tensor; the other arguments keep their values."""

    proxy_buffer_attributes = True

    def __init__(self, inputs: Inputs, leaves: dict[type, Callable[..., bool]]) -> None:
        super().__init__()
        self._inputs, self._leaves = inputs, leaves

    def is_leaf_module(self, m: torch.nn.Module, module_qualified_name: str) -> bool:
        for kind, is_leaf in self._leaves.items():
            if isinstance(m, kind):
                return is_leaf(m, module_qualified_name)
        return super().is_leaf_module(m, module_qualified_name)

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        fed = [self.create_proxy("placeholder", name, (), {}) for name in self._inputs.flat().names]
        args, kwargs = self._inputs.arguments(fed)
        return lambda: root_fn(self.root, *args, **kwargs), []


class Tracer:
    """One attempt at capturing, with options that have no fallback."""

    def __init__(
        self,
        options: TracingOptions,
        mod: torch.nn.Module,
        inputs: Inputs,
        verbose: int = 0,
        aids: Aids | None = None,
    ) -> None:
        self._mod, self._example, self._verbose = mod, inputs, verbose
        self._aids = aids or Aids()
        has_tiny_axis = any(inputs.sizes()[at] < 2 for at in inputs.varying())
        self.oblivious = options.backed_size_oblivious is True or (
            options.backed_size_oblivious == "auto" and has_tiny_axis
        )
        self._options = options.clone(backed_size_oblivious=self.oblivious)
        self.log = GuardLog()

    def _inputs(self) -> Inputs:
        if self._example.are_fake():
            return self._example
        inputs = self._example.copy()
        if not self._options.fake:
            return inputs
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)
        return inputs.with_leaves(
            pytree.tree_map_only(torch.Tensor, mode.from_tensor, inputs.leaves)
        )

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        with _capturing(), private_torch.size_oblivious(self.oblivious), self.log.listening():
            yield

    def graph_module(self, tracing_mode: bool | str, same_signature: bool) -> GraphModule:
        """What `tracing` or `dynamo` makes of the module."""
        inputs, options = self._inputs(), self._options
        with self._tracing():
            if options.tracing:
                tracer = _SymbolicTracer(inputs, options.tracing_module_leaves or {})
                graph = tracer.trace(self._mod)
                return GraphModule(tracer.root, graph, type(self._mod).__name__)
            args, kwargs = inputs.arguments()
            module = private_torch.dynamo_export(
                self._mod,
                args,
                kwargs,
                aten_graph=isinstance(tracing_mode, str),
                tracing_mode=tracing_mode if isinstance(tracing_mode, str) else "symbolic",
                dynamic_shapes=inputs.for_torch(self._mod),
                assume_static_by_default=True,
                same_signature=same_signature,
                prefer_deferred_runtime_asserts_over_guards=(
                    options.prefer_deferred_runtime_asserts_over_guards
                ),
            )
        if same_signature:
            nodes = module.graph.find_nodes(op="placeholder")
            metas = [nodes[i].meta for i in inputs.fed()]
            self.log.identify(inputs, [it.get("val", it.get("example_value")) for it in metas])
        return module

    def _export(self, mod: torch.nn.Module, inputs: Inputs, strict: bool) -> ExportedProgram:
        args, kwargs = inputs.arguments()

        def export() -> ExportedProgram:
            with self._tracing(), _naming_keywords(mod, kwargs):
                return torch.export.export(
                    mod,
                    args,
                    kwargs,
                    dynamic_shapes=inputs.for_torch(mod),
                    strict=strict,
                    prefer_deferred_runtime_asserts_over_guards=(
                        self._options.prefer_deferred_runtime_asserts_over_guards
                    ),
                )

        is_run = mod is self._mod and not strict
        must_vary = is_run and not any(it.may_be_fixed for it in inputs.axes.values())
        try:
            with self.log.refusing_fixed_axes() if must_vary else contextlib.nullcontext():
                program = self._aids.around(mod, export) if is_run else export()
        except Exception as error:
            if re.search("specialized it to be a constant|inferred a static shape", str(error)):
                raise FixedAxisError("") from error
            raise
        self.log.identify(self._example, [node.meta["val"] for node in input_nodes(program)])
        return program

    def _from_torchscript(self) -> ExportedProgram:
        inputs = self._example.copy()
        flat = inputs.flat()
        with _capturing():
            traced = torchscript.trace(self._mod, inputs)

        def lift(module: GraphModule) -> ExportedProgram:
            rename_inputs(module, flat.names)
            return self._export(module, self._inputs().flat(), strict=False)

        with _capturing():
            return private_torch.from_torchscript(traced, tuple(flat.leaves), lift)

    def raw_program(self) -> ExportedProgram:
        options = self._options
        if options.jit:
            return self._from_torchscript()
        if options.tracing:
            return self._export(self.graph_module(False, True), self._inputs().flat(), strict=False)
        if options.dynamo:
            return self._export(self.graph_module(False, True), self._inputs(), strict=False)
        return self._export(self._mod, self._inputs(), options.strict)

    def program(self, has_converter: Callable[[str], bool] | None = None) -> ExportedProgram:
        program, options = self.raw_program(), self._options
        self.outline = outline_of(program.graph_module)
        if options.save_ep:
            self._save(program)
        if options.validate_ep:
            args, kwargs = self._example.arguments()
            options.validate_exported_program(self._mod, program, args, kwargs, self._verbose)
        with self.log.listening(), private_torch.recording_rounding():
            if has_converter is None or options.decomposition_table is not None:
                program = options.post_process_exported_program(program, self._verbose)
            elif options.remove_inplace:  # What remains goes with the decompositions below.
                options.remove_inplace_nodes(program.graph, program, self._verbose)
            if has_converter is None:
                return program
            _rewrite.remove_unused(program.graph_module)
            if options.remove_inplace or not any(map(_rewrite.writes, program.graph.nodes)):
                program = _rewrite.decompose_for(
                    program, lambda it: loop_graph.is_mark(it) or has_converter(it), self.oblivious
                )
        self._aids.assertions.reword(program)
        if self._aids.has_rolled:
            loop_graph.roll(program)
        return program

    def _save(self, program: ExportedProgram) -> None:
        given = self._options.save_ep
        prefix, limit = given if isinstance(given, tuple) else (given, _SAVED_WEIGHT_BYTES)
        prefix = type(self._mod).__name__ if prefix is True else prefix
        Path(f"{prefix}.ep").write_text(str(program))
        Path(f"{prefix}.ep.graph").write_text(str(program.graph))
        if sum(weight.nbytes for weight in self._mod.parameters()) < limit:
            torch.save(self._example.arguments(), f"{prefix}.input.pt")
            with private_torch.saving():
                torch.export.save(program, f"{prefix}.ep.pt2")


def register_dataclasses(value: Any) -> None:
    """Lets capture look into the dataclasses among a module's arguments or results."""
    for leaf in pytree.tree_leaves(value):
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            kind = type(leaf)
            if kind not in pytree.SUPPORTED_NODES:
                name = f"{kind.__module__}.{kind.__qualname__}"
                torch.export.register_dataclass(kind, serialized_type_name=name)
            register_dataclasses(leaf)
